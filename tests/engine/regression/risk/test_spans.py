"""The spans of a best or peak k cover the true one, and the diagnostics' flags are right."""

import numpy as np
import xarray as xr
from scipy.special import expit

from iclbayes import risk, summarize, sweep
from lightning_models.analysis.language.errors import with_errors

# The prior is certain of a wrong w, so no example changes either risk.
FLAT = {"prior": {"mu": [[0]], "w": [[1]], "delta": 0}, "task": {"mu": [0], "w": [0]}}


def test_on_a_flat_curve_the_peak_may_be_anywhere():
    summary = summarize(sweep(FLAT | {"sweep": {"seed": "0..99"}}, k="0..63", prompts=2000))
    assert (summary.peak_k_low > 0).sum() <= 5
    assert (summary.peak_k_high < 63).sum() <= 5
    assert summary.early_ascent.sum() <= 1


def test_a_span_allows_for_as_many_comparisons_as_its_own_curve_has():
    result = risk(k="0..63", prompts=2).drop_vars("retrieval_risk_unreliable")
    result.retrieval_risk[:], result.retrieval_risk_stderr[:] = 9.0, 0.5**0.5
    result.retrieval_risk[:2] = [4, 1]  # These differ by 3 standard errors.
    both = xr.concat([result, result.where(result.k < 2)], "point")
    assert summarize(both).best_k_low.values.tolist() == [0, 1]


def test_a_language_models_flat_curve_may_be_best_anywhere():
    rng, misses = np.random.default_rng(0), 0
    for _ in range(60):
        scores = xr.Dataset(
            {"log_probability": (("prompt", "k", "label"), rng.normal(size=(100, 32, 2)))},
            {"k": np.arange(32), "label": ["a", "b"]},
        )
        labels = "prompt", np.full(100, "a")
        misses += with_errors(scores.assign(true_label=labels, taught_label=labels)).best_k_low > 0
    assert misses <= 3


def test_a_posterior_weight_covers_or_is_flagged():
    # The inputs alone tell the components apart. The log odds are N(2 n, 4 n) after n of them.
    prior = {"mu": [[1], [-1]], "w": [[0], [0]], "delta": 0}
    config = {"prior": prior, "task": {"mu": [1], "w": [0]}, "sweep": {"seed": "0..39"}}
    result = sweep(config, k=[0, 3, 11, 19, 99], prompts=1000, diagnostics=True).sel(component=0)
    z, inputs = np.linspace(-15, 15, 3001), result.k.values[:, None] + 1
    exact = np.average(expit(2 * inputs + 2 * inputs**0.5 * z), 1, np.exp(-(z**2) / 2))
    misses = abs(result.posterior_weight - exact) > 1.96 * result.posterior_weight_stderr
    flags = result.posterior_weight_unreliable
    assert misses.sel(k=19).mean() > 0.3
    assert (misses & ~flags).sum("seed").max() <= 6
    assert not flags.sel(k=0).any()
    assert flags.sel(k=99).all()
    assert not risk(FLAT, k=5, prompts=50, diagnostics=True).posterior_weight_unreliable.any()
