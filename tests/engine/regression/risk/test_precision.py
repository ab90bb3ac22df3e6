"""`precision`, and the control variates behind it."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.core.resources import stop_flag
from engine.regression.risk.monte_carlo import Simulation
from engine.simd.lanes import LANES
from iclbayes import InputError, load_config, risk, sweep
from tests.engine.regression import naive
from tests.engine.simd.probes import Stream
from tests.support import RISKS, assert_within_errors, random_model, run


@given(seed=st.integers(0, 999), dim=st.integers(1, 5), components=st.sampled_from([1, 3, 37]))
def test_controlled_losses_equal_the_twin(seed, dim, components):
    prior, task = random_model(seed, dim, components, label_noise=0.5)
    config = load_config({"prior": prior, "task": task}, k="0..3", prompts=LANES)
    coefficients = np.array([[0.3, 1], [0, 0], [1, 0], [0.5, 0.7]])
    found = Simulation(config, coefficients).chunk(0, stop_flag()).mean
    normals = Stream().normals(4 * (dim + 1)).reshape(4, dim + 1, LANES).transpose(2, 0, 1)
    for k in range(4):
        x, y = naive.prompts_from(task, normals[:, : k + 1])
        losses, controls = naive.quantities(prior, task, x, y), naive.controls(prior, task, x, y)
        expected = [losses[name].mean() for name in RISKS] - coefficients[k] * controls.mean(axis=1)
        np.testing.assert_allclose(found[k], expected, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize(
    "task", [{}, {"prior": "own"}, {"labels": "random", "query_shift": 0.5, "query_tau_x": 2}]
)
def test_the_precision_is_reached_without_bias(task):
    config = {"task": task, "k": [0, 5, 32, 33, 10**6]}
    result, plain = risk(config, precision=0.004), risk(config, prompts=3e6, seed=1)
    assert result.precision_reached.all()
    for name in RISKS:
        assert (result[f"{name}_stderr"] <= 0.004 * result[name]).all()
        assert_within_errors(result, name, plain[name].values, plain[f"{name}_stderr"].values)


@pytest.mark.parametrize(
    ("k", "precision", "gain"), [(0, 1e-4, 300), (8, 1e-3, 10), (127, 1e-4, 300)]
)
def test_it_takes_far_fewer_prompts_than_plain_sampling(k, precision, gain):
    result, plain = risk(k=k, precision=precision), risk(k=k, prompts=400_000)
    variance = max((plain[f"{name}_stderr"] / plain[name]) ** 2 * 400_000 for name in RISKS)
    assert result.precision_reached
    assert variance / precision**2 > gain * result.prompts


@pytest.mark.slow
@pytest.mark.parametrize("precision", [0.008, 0.001])  # Mostly plain prompts; mostly strata.
def test_its_intervals_cover_95_percent_of_the_time(precision):
    ks, seeds = [2, 32, 127], 300
    truth = risk(k=ks, precision=precision / 8, seed=seeds)
    runs = sweep({"k": ks, "precision": precision, "sweep": {"seed": range(seeds)}})
    for name in RISKS:
        errors = np.hypot(runs[f"{name}_stderr"], truth[f"{name}_stderr"])
        scores = (runs[name] - truth[name]) / errors
        coverage = (abs(scores) < 1.96).mean("seed")
        assert (abs(coverage - 0.95) < 3.5 * (0.95 * 0.05 / seeds) ** 0.5).all()


def test_bits_do_not_depend_on_threads_sweeps_or_diagnostics():
    config = {"k": "0..3,20,40", "precision": 0.001}
    one = risk(config, threads=1)
    assert one.identical(risk(json.loads(one.attrs["config"]), threads=3))
    assert one.learning_risk.equals(risk(config, diagnostics=True).learning_risk)
    swept = sweep({"k": config["k"], "prompts": 5, "sweep": {"precision": [0.001, 0.1]}})
    assert swept.sel(precision=0.001, drop=True).equals(one)
    assert sweep(json.loads(swept.attrs["config"])).identical(swept)


def test_the_cap_is_reported():
    options = {"k": "4,8,1e6", "precision": 1e-4, "max_prompts": 100_001}
    result = risk(**options)
    assert result.precision_reached.values.tolist() == [False, False, True]
    assert (result.prompts <= 100_001).all()
    assert (result.retrieval_risk_stderr < 0.005 * result.retrieval_risk).all()
    assert risk(k=8, precision=1e-4, max_prompts=100).prompts == 100
    flags = (f"--{key.replace('_', '-')}={value}" for key, value in options.items())
    assert "stopped 2 of 3 estimates, at k from 4 to 8" in run("risk", *flags).stderr


def test_precision_and_prompts_replace_each_other():
    assert load_config({"prompts": 5}, precision=0.1).prompts == 10**8
    assert load_config({"precision": 0.1}, prompts=5).precision is None
    assert load_config({"precision": 0.1, "max_prompts": 9}, prompts=5).prompts == 5
    with pytest.raises(InputError, match="caps a precision"):
        load_config(max_prompts=9)
    with pytest.raises(InputError, match="contradicts prompts"):
        load_config({"precision": 0.1, "prompts": 5})
