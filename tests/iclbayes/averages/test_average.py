import json

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import iclbayes
from engine.core.gather import one_point
from iclbayes import InputError, InputWarning, average, seed_dimensions
from iclbayes.averages.statistics import mean_of_runs
from tests import tiny_results
from tests.iclbayes.averages import grids
from tests.iclbayes.averages.grids import SIZES, comparison, grid
from tests.support import command

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")
TRIALS = 20_000


def assert_error(result, name, over, is_shared):
    variance = result[name].var(over, ddof=1) / result.sizes[over]
    prompts = np.square(result[f"{name}_stderr"]).mean(over)
    assert (variance > 0).any()
    expected = np.sqrt(variance + prompts.where(is_shared | (variance == 0), 0))
    mean = average(result, over)
    np.testing.assert_allclose(mean[name], result[name].mean(over), atol=1e-12)
    np.testing.assert_allclose(mean[f"{name}_stderr"], expected, atol=1e-12)


def coverage(mean):
    return float(((mean.mean_gap_low <= 0) & (mean.mean_gap_high >= 0)).mean())


def simulated(runs, is_shared, spread):
    """Each trial is a predictor whose true gap is 0, and whose prompts' error is 1."""
    rng = np.random.default_rng(runs)
    of_prompts = rng.normal(size=(1 if is_shared else runs, TRIALS))
    values = of_prompts + spread * rng.normal(size=(runs, TRIALS))
    seeds = [0] * runs if is_shared else range(runs)
    result = grid([comparison(0, prompt_seed=seed) for seed in seeds]).drop_dims("predictor")
    dims = "seed", "predictor"
    return result.assign(mean_gap=(dims, values), mean_gap_stderr=(dims, np.ones_like(values)))


@pytest.mark.parametrize("runs", [2, 3, 10])
@pytest.mark.parametrize("spread", [0, 1, 10])
def test_the_interval_covers(runs, spread):
    tolerance = 4 * (0.95 * 0.05 / TRIALS) ** 0.5
    assert abs(coverage(average(simulated(runs, False, spread))) - 0.95) < tolerance
    shared = coverage(average(simulated(runs, True, spread)))
    assert shared > 0.95 - tolerance
    assert spread or shared < 0.95 + tolerance


def test_networks_on_several_sets_of_prompts_are_not_more_networks():
    rng = np.random.default_rng(0)
    values = 10 * rng.normal(size=(3, 1, TRIALS)) + rng.normal(size=(1, 4, TRIALS))
    _, _, low, high = mean_of_runs(values, np.ones_like(values), np.array(True), 2)
    assert 0.944 < ((low < 0) & (high > 0)).mean() < 0.98


def test_a_worked_example():
    mean = average(grid([comparison(1), comparison(2, flagged=True), comparison(6)]))
    error = (7 / 3 + 0.09) ** 0.5
    assert (mean.mean_gap.item(), mean.runs.item(), mean.parameters.item()) == (3, 3, 100)
    assert mean.mean_gap_stderr.item() == pytest.approx(error)
    interval = mean.mean_gap_low.item(), mean.mean_gap_high.item()
    assert interval == pytest.approx(stats.t.interval(0.95, 2, 3, error))
    assert mean.mean_gap_unreliable.item() is True
    assert (mean.attrs["averaged_over"], mean.parameters.dtype.kind) == ("seed", "i")


@given(st.lists(st.integers(-99, 99), min_size=2, max_size=6), st.integers(-290, 290))
def test_the_error_scales_with_the_values_however_large_or_small(values, power):
    values, errors = np.array(values, float), np.ones(len(values))
    scaled = mean_of_runs(values * 10.0**power, errors * 10.0**power, np.array(True))
    expected = (values.var(ddof=1) / len(values) + 1) ** 0.5
    assert scaled.stderr / 10.0**power == pytest.approx(expected)


def test_seeds_of_risks_and_evaluations_draw_new_prompts_and_other_keys_share_them():
    assert_error(grids.risks(), "learning_risk", "seed", False)
    assert_error(grids.risks(), "learning_risk", "delta", True)
    assert_error(grids.evaluations(), "mean_kl", "seed", False)
    assert_error(grids.evaluations(), "mean_kl", "alpha", True)


def test_training_seeds_share_their_prompts_and_those_of_compare_do_not():
    result = grids.trained()
    assert seed_dimensions(result) == ["seed", "compare_seed"]
    assert_error(result, "mean_gap", "seed", True)
    assert_error(result, "mean_gap", "compare_seed", False)
    assert average(result, "compare.seed").attrs["averaged_over"] == "compare_seed"


@pytest.mark.parametrize("key", ["compare.seed", "ginc.seed"])
def test_ginc_keeps_its_documents_when_compare_draws_new_prompts(key):
    def point(seed):
        run = tiny_results.result("ginc-comparison").copy(deep=True)
        config, prompts = (json.loads(run.attrs[name]) for name in ("config", "evaluation_config"))
        assert config["ginc"]["seed"] == prompts["seed"]
        prompts["seed"] += seed
        config["ginc"]["seed"] += seed * (key == "ginc.seed")
        run["mean_gap"] += seed
        run["accuracy"] += seed
        run["val_loss"] += seed
        return run.assign_attrs(config=json.dumps(config), evaluation_config=json.dumps(prompts))

    result = grid([point(0), point(1)], {key: [0, 1]})
    (dim,) = seed_dimensions(result)
    assert_error(result, "mean_gap", dim, False)
    assert_error(result, "val_loss", dim, key == "compare.seed")
    assert_error(result, "accuracy", dim, False)


def test_a_seed_that_draws_the_problem_is_averaged_only_on_request():
    result = iclbayes.sweep({"prior.preset": "random", "sweep": {"prior.seed": [0, 1]}}, **SIZES)
    assert seed_dimensions(result) == []
    assert_error(result, "learning_risk", "seed", True)


def test_keys_that_move_together():
    def swept(keys):
        return iclbayes.sweep({"prior.preset": "random", "sweep": {"pair": keys}}, **SIZES)

    seeds = swept({"seed": [0, 1], "prior.seed": [5, 6]})
    assert seed_dimensions(seeds) == ["pair"]
    assert_error(seeds, "learning_risk", "pair", False)
    assert average(seeds).attrs["averaged_over"] == "pair"
    mixed = swept({"seed": [0, 0, 1], "prior.delta": [1, 2, 3]})
    assert seed_dimensions(mixed) == []
    assert_error(mixed, "learning_risk", "pair", True)
    with pytest.raises(InputError, match="moves with other keys"):
        average(mixed)


def test_diverged_runs_are_named_and_left_out():
    points = [comparison(1), None, comparison(3), None, None, None]
    with pytest.warns(InputWarning, match="4 of 6 runs diverged.*seed=1, width=8; "):
        mean = average(grid(points, {"network.width": [8, 16], "seed": range(3)}))
    np.testing.assert_array_equal(mean.mean_gap, [[2], [np.nan]])
    assert mean.runs.values.tolist() == [2, 0]
    assert mean.diverged.values.tolist() == [False, True]
    assert mean.left_out.values.tolist() == ["seed=1", "seed=0; seed=1; seed=2"]
    assert mean.parameters[0] == 100
    with pytest.warns(InputWarning):
        again = average(mean, "width")
    assert (again.runs, again.diverged_runs) == (2, 4)
    assert again.left_out.item().startswith("width=8, seed=1; width=16, seed=0")


def test_one_run_has_no_interval_and_keeps_the_error_of_its_prompts():
    with pytest.warns(InputWarning, match="spread over seed is unknown"):
        mean = average(grid([comparison(2)]))
    assert mean.mean_gap_stderr.item() == pytest.approx(0.3)
    assert np.isnan([mean.mean_gap_low, mean.mean_gap_high]).all()
    assert "unknown" in mean.attrs["average_notes"]


def test_padding_is_not_averaged_and_infinity_is():
    with pytest.warns(InputWarning, match="some values average fewer runs"):
        mean = average(grid([comparison([np.inf, 1]), comparison([1, 3]), comparison([1])]))
    assert mean.mean_gap.values.tolist() == [np.inf, 2]
    assert np.isnan(mean.mean_gap_stderr[0])
    assert mean.mean_gap_high[1] == pytest.approx(2 + stats.t.ppf(0.975, 1) * 1.09**0.5)


def test_a_variable_with_only_an_interval_keeps_that_uncertainty():
    def run(weight):
        ends = {"mixture_weight_low": weight - 0.098, "mixture_weight_high": weight + 0.05}
        return comparison(1, mixture_weight=weight, **ends)

    mean = average(grid([run(0.8), run(0.9)]))
    assert mean.mixture_weight_stderr.item() == pytest.approx(np.hypot(0.05, 0.05), rel=1e-3)
    assert (mean.mixture_weight_low, mean.mixture_weight_high) == (0, 1)


def test_a_second_average_keeps_the_doubt_of_the_first():
    points = [comparison(gap) for gap in (1, 2, 1, 2)]
    first = average(grid(points, {"network.width": [8, 16], "seed": [0, 1]}))
    second = average(first, "width")
    assert (second.runs, second.attrs["averaged_over"]) == (4, "seed, width")
    assert second.mean_gap_high == pytest.approx(first.mean_gap_high[0].item())
    with pytest.raises(InputError, match="already averaged over seed"):
        average(first)


@pytest.mark.parametrize(
    ("make", "over"),
    [
        (grids.risks, "seed"),
        (grids.risks, ["seed", "delta"]),
        (grids.evaluations, "seed"),
        (lambda: grids.trained(), ["seed", "compare_seed"]),
        (lambda: tiny_results.result("grid runs"), "run"),
    ],
)
def test_an_average_is_a_result_of_its_kind(make, over):
    iclbayes.save_result(result := make(), "all.nc")
    iclbayes.save_result(mean := average("all.nc", over), "mean.nc")
    xr.testing.assert_equal(iclbayes.load_result("mean.nc"), average(result, over))
    assert set(result) <= set(mean)
    assert all(each.attrs["long_name"] for each in mean.values())
    outcome = command("summarize", "mean.nc")
    assert "±" in outcome.stdout
    assert "not a whole" not in outcome.stderr
    command("export", "mean.nc", "-o", "mean.csv")
    if "point_attributes" in mean and not mean.point_attributes.dims:
        assert one_point(mean).attrs["kind"] == "regression-comparison"


@pytest.mark.parametrize(
    ("over", "words"),
    [("sed", "did you mean 'seed'"), ("k", "unknown"), ([], "names"), (3, "names")],
)
def test_only_a_swept_dimension_is_averaged(over, words):
    with pytest.raises(InputError, match=words):
        average(grids.risks(), over)
    with pytest.raises(InputError, match="no swept dimension"):
        average(tiny_results.result("risk"))
