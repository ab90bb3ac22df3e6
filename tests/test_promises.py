"""What a release offered still works, and what it wrote still opens."""

import json
import shutil

import numpy as np
import pytest

import iclbayes
from engine import version
from engine.core.io.netcdf import read_netcdf
from tests import interface, tiny_results
from tests.support import DATA

RELEASES = [json.loads(path.read_text()) for path in sorted(DATA.glob("interface-*.json"))]
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
# Defaults that gave wrong results. Passing the old value still gives the old result.
CORRECTED_DEFAULTS = {("lm", "start_token")}


@pytest.fixture(scope="module")
def current():
    return interface.describe()


@pytest.fixture(params=RELEASES, ids=["57c76de", "cd42ee7"])
def released(request):
    return request.param


def test_released_names_and_attributes_exist(current, released):
    assert set(released["names"]) <= set(current["names"])
    for name, members in released["members"].items():
        assert set(members) <= set(current["members"][name]), name


def test_released_arguments_keep_their_places_and_defaults(current, released):
    for name, before in released["parameters"].items():
        now = current["parameters"][name]
        positional = [each[0] for each in before if each[1] in POSITIONAL]
        assert [each[0] for each in now if each[1] in POSITIONAL][: len(positional)] == positional
        defaults = {each[0]: each[2] for each in now}
        for argument, _, default in before:
            is_kept = default in (None, defaults.pop(argument))
            assert is_kept or (name, argument) in CORRECTED_DEFAULTS, (name, argument)
        assert None not in defaults.values(), f"a new argument of {name} needs a default"


def test_released_commands_keep_their_flags(current, released):
    for command, before in released["commands"].items():
        assert set(before["flags"]) <= set(current["commands"][command]["flags"]), command
        assert before["arguments"] == current["commands"][command]["arguments"], command


def test_released_config_keys_and_presets_mean_the_same(current, released):
    for config, keys in released["keys"].items():
        assert set(keys) <= set(current["keys"][config]), config
    assert released["presets"].items() <= current["presets"].items()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The folder of what cd42ee7 wrote for `tiny_results`."""
    folder = tmp_path_factory.mktemp("saved")
    shutil.unpack_archive(DATA / "saved-cd42ee7.tar.xz", folder, filter="data")
    return folder


# The risk kernel draws other prompts on a CPU with another number of lanes.
VALUES_DEPEND_ON_THE_CPU = ("risk", "risk precise", "sweep", "summary")


@pytest.mark.filterwarnings("ignore::iclbayes.InputWarning")
@pytest.mark.parametrize("name", tiny_results.RESULTS)
def test_released_variables_keep_their_dimensions_and_values(saved, name):
    before, now = read_netcdf(saved / f"{name}.nc"), tiny_results.result(name)
    assert now.attrs.get("kind") == before.attrs.get("kind")
    assert now.attrs.keys() >= before.attrs.keys()
    for key, variable in before.variables.items():
        assert now[key].dims == variable.dims, key
    if name in VALUES_DEPEND_ON_THE_CPU:
        return
    if name == "ginc-comparison":  # The release's prompt_aware was not the best predictor.
        before, now = (each.drop_sel(predictor="prompt_aware") for each in (before, now))
    for key, variable in before.variables.items():
        if variable.dtype.kind in "fi" and not key.startswith("best_k_"):  # Spans were too narrow.
            np.testing.assert_allclose(now[key], variable, rtol=1e-3, atol=1e-5, err_msg=key)


@pytest.mark.parametrize("name", ["regression", "urns", "ginc"])
def test_a_released_sweeps_runs_are_not_trained_again(saved, name):
    output = saved / "sweeps" / f"{name}.nc"
    before = iclbayes.load_result(output)
    runs = [saved / "sweeps" / f"{name}.nc.runs" / run for run in before.run_directory.values.flat]
    stamps = {path: path.stat().st_mtime_ns for run in runs for path in run.rglob("*.*")}
    now = iclbayes.sweep(tiny_results.SWEEPS[name], output)
    assert now.run_directory.equals(before.run_directory)
    assert {path: path.stat().st_mtime_ns for path in stamps} == stamps
    np.testing.assert_allclose(now.checkpoint_gap, before.checkpoint_gap, rtol=1e-3)


def test_a_released_grids_saved_points_open(saved):
    output = saved / "sweeps/evaluations.nc"
    before = iclbayes.load_result(output)
    points = list(saved.glob("sweeps/evaluations.nc.shards/results/*.nc"))
    sums = sorted(iclbayes.load_result(path).kl.sum().item() for path in points)
    assert sums == pytest.approx(sorted(before.kl.sum(["predictor", "pool", "position"]).values))
    np.testing.assert_allclose(iclbayes.sweep(json.loads(before.config), output).kl, before.kl)
    assert all(path.exists() for path in points)


def test_a_released_run_on_own_data_resumes_with_that_data_alone(saved):
    def doubled(rng, prompts, length):
        x, y = tiny_results.own_data(rng, prompts, length)
        return x, 2 * y

    with pytest.raises(iclbayes.InputError, match="another data= callable"):
        iclbayes.train(None, saved / "own-data-run", data=doubled)
    metrics = iclbayes.train(None, saved / "own-data-run", data=tiny_results.own_data)
    assert metrics.step.values.tolist() == [1, 2]


OWN_CENTRES = {
    "k": "0..2",
    "prompts": 64,
    "seed": 3,
    "prior": {"mu": [[1, 0], [0, 1]], "w": [[1, 2], [-1, 0.5]], "weights": [1, 3]},
    "task": {"mu": [1, 0.5], "w": [0.5, 1]},
    "sweep": {"prior.delta": ["1/16", 1], "task.label_noise": [0, 0.5]},
}
DRAWN_TASKS = {
    "k": [0, 5],
    "precision": 0.1,
    "diagnostics": True,
    "bounds": True,
    "sweep": {"task.prior.delta": ["1/4"]},
}


def test_released_shards_are_found_by_their_digests(tmp_path, monkeypatch, caplog):
    (tmp_path / "s.nc.shards").mkdir()
    shutil.copy(DATA / "released-sweeps-v1.shard", tmp_path / "s.nc.shards")
    assert iclbayes.plan_sweep(OWN_CENTRES, tmp_path / "s.nc").saved_points == 0
    assert "4 of the saved points come from an earlier version" in caplog.text
    monkeypatch.setattr(version, "KERNEL_VERSION", 2)
    monkeypatch.setattr(version, "PRECISION_VERSION", 2)
    assert iclbayes.plan_sweep(OWN_CENTRES, tmp_path / "s.nc").saved_points == 4
    assert iclbayes.plan_sweep(DRAWN_TASKS, tmp_path / "s.nc").saved_points == 1
    result = iclbayes.sweep(OWN_CENTRES, tmp_path / "s.nc")
    assert result.learning_risk.sum().item() == pytest.approx(12.808318017134908, rel=1e-14)


@pytest.mark.parametrize("problem", ["regression", "ginc"])
def test_a_half_finished_run_ends_as_the_release_ended_it(tmp_path, problem):
    folder = shutil.copytree(DATA / "half-run-v1" / problem, tmp_path / "run")
    assert iclbayes.load_run(folder).step == 13
    metrics = iclbayes.train(None, folder).to_dataframe().reset_index()
    expected = np.loadtxt(DATA / f"half-run-v1/{problem}-finished.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(metrics, expected, rtol=1e-3)
    assert iclbayes.compare(folder, prompts=4).step.values.tolist() == [10, 20]
