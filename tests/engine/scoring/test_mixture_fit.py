"""A predictor as a mixture of references."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import iclbayes
from iclbayes import InputError, fit_mixture, load_problem


def predictions_of(config):
    problem = load_problem(config)
    batch = problem.validation_set(seed=0, size=200, length=24, context=None)
    return {name: each(*batch.values()) for name, each in problem.predictors().items()}


@pytest.mark.parametrize(
    ("config", "other"),
    [("markov", "inference"), ("urns", "inference"), ("gaussian-tasks", "ridge")],
)
def test_an_exact_mixture_is_read_exactly(config, other):
    references = predictions_of(config)
    fit = fit_mixture(0.3 * references["bayes"] + 0.7 * references[other], references)
    for name in ("mixture_weight", "mixture_weight_low", "mixture_weight_high"):
        np.testing.assert_allclose(fit[name].sel(reference=["bayes", other]), [0.3, 0.7], atol=1e-6)
    assert fit.mixture_unexplained < 1e-9
    assert fit_mixture(references[other], references).mixture_weight.sel(reference=other) == 1


def test_a_predictor_unlike_the_references_fits_poorly():
    references = predictions_of("markov")
    for unlike in (references["bayes"][..., ::-1], np.full_like(references["bayes"], 0.1)):
        assert fit_mixture(unlike, references).mixture_unexplained > 0.9


def test_references_that_coincide_are_merged():
    references = predictions_of("gaussian")
    fit = fit_mixture(references["ridge"], references).sel(reference=["ridge", "least_squares"])
    assert fit.merged_into.values.tolist() == ["bayes", "bayes"]
    assert fit.mixture_weight.isnull().all()


@given(st.integers(0, 999))
def test_no_point_of_the_simplex_fits_better(seed):
    rng = np.random.default_rng(seed)
    references = rng.normal(size=(3, 4, 2)) * 10 ** rng.uniform(-1, 3, (3, 1, 1))
    own = rng.normal(size=(4, 2))
    fit = fit_mixture(own, dict(zip("abc", references, strict=True)))
    grid = [(a, b, 40 - a - b) for a, b in itertools.product(range(41), repeat=2) if a + b <= 40]
    weights = np.vstack([fit.mixture_weight, np.array(grid) / 40])
    errors = np.square(np.tensordot(weights, references, 1) - own).sum(axis=(1, 2))
    assert weights[0].min() >= 0
    assert weights[0].sum() == pytest.approx(1)
    assert errors[0] <= errors[1:].min() * (1 + 1e-9)


def test_intervals_cover_and_the_unexplained_share_is_the_noise():
    rng, misses, distances = np.random.default_rng(0), 0, []
    for _ in range(60):  # A prompt's positions are all alike, so only prompts are independent.
        a, b, noise = rng.normal(size=(3, 200, 1)).repeat(5, axis=2)
        fit = fit_mixture(0.3 * a + 0.7 * b + 0.5 * noise, {"a": a, "b": b}).sel(reference="a")
        misses += not fit.mixture_weight_low <= 0.3 <= fit.mixture_weight_high
        distances.append((fit.mixture_unexplained - 0.25 / 0.83) / fit.mixture_unexplained_stderr)
    assert misses <= 9
    assert 0.7 < np.sqrt(np.mean(np.square(distances))) < 1.4


def test_positions_after_an_impossible_prefix_are_left_out():
    problem = load_problem({"urns": {"probabilities": [[0.3, 0.7, 0], [0.8, 0.2, 0]]}})
    tokens = problem.sample(300, 8, pool="new").tokens
    references = {name: each(tokens) for name, each in problem.predictors().items()}
    own = 0.3 * references["bayes"] + 0.7 * references["inference"]
    own[references["bayes"].sum(axis=2) == 0] = [1, 0, 0]
    fit = fit_mixture(own, references)
    np.testing.assert_allclose(fit.mixture_weight, [0.3, 0.7])
    assert fit.mixture_prompts == (tokens[:, 0] != 2).sum()


def test_a_fit_is_saved_and_bad_arrays_are_refused(tmp_path):
    a = np.arange(6.0).reshape(3, 2)
    iclbayes.save_result(fit := fit_mixture(a, {"a": a, "b": a}), tmp_path / "f.nc")
    assert iclbayes.load_result(tmp_path / "f.nc").equals(fit)
    for own, references in [(a, {"a": a.T}), (a[0], {"a": a[0]}), (a, {}), (a * np.nan, {"a": a})]:
        with pytest.raises(InputError):
            fit_mixture(own, references)


def test_weights_that_cannot_be_told_apart_get_the_widest_interval():
    a, b, c = np.random.default_rng(0).normal(size=(3, 50, 4))
    fit = fit_mixture((a + b) / 2, {"a": a, "b": b, "c": c, "between": (a + b) / 2})
    np.testing.assert_allclose(
        fit.mixture_weight_high - fit.mixture_weight_low, [1, 1, 0, 1], atol=1e-6
    )


def test_a_near_copy_of_a_constant_reference_fits_well():
    references = predictions_of({"urns": {"urns": 1}})
    noisy = references["bayes"] + 1e-4 * np.random.default_rng(0).normal(size=(200, 24, 8))
    assert fit_mixture(noisy, references).mixture_unexplained < 0.01
