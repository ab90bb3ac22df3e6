"""Bounds, the draft's forms, limits and the summary of a curve."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from iclbayes import Prior, Task, bounds, risk, summarize, sweep
from tests.engine.regression import naive
from tests.support import assert_within_errors, random_model


@pytest.mark.parametrize(
    ("delta", "expected"),
    [
        (1 / 256, [0.25, 0.42, 4.3e-2]),
        (1 / 64, [0.73, 0.29, 4.6e-3]),
        (1 / 16, [2.0, 0.14, 3.6e-4]),
        (1 / 4, [2.3, 0.081, 9.6e-5]),
        (1, [1.3, 0.017, 3.7e-5]),
    ],
)
def test_independently_computed_bounds(delta, expected):
    result = bounds(delta=delta, k=[64, 128, 1024, 10**12])
    found = [result.retrieval_bound[0], *result.learning_bound[1:3]]
    assert [float(f"{value:.2g}") for value in found] == expected
    assert result.retrieval_bound[3] == pytest.approx(0.480, abs=5e-4)
    assert result.theorem4_form.isnull().all()


@pytest.mark.parametrize("seed", range(3))
def test_bounds_equal_the_twin_with_full_matrices(seed):
    prior, task = random_model(seed, seed + 1, 3, sigma_mu=0.03, sigma_w=0.03)
    task = replace(task, mu=prior.mu[task.target] + 0.1, w=prior.w[task.target] + 0.1)
    result = bounds({"prior": prior, "task": task}, k=[0, 300])
    exponents = [0, *np.geomspace(1e-3, 1, 31)]
    for k in (0, 300):
        twin = np.min([naive.bounds(prior, task, k, u / 2, exponents) for u in range(1, 25)], 0)
        found = result.sel(k=k)
        np.testing.assert_allclose([found.learning_bound, found.retrieval_bound], twin, rtol=1e-9)


@settings(max_examples=120)
@given(
    seed=st.integers(0, 10**6),
    dim=st.integers(1, 5),
    components=st.sampled_from([1, 2, 3, 6, 300]),
    sigmas=st.tuples(*[st.sampled_from([0, 0.01, 0.1, 1, 30])] * 2),
    closeness=st.sampled_from([0, 0.8, 1]),
    labels=st.sampled_from(["clean", "zero"]),
    opposite=st.booleans(),
)
def test_monte_carlo_never_exceeds_a_bound(
    seed, dim, components, sigmas, closeness, labels, opposite
):
    prior, task = random_model(seed, dim, components, sigma_mu=sigmas[0], sigma_w=sigmas[1])
    if opposite:
        prior = replace(prior, w=np.outer((-1) ** np.arange(components), prior.w[0]))
    near = {
        name: closeness * getattr(prior, name)[task.target] + (1 - closeness) * getattr(task, name)
        for name in ("mu", "w")
    }
    config = {"prior": prior, "task": replace(task, labels=labels, **near)}
    result = risk(config, k=[0, 1, 3, 10, 40, 200, 5000, 10**7, 10**12], prompts=4000, bounds=True)
    for mode in ("learning", "retrieval") if labels == "clean" else ("retrieval",):
        least = result[f"{mode}_risk"] - 5 * result[f"{mode}_risk_stderr"]
        assert (least <= result[f"{mode}_bound"] + 1e-25).all()


def test_the_retrieval_bound_proves_the_rise():
    result = bounds(delta=1 / 256)
    assert result.retrieval_bound.idxmin() == 61
    assert result.retrieval_bound.min() == pytest.approx(0.252, abs=5e-4)
    assert result.retrieval_bound.min() < result.retrieval_limit


def test_zero_shot():
    result = bounds(preset="zero-shot", k="0..300,1e12")
    assert result.zero_shot_bound.sel(k=16) == pytest.approx(0.47, abs=5e-3)
    assert result.retrieval_bound[-1] == pytest.approx(2, rel=1e-4)
    assert result.retrieval_limit == pytest.approx(2)
    claimed = result.lemma5_form.dropna("k")
    assert claimed.k.values.tolist() == list(range(33, 256))
    assert 42 < claimed.min() < 43


def test_the_drafts_forms_and_margins():
    result = bounds(delta=1e-6, k=[1762, 1763, 7144, 7145, 7146, 999_999, 10**6])
    expected = [np.nan, 1.01, 0.0180, 0.0180, 0.0180, 16, np.nan]
    np.testing.assert_allclose(result.theorem4_form, expected, rtol=5e-3)
    assert result.theorem4_form.idxmin() == 7145
    assert "not a guarantee" in result.theorem4_form.long_name
    margins = [result[f"margin_{name}"] for name in ("mu", "w", "u")]
    np.testing.assert_allclose(margins, [1.46647, 1.46647, 1.22624], atol=1e-5)
    for delta, excess in ((1 / 16, 69), (1, 143)):
        far = bounds(delta=delta, k=10**6)
        assert round((far.theorem3_form / far.learning_asymptote).item()) == excess


@pytest.mark.parametrize("label_noise", [0, 0.5])
def test_the_asymptote_is_the_learning_risk_at_large_k(label_noise):
    prior, task = random_model(4, 3, 4, label_noise)
    result = risk({"prior": prior, "task": task}, k=10**10, prompts=200_000, bounds=True)
    assert_within_errors(result, "learning_risk", result.learning_asymptote.values)


@pytest.mark.parametrize(
    ("config", "name", "reason"),
    [
        ({"task": {"label_noise": 0.1}}, "retrieval_bound", "noiseless"),
        ({"task": {"labels": "random"}}, "retrieval_bound", "random"),
        ({"task": {"labels": "zero"}}, "learning_bound", "own labels"),
        ({"task": {"label_bias": 1}}, "learning_bound", "bias"),
        ({"task": {"query_tau_x": 2}}, "learning_bound", "query"),
        ({"task": {"prior": "own"}}, "retrieval_limit", "one task"),
        ({"task": {"w": [2, 0, 0]}}, "theorem3_form", "unit norm"),
        ({"prior": {"delta": 0}, "task": {"mu": [0, 0, 0], "w": [0, 0, 0]}}, "limit_weight", "tie"),
        ({}, "lemma5_form", "labels of 0"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_what_does_not_apply_is_nan_with_a_reason(config, name, reason):
    variable = bounds(config, k=[0, 5])[name]
    assert variable.isnull().all()
    assert reason in variable.reason


def test_the_summary_spans_what_the_error_bars_allow():
    result = risk(k="0..5", prompts=2)
    result.retrieval_risk[:], result.retrieval_risk_stderr[:] = [9, 1.2, 1, 1.1, 1.3, 5], 0.1
    result.learning_risk[:], result.learning_risk_stderr[:] = [1, 2, 2.1, 1, 0.5, 0.1], 0.1
    result.retrieval_risk_unreliable[:], result.learning_risk_unreliable[:] = False, False
    summary = summarize(result)
    assert [summary[f"best_k{end}"] for end in ("_low", "", "_high")] == [1, 2, 4]
    assert [summary[f"peak_k{end}"] for end in ("_low", "", "_high")] == [1, 2, 2]
    assert summary.early_ascent
    default = summarize(risk(k="0..31", prompts=200_000))
    assert default.best_k_low <= 10 <= default.best_k_high
    assert not default.early_ascent


def test_noise_on_a_flat_curve_and_a_plain_rise_are_no_early_ascent():
    prior = {"mu": [[0, 0, 1]], "w": [[0, 0, 1]], "delta": 0}
    flat = {"prior": prior, "task": {"mu": [0, 0, 1], "w": [0, 1, 0]}, "prompts": 2000}
    assert not summarize(sweep({**flat, "sweep": {"seed": "0..59"}})).early_ascent.any()
    assert not summarize(risk({"task": {"labels": "zero"}}, prompts=10_000)).early_ascent


def test_rounding_does_not_break_a_bound():
    prior = {"mu": [[2], [-2]], "w": [[300], [100]], "delta": 0, "sigma_y": 0.01}
    config = {"prior": prior, "task": {"mu": [0], "w": [200], "tau_x": 10}}
    result = risk(config, k="0..40", prompts=4000, bounds=True)
    # By symmetry the wrong centre, 200 away, wins half of the prompts.
    assert (result.retrieval_bound >= 0.45 * 200**2 * 10**2).all()


SCALES = st.integers(-6, 6).map(lambda exponent: 10.0**exponent)


@settings(max_examples=200)
@given(
    seed=st.integers(0, 10**6),
    dim=st.integers(1, 3),
    sizes=st.tuples(SCALES, SCALES),
    spreads=st.tuples(*[st.just(0.0) | SCALES] * 2),
    noises=st.tuples(SCALES, SCALES, SCALES),
    between=st.sampled_from([0, 1e-9, 0.3, 0.5]),
)
def test_bounds_hold_at_every_allowed_scale(seed, dim, sizes, spreads, noises, between):
    rng = np.random.default_rng(seed)
    mu, w = (size * rng.integers(-4, 5, (2, dim)) / 4 for size in sizes)
    prior = Prior(mu, w, 10.0 ** rng.integers(-3, 4, 2), *spreads, *noises[:2])
    mix = np.array([1 - between, between])
    config = {"prior": prior, "task": Task(mix @ mu, mix @ w, noises[2], target=0)}
    result = risk(config, k=[0, 1, 5, 40, 5000, 10**12], prompts=2000, bounds=True)
    # Of the labels themselves, which the predictor sees only as doubles.
    rounding = (1e-14 * sizes[1] * (sizes[0] + noises[2])) ** 2
    for mode in ("learning", "retrieval"):
        least = result[f"{mode}_risk"] - 6 * result[f"{mode}_risk_stderr"]
        assert (least <= result[f"{mode}_bound"] * (1 + 1e-9) + rounding).all()


def test_flagged_k_widen_the_span_of_the_best():
    """The best k is 43 or 44, where 10,000 prompts hold too few of those that mislead."""
    summary = summarize(sweep({"prior.delta": 1e-4, "prompts": 1e4, "sweep": {"seed": "0..19"}}))
    assert summary.best_k_unreliable.all()
    assert ((summary.best_k_low <= 44) & (summary.best_k_high >= 43)).sum() >= 18


def test_a_span_allows_for_the_grids_gaps_and_its_end():
    coarse = summarize(risk(preset="early-ascent", prompts=100_000))
    dense = summarize(risk(preset="early-ascent", prompts=100_000, k="16..64"))
    assert (coarse.best_k_low, coarse.best_k, coarse.best_k_high) == (17, 32, 63)
    assert dense.best_k_low <= 34 <= dense.best_k_high < 63
    assert not coarse.best_k_at_end
    assert summarize(risk(k="0..5", prompts=10_000)).best_k_at_end
