import numpy as np
import pytest
import xarray as xr

from iclbayes import InputError, load_result, risk, save_result
from tests.support import DATA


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
