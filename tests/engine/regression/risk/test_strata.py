"""The quasi-random kernel against its twin, and the risks that rare prompts dominate."""

from dataclasses import replace

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

from engine.core.resources import stop_flag
from engine.regression.risk.pilot import make_plan
from engine.regression.risk.tilts import Tilts
from engine.simd.lanes import LANES
from iclbayes import load_config, load_prior, risk, sweep
from tests.engine.regression import naive
from tests.engine.simd.probes import sobol_normals
from tests.support import RISKS, assert_within_errors, random_model

EXACT_CASE = {
    "prior": {"mu": [[0], [0]], "w": [[1], [-1]], "delta": 0},
    "task": {"mu": [0], "w": [0.5], "target": 0},
}
SHARP = {"prior": {"delta": 1e-4}}
RARE_CASES = {
    "noise": {**SHARP, "task": {"label_noise": 1}, "k": 48},
    "shifted query": {**SHARP, "task": {"query_shift": 0.1}, "k": 31},
    "own tasks": {**SHARP, "task": {"prior": "own"}, "k": 16},
    "rare component": {
        "prior": {"mu": [[0], [0]], "w": [[0], [30]], "weights": [1, 1e-4]},
        "task": {"prior": "own"},
        "k": 0,
    },
}


@mpmath.workdps(60)
def smooth_chi(z, degrees):
    """Wilson and Hilferty's cube, and the chi-square's density over the cube's."""
    if degrees == 1:
        return z, 1
    half = mpmath.mpf(degrees) / 2
    shape = half - mpmath.mpf(1) / 3
    if (base := 1 + z / mpmath.sqrt(9 * shape)) <= 0:
        return 0, 0
    gamma = shape * base**3
    density = mpmath.exp((half - 1) * mpmath.log(gamma) - gamma - mpmath.loggamma(half))
    return float(mpmath.sqrt(2 * gamma)), float(
        density * mpmath.sqrt(shape) * base**2 / mpmath.npdf(z)
    )


def log_ratio(gaussian, count, total, gram):
    """Of `count` draws with this sum and Gram matrix, against standard normals."""
    precision = np.linalg.inv(gaussian.root @ gaussian.root.T)
    own = gaussian.mean @ precision @ (total - count * gaussian.mean / 2)
    return own + (np.trace(gram - precision @ gram) + count * np.linalg.slogdet(precision)[1]) / 2


def weighted_losses(config, k, group, stratum, normals):
    """One prompt of a stratum, from its normals in the kernel's order."""
    task, dim, normals = config.task, config.prior.dim, list(normals)
    size = len(stratum.example.mean)
    query = stratum.query.mean + stratum.query.root @ [normals.pop(0) for _ in range(dim)]
    mean = stratum.example.root @ [normals.pop(0) for _ in range(size)]
    rows, weight = [k**0.5 * stratum.example.mean + mean], 1
    for column in range(min(size, k - 1)):
        pivot, own = smooth_chi(normals.pop(0), k - 1 - column)
        below = [normals.pop(0) for _ in range(size - 1 - column)]
        rows.append(stratum.example.root @ [*[0] * column, pivot, *below])
        weight *= own
    rows = np.array(rows)
    ratios = [
        log_ratio(each.example, k, k**0.5 * rows[0], rows.T @ rows)
        + log_ratio(each.query, 1, query, np.outer(query, query))
        for each in group.strata
    ]
    x, query = task.tau_x * rows[:, :dim], task.mu + task.tau_x * query
    x[0] += k**0.5 * task.mu
    total = k**0.5 * x[0] + query
    losses = naive.exact_losses(
        config.prior, task, x, task.label_noise * rows[:, -1], total, k + 1, query
    )
    return weight * np.array(losses) / (group.shares @ np.exp(ratios))


@pytest.mark.parametrize(
    ("dim", "k", "noise"),
    [(1, 1, 0), (3, 2, 0.5), (3, 4, 0), (2, 9, 0.5), (2, 5000, 0), (2, 10**8, 0.5)],
)
def test_the_kernel_equals_its_twin_on_the_same_points(dim, k, noise):
    prior, task = random_model(dim, dim, 3, noise)
    config = load_config({"prior": prior, "task": task}, precision=1e-9)
    design = Tilts(config, k, 0).design(1.3)
    (group,) = design.groups
    assert len(group.strata) > 1
    for index in (0, len(group.strata) - 1):
        found = design.run(7, np.array([[index, 5, 6]]), stop_flag())[0][0]
        normals = sobol_normals(1, 20, seed=7, stratum=index, start=5)[0].T
        lanes = 0, 1, LANES - 1
        twin = [weighted_losses(config, k, group, group.strata[index], normals[i]) for i in lanes]
        np.testing.assert_allclose(found[:, lanes].T, twin, rtol=1e-6)


def strata_alone(config, k):
    sample = make_plan(config, k, 0, stop_flag()).start()
    sample.add([work.function(stop_flag()) for work in sample.next_round()])
    return sample


@pytest.mark.parametrize("k", [0, 1, 3, 12, 10**9])
@pytest.mark.parametrize(
    "config",
    [
        {
            "task": {
                "labels": "random",
                "label_bias": 0.5,
                "query_shift": [1, 0, -1],
                "query_tau_x": 2,
            }
        },
        {"task": {"labels": "zero", "label_noise": 0.3, "tau_x": 0.5}, "prior": {"sigma_y": 0.5}},
        {"task": {"prior": {"preset": "octahedron", "delta": 0.3, "weights": [1, 2, 3, 4, 5, 6]}}},
        {"task": {"prior": "own"}, "prior": {"preset": "random", "components": 40, "dim": 2}},
        {"prior": {"preset": "basis", "dim": 16}},  # More normals than Sobol dimensions.
    ],
)
def test_the_strata_agree_with_plain_sampling(config, k):
    sample, plain = (
        strata_alone(load_config(config, precision=0.005), k),
        risk(config, k=k, prompts=2e5),
    )
    for name, mean, stderr in zip(RISKS, sample.mean, sample.stderr, strict=True):
        assert_within_errors(plain, name, mean, stderr)


def test_the_exact_case_down_to_1e_minus_70():
    def by_quadrature(k):
        def integrand(g):
            return 4 * special.expit(-g) ** 2 * stats.chi2.pdf(g, k)

        return sum(
            integrate.quad(integrand, *ends, epsabs=0)[0] for ends in ((0, k / 5), (k / 5, k + 99))
        )

    ks = [1, 2, 4, 16, 64, 200]
    result = risk(EXACT_CASE, k=ks, precision=0.001)
    assert result.precision_reached.all()
    assert_within_errors(result, "retrieval_risk", [by_quadrature(k) for k in ks])


def test_the_tetrahedrons_retrieval_risk_decays_exponentially():
    result = risk(delta=0, precision=0.01)
    assert result.precision_reached.all()
    independent = np.array([5.02e-5, 5.04e-9, 1.56e-16])
    assert_within_errors(
        result.sel(k=[31, 64, 127]), "retrieval_risk", independent, 0.005 * independent
    )


def test_the_decay_stays_straight_until_a_risk_is_flagged_as_too_small():
    result = risk(delta=0, k=[700, 800, 900, 1000, 1100, 10**6], precision=0.01)
    assert result.retrieval_risk_unreliable.values.tolist() == [False] * 4 + [True] * 2
    slopes = np.diff(np.log(result.retrieval_risk[:4]))
    np.testing.assert_allclose(slopes, slopes[0], atol=0.1)
    assert (result.learning_risk_stderr < 0.01 * result.learning_risk).all()


@pytest.mark.parametrize("size", [{"precision": 0.05}, {"prompts": 2000}])
def test_a_risk_that_is_only_rounding_error_is_flagged(size):
    """The task is at a centre that is not the target, and the true risk is below 1e-100."""
    prior = {"mu": [[0, 0]] * 2, "w": [[0.7, 0.1], [-1.1, 0.3]], "delta": 0}
    task = {"mu": [0, 0], "w": [-1.1, 0.3], "target": 0}
    result = risk({"prior": prior, "task": task}, k=2000, **size)
    assert result.learning_risk_unreliable
    assert not result.retrieval_risk_unreliable


@pytest.mark.slow
@pytest.mark.parametrize("case", RARE_CASES)
def test_intervals_cover_or_are_flagged_where_rare_prompts_dominate(case):
    truth = risk(RARE_CASES[case], precision=0.001, seed=100)
    for size in (
        {"precision": 0.03},
        {"precision": 0.01},
        *({"prompts": n} for n in (1e3, 1e4, 2e5)),
    ):
        runs = sweep({**RARE_CASES[case], **size, "sweep": {"seed": "0..99"}})
        assert "prompts" in size or runs.precision_reached.all()
        for name in RISKS:
            misses = abs(runs[name] - truth[name]) > 1.96 * runs[f"{name}_stderr"]
            assert (misses & ~runs[f"{name}_unreliable"]).sum() <= 12, (size, name)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("delta", "k", "exact"),
    [(1 / 16, 16, 1.2575e-7), (1 / 16, 32, 8.062e-15), (1 / 64, 64, 6.173e-30)],
)
def test_intervals_cover_with_the_task_at_a_centre(delta, k, exact):
    prior = load_prior()
    task = {"mu": prior.mu[0], "w": prior.w[0], "target": 0}
    runs = sweep({"task": task, "sweep": {"seed": "0..99"}}, k=k, delta=delta, precision=0.02)
    misses = abs(runs.retrieval_risk - exact) > 1.96 * runs.retrieval_risk_stderr
    assert (misses | runs.retrieval_risk_unreliable).sum() <= 10


def test_a_rare_component_is_counted():
    """At k = 0 the prediction is the prior's mean, so the risk is Var(w) E(x^2)."""
    share = 1e-4 / (1 + 1e-4)
    exact = (900 * share * (1 - share) + 1 / 16) * (1 + 1 / 16)
    assert_within_errors(risk(RARE_CASES["rare component"], precision=1e-3), "learning_risk", exact)


@settings(max_examples=80)
@given(
    seed=st.integers(0, 99),
    components=st.sampled_from([1, 2, 4]),
    spreads=st.tuples(*[st.sampled_from([0, 1e-9, 0.1, 1e6])] * 3),
    scales=st.tuples(*[st.sampled_from([1e-6, 0.1, 1, 1e6])] * 3),
    k=st.sampled_from([0, 1, 5, 60, 10**12]),
)
@pytest.mark.filterwarnings("error")
def test_the_strata_are_finite_at_the_limits(seed, components, spreads, scales, k):
    names = "sigma_mu", "sigma_w", "sigma_x", "sigma_y"
    sigmas = dict(zip(names, spreads[:2] + scales[:2], strict=True))
    prior, task = random_model(seed, 1 + seed % 3, components, spreads[2], **sigmas)
    config = {"prior": prior, "task": replace(task, tau_x=scales[2])}
    sample, plain = (
        strata_alone(load_config(config, precision=0.05), k),
        risk(config, k=k, prompts=2e4),
    )
    assert np.isfinite([sample.mean, sample.stderr]).all()
    for name, mean, stderr, flag in zip(
        RISKS, sample.mean, sample.stderr, sample.outcome().unreliable, strict=True
    ):
        if not flag and not plain[f"{name}_unreliable"]:
            assert_within_errors(plain, name, mean, stderr + 1e-6 * mean, limit=6)


LINE = [[10.0 * i] for i in range(40)]
HIDDEN = {  # Each with the truth, from an independent sample of the one pair that matters.
    "close pair among many tasks": (
        {
            "prior": {"mu": [[0]] * 40, "w": [*LINE[:21], [201], *LINE[22:]], "delta": 0},
            "task": {"prior": "own"},
            "k": 130,
        },
        1.484e-9,
    ),
    "harmful component behind near twins": (
        {
            "prior": {
                "mu": [[0], *[[0.5]] * 64, [-1.2]],
                "w": [[1], *[[1.00001]] * 64, [1.3]],
                "weights": [1, *[1 / 64] * 64, 1],
                "delta_mu": 0,
                "delta_w": 1e-8,
            },
            "task": {"mu": [0], "w": [1], "target": 0},
            "k": 100,
        },
        3.516e-12,
    ),
}


@pytest.mark.parametrize("case", HIDDEN)
def test_harmless_components_do_not_hide_a_harmful_one(case):
    config, truth = HIDDEN[case]
    result = risk(config, precision=0.01)
    assert result.precision_reached.all()
    assert_within_errors(result, "retrieval_risk", truth, 0.005 * truth)


@pytest.mark.parametrize("size", [{"precision": 0.05, "max_prompts": 2e5}, {"prompts": 2e4}])
def test_nearly_singular_inputs_are_counted_or_flagged(size):
    config = {
        "prior": {"mu": [[0]], "w": [[0]], "delta_w": 1e4},
        "task": {"mu": [0], "w": [1]},
        "k": [2, 4, 5, 6, 8, 16],
    }
    runs, grams = (
        sweep({**config, **size, "sweep": {"seed": "0..39"}}),
        np.geomspace(1e-12, 99, 9999),
    )
    for k in config["k"]:
        truth = np.trapezoid(stats.chi2.pdf(grams, k) / (1 + 1e4 * grams) ** 2, grams)
        at_k = runs.sel(k=k)
        misses = abs(at_k.learning_risk - truth) > 1.96 * at_k.learning_risk_stderr
        assert (misses & ~at_k.learning_risk_unreliable).sum() <= 6, k
    assert at_k.learning_risk_unreliable.sum() <= 2  # Far from k = d, flags are rare.


def test_the_risk_that_did_not_set_the_sample_size_has_an_honest_error():
    config = {
        "prior": {"mu": [[1.78], [-2.55]], "w": [[-0.28], [2.03]], "delta": 0, "sigma_y": 0.3},
        "task": {"mu": [1.78], "w": [-0.18], "target": 0, "labels": "zero"},
    }
    runs = sweep({**config, "sweep": {"seed": "0..39"}}, k=2, precision=0.01)
    assert (abs(runs.learning_risk - 0.04170281) > 1.96 * runs.learning_risk_stderr).sum() <= 5
