import errno
import fcntl
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import iclbayes
from engine.core.io.files import locked
from iclbayes import InputError, load_result, risk, save_result
from tests.support import DATA, assert_refused, run


@pytest.fixture(scope="module")
def result():
    return risk(k="0..3,1e12", prompts=100, seed=2**64 - 1, diagnostics=True)


def test_plain_xarray_opens_a_result_and_its_config_reruns_it(result, tmp_path):
    save_result(result, tmp_path / "r.nc")
    opened = xr.load_dataset(tmp_path / "r.nc")
    assert opened.identical(result)
    assert all(variable.attrs["long_name"] for variable in opened.variables.values())
    (tmp_path / "again.json").write_text(opened.attrs["config"])
    assert risk(tmp_path / "again.json").identical(result)


def test_an_interrupted_write_leaves_the_previous_file(result, tmp_path, monkeypatch):
    def interrupted(self, path, **options):
        path.write_bytes(b"half")
        raise KeyboardInterrupt

    (tmp_path / "r.nc").write_bytes(b"previous")
    monkeypatch.setattr(xr.Dataset, "to_netcdf", interrupted)
    with pytest.raises(KeyboardInterrupt):
        save_result(result, tmp_path / "r.nc")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"previous"]


def test_unusable_files_are_named(result, tmp_path):
    path = tmp_path / "r.nc"
    with pytest.raises(InputError, match="no such file"):
        load_result(path)
    save_result(result.assign_attrs(format_version=99), path)
    with pytest.raises(InputError, match=r"r\.nc.*99.*upgrade"):
        load_result(path)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match="damaged"):
        load_result(path)
    xr.Dataset({"a": 1}).to_netcdf(path)
    with pytest.raises(InputError, match="not an iclbayes result"):
        load_result(path)


def test_format_1_opens_and_its_config_still_runs(tmp_path):
    stored = load_result(DATA / "risk-v1.nc")
    (tmp_path / "config.json").write_text(stored.attrs["config"])
    again = risk(tmp_path / "config.json")
    for name in ("learning_risk", "retrieval_risk"):
        error = np.hypot(stored[f"{name}_stderr"], again[f"{name}_stderr"])
        assert (abs(stored[name] - again[name]) < 4.5 * error).all()


@pytest.fixture(scope="module")
def evaluation():
    return iclbayes.evaluate({"short": iclbayes.averaging()}, k="0..2", prompts=10)


def test_longer_names_survive_a_second_save(evaluation, tmp_path):
    save_result(evaluation, tmp_path / "a.nc")
    loaded, names = xr.load_dataset(tmp_path / "a.nc"), ["transformer-large", "transformer-small"]
    joined = xr.concat([loaded, evaluation.assign_coords(predictor=names)], "predictor")
    save_result(joined, tmp_path / "b.nc")
    assert load_result(tmp_path / "b.nc").predictor.values.tolist() == ["short", "bayes", *names]


def test_a_csv_holds_every_number_and_keeps_text_as_text(evaluation, tmp_path):
    save_result(evaluation.assign_coords(predictor=["=1+1", 'a,"b"']), tmp_path / "r.csv")
    table = pd.read_csv(tmp_path / "r.csv", float_precision="round_trip")
    assert table.predictor.unique().tolist() == ["'=1+1", 'a,"b"']
    np.testing.assert_array_equal(table.learning_risk, evaluation.learning_risk.values.ravel())
    run("risk", "--k", "0..3", "--prompts", 10, "-o", "k.csv", cwd=tmp_path, check=True)
    expected = risk(k="0..3", prompts=10).retrieval_risk
    np.testing.assert_allclose(pd.read_csv(tmp_path / "k.csv").retrieval_risk, expected)


def test_a_flipped_bit_never_loads_as_other_data(result, tmp_path):
    save_result(result, path := tmp_path / "r.nc")
    content, rng = path.read_bytes(), np.random.default_rng(0)
    for place in rng.integers(len(content) - 48, size=100):
        damaged = bytearray(content)
        damaged[place] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            load_result(path)


def test_threads_may_save_load_and_plot_at_once(evaluation, tmp_path):
    def round_trips(index):
        for _ in range(10):
            save_result(evaluation, tmp_path / f"{index}.nc")
            assert load_result(tmp_path / f"{index}.nc").identical(evaluation)
        iclbayes.plot(evaluation)

    before = dict(matplotlib.rcParams.copy())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(round_trips, range(4)))
    assert dict(matplotlib.rcParams.copy()) == before


def test_a_tilde_is_the_home_folder(result, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "c.yaml").write_text("k: 0\nprompts: 2\nsweep: {seed: [1]}")
    save_result(result, "~/r.nc")
    assert load_result("~/r.nc").identical(result)
    iclbayes.sweep("~/c.yaml", "~/s.nc")
    assert {"r.nc", "s.nc", "s.nc.shards"} <= set(os.listdir(tmp_path))


def test_odd_names_work_or_fail_first(result, tmp_path):
    save_result(result, tmp_path / "a\\b.nc")
    assert load_result(tmp_path / "a\\b.nc").identical(result)
    for name, words in (("a" * 300 + ".nc", "too long"), ("r.xlsx", "use .nc")):
        assert_refused(run("risk", "--prompts", "1e12", "-o", name, cwd=tmp_path), words)


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS])
def test_without_flock_a_lock_names_its_file_and_host(tmp_path, monkeypatch, number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", fail)
    with locked(tmp_path, "busy"):
        (lock,) = (path for path in tmp_path.iterdir() if path.stat().st_size)
    lock.write_text("123\nother-node\n")
    with pytest.raises(InputError, match=f"{lock.name}.*other-node"), locked(tmp_path, "busy"):
        pass


@pytest.mark.slow
def test_a_damaged_kernel_cache_is_compiled_anew(tmp_path):
    code = """import iclbayes, logging, sys
logging.basicConfig(stream=sys.stdout, level="INFO", format="%(message)s")
print(iclbayes.ginc_documents(None, 1, 9).tokens.tolist())"""
    options = {"env": {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}, "text": True}
    first = subprocess.check_output([sys.executable, "-c", code], **options)
    cached = list(tmp_path.rglob("*.nbc"))
    assert cached
    assert first.startswith("Compiling")
    for path in cached:
        path.write_bytes(b"")
    assert subprocess.check_output([sys.executable, "-c", code], **options) == first
