"""`tolerance`: an absolute error that is also enough."""

import json

import numpy as np
import pytest
from scipy import stats

from iclbayes import InputError, load_config, risk, sweep
from tests.support import RISKS, assert_within_errors, saved


def test_it_stops_sooner_and_the_error_is_within_it():
    exact, loose = (risk(k=[1, 127], precision=3e-4, tolerance=each) for each in (None, 0.01))
    assert loose.precision_reached.all()
    assert (loose.prompts < exact.prompts).all()
    for name in RISKS:
        assert (loose[f"{name}_stderr"] <= 0.01).all()
        assert_within_errors(loose, name, exact[name].values, exact[f"{name}_stderr"].values)


def test_a_tolerance_below_the_precision_changes_nothing():
    assert risk(k=4, precision=0.02, tolerance=1e-9).equals(risk(k=4, precision=0.02))


def test_it_allows_for_prompts_that_have_not_turned_up():
    """One task in 10,000 has nearly all the risk, so a small sample looks precise without it."""
    prior = {"mu": [[0], [0]], "w": [[0], [30]], "weights": [1, 1e-4], "w_covariance": [1e-4]}
    config = {"prior": prior, "task": {"prior": "own"}, "k": 0, "precision": 1e-3}
    runs = sweep(config | {"tolerance": 0.02, "sweep": {"seed": "0..39"}})
    exact = 900 * 1e-4 * (1 + 1 / 16)
    assert runs.precision_reached.all()
    assert (abs(runs.learning_risk - exact) > 1.96 * 0.02).sum() <= stats.binom.isf(1e-3, 40, 0.05)


def test_a_sparse_curve_finishes():
    prior = {"preset": "sparse", "dim": 6, "sparsity": 2}
    result = risk({"prior": prior}, k="0..8", precision=0.02, tolerance=0.002, max_prompts=1e6)
    assert result.precision_reached.all()
    assert not result.learning_risk_unreliable.any()
    assert (result.learning_risk_stderr <= np.maximum(0.002, 0.02 * result.learning_risk)).all()
    assert result.learning_risk.sel(k=8) < 0.002


@pytest.mark.usefixtures("in_a_folder_of_its_own")
def test_the_flag_the_key_and_a_sweep_agree():
    result = saved("risk", "--k=127", "--precision=1e-3", "--tolerance=0.01")
    assert result.equals(risk(json.loads(result.attrs["config"])))
    grid = sweep({"k": 127, "precision": 1e-3, "sweep": {"tolerance": [1e-9, 0.01]}}, "grid.nc")
    assert grid.sel(swept_tolerance=0.01, drop=True).equals(result)
    assert grid.prompts.sel(swept_tolerance=1e-9) != result.prompts


def test_it_needs_a_precision():
    assert load_config({"precision": 0.1, "tolerance": 1}, prompts=5).tolerance is None
    with pytest.raises(InputError, match="give precision too"):
        load_config(tolerance=0.1)
    with pytest.raises(InputError, match="tolerance"):
        sweep({"run": "evaluate", "sweep": {"seed": [0]}}, tolerance=0.1)


def test_it_allows_for_inputs_that_miss_a_thin_direction():
    """The risk of 0.629 is from an independent, importance-weighted sample."""
    task = {"label_noise": 1e-4, "x_covariance": [1, 1, 1e-4], "query_tau_x": 1}
    config = {"prior": {"preset": "gaussian", "dim": 3}, "task": task, "sweep": {"seed": "0..4"}}
    runs = sweep(config, k=3, precision=0.03, tolerance=0.1, max_prompts=2e5)
    is_near = abs(runs.learning_risk - 0.629) < 3 * runs.learning_risk_stderr
    assert (is_near | runs.learning_risk_unreliable).all()
