"""Priors and tasks with covariances, against the Gaussian-process form."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import iclbayes
from engine.regression.covariances import ranks, square_roots
from iclbayes import InputError, Prior, Task, bayes_predictor, evaluate, load_config, risk
from tests.engine.regression import naive
from tests.support import RISKS, assert_matches_sample, assert_within_errors, random_model


def random_covariance(rng, dim, rank, *count):
    root = rng.normal(0, 0.6, (*count, dim, rank))
    return root @ root.mT


def random_prior(seed, dim, components, kind):
    rng, base = np.random.default_rng(seed), random_model(seed, dim, components)[0]
    drawn_ranks = rng.integers(0, dim + 1, components)
    w_covariance = {
        "variances": rng.uniform(0, 1, dim) * (rng.random(dim) < 0.7),
        "shared": random_covariance(rng, dim, drawn_ranks[0]),
        "each": np.array([random_covariance(rng, dim, rank) for rank in drawn_ranks]),
    }[kind]
    x_covariance = random_covariance(rng, dim, dim + 3) + 0.1 * np.eye(dim)
    return replace(
        base, sigma_w=None, sigma_x=None, w_covariance=w_covariance, x_covariance=x_covariance
    )


PRIOR, OTHER = random_prior(4, 3, 3, "each"), random_prior(5, 3, 2, "each")
ISOTROPIC, TASK = random_model(4, 3, 3, 0.3)
FLAT = replace(TASK, tau_x=None, x_covariance=random_covariance(np.random.default_rng(1), 3, 2))


@given(
    st.integers(0, 10**6),
    st.integers(1, 5),
    st.integers(1, 4),
    st.sampled_from(["variances", "shared", "each"]),
)
def test_the_posterior_and_the_kernel_match_the_gaussian_process(seed, dim, components, kind):
    prior = random_prior(seed, dim, components, kind)
    x, y, *_ = iclbayes.sample_pretraining(prior, 3, 9, seed=seed)
    belief, fast = iclbayes.posterior(prior, x, y), bayes_predictor(prior)(x, y)
    matrices = naive.covariances(prior)[0]
    assert ("component" in belief.w_covariance.dims) == (matrices != matrices[0]).any()
    for k in (0, 1, 4, 8):
        expected, found = naive.gaussian_process(prior, x[:, : k + 1], y[:, :k]), belief.isel(k=k)
        for part in ("mu", "w"):
            expected[f"psi_{part}"] = expected[f"log_c_{part}"][:, :1] - expected[f"log_c_{part}"]
        if "component" not in found.w_covariance.dims:
            expected["w_covariance"] = expected["w_covariance"][:, 0]
        for name in found:
            assert np.abs(found[name].values - expected[name]).max() < 1e-9, name
        assert np.abs(fast[:, k] - expected["prediction"]).max() < 1e-9


def test_a_table_gives_the_last_posterior(tmp_path):
    x, y, *_ = iclbayes.sample_pretraining(PRIOR, 1, 12)
    rows = [",".join(map(repr, row)) for row in np.column_stack([x[0], y[0]]).tolist()]
    (tmp_path / "p.csv").write_text("\n".join(["x1,x2,x3,y", *rows]).rpartition(",")[0] + ",")
    found = iclbayes.predict(PRIOR, tmp_path / "p.csv")
    for name, values in iclbayes.posterior(PRIOR, x[0], y[0]).isel(k=-1).items():
        np.testing.assert_allclose(found[name], values, atol=1e-10)


def test_scales_far_apart_keep_their_digits():
    scales = np.array([1e-3, 1, 1e3])
    prior = replace(PRIOR, mu=0 * PRIOR.mu)
    stretched = replace(
        prior, w=prior.w * scales, w_covariance=prior.w_covariance * np.outer(scales, scales)
    )
    x, y, *_ = iclbayes.sample_pretraining(prior, 5, 8)
    expected = bayes_predictor(prior)(x, y)
    np.testing.assert_allclose(bayes_predictor(stretched)(x / scales, y), expected, atol=1e-7)


def test_the_samplers_have_the_covariances():
    drawn = iclbayes.sample_pretraining(PRIOR, 60_000, 1)
    pairs = [(drawn.x[:, 0] - drawn.mu, PRIOR.x_covariance)]
    pairs += [(drawn.w[drawn.component == b] - PRIOR.w[b], PRIOR.w_covariance[b]) for b in range(3)]
    flat = iclbayes.sample_prompts({"prior": PRIOR, "task": FLAT}, 60_000, 1)
    for offsets, covariance in [*pairs, (flat.x[:, 0] - FLAT.mu, FLAT.x_covariance)]:
        products = offsets[:, :, None] * offsets[:, None]
        stderr = products.std(axis=0) / len(products) ** 0.5
        assert (np.abs(products.mean(axis=0) - covariance) <= 4.5 * stderr).all()


@pytest.mark.slow
@pytest.mark.parametrize("prior", [PRIOR, random_prior(2, 3, 4, "shared"), ISOTROPIC])
def test_every_quantity_of_the_kernel_agrees_with_the_twin(prior):
    config = load_config({"prior": prior, "task": FLAT}, k=[0, 1, 3, 12], diagnostics=True)
    result, rng = risk(config, prompts=100_000), np.random.default_rng(0)
    for k in config.k:
        x = rng.multivariate_normal(FLAT.mu, FLAT.x_covariance, (10_000, k + 1))
        y = rng.normal(x[:, :-1] @ FLAT.w, FLAT.label_noise)
        for name, sample in naive.quantities(prior, FLAT, x, y, naive.gaussian_process).items():
            assert_matches_sample(result.sel(k=k), name, sample + 0.0)


@pytest.mark.parametrize(
    "task",
    [
        Task(prior=PRIOR),
        Task(prior=OTHER, labels="random", label_bias=0.5, query_shift=0.7),
        Task(prior=ISOTROPIC, labels="zero", query_tau_x=2),
        Task(prior=OTHER, shift="scaled-w", tau_x=0.5),
        replace(FLAT, labels="random"),
    ],
)
def test_the_kernel_agrees_with_the_sampler_and_reruns(task):
    config = {"prior": PRIOR, "task": task, "k": [0, 1, 2, 14]}
    result, sampled = risk(config, prompts=100_000), evaluate({}, config, prompts=30_000).squeeze()
    for name in RISKS:
        assert_within_errors(result, name, sampled[name].values, sampled[f"{name}_stderr"].values)
    assert risk(json.loads(result.config), threads=1).identical(result)


def test_multiples_of_the_identity_give_the_isotropic_risks_at_any_k():
    keys = {
        "w_covariance": [ISOTROPIC.sigma_w**2] * 3,
        "x_covariance": ISOTROPIC.sigma_x**2 * np.eye(3),
    }
    general = replace(ISOTROPIC, sigma_w=None, sigma_x=None, **keys)
    sizes = {"task": TASK, "k": [2, 30, 10**9]}
    expected = risk({"prior": ISOTROPIC, **sizes}, prompts=100_000)
    found = risk({"prior": general, **sizes}, precision=0.01)
    assert found.precision_reached.all()
    for name in RISKS:
        assert_within_errors(found, name, expected[name].values, expected[f"{name}_stderr"].values)


def test_a_sweep_matches_single_runs_and_bounds_say_why_they_are_missing():
    config = {"prior": PRIOR, "task": FLAT, "k": [0, 9], "prompts": 500, "bounds": True}
    result = iclbayes.sweep({**config, "sweep": {"prior.delta_mu": [0, 1]}})
    alone = risk({**config, "prior": replace(PRIOR, sigma_mu=PRIOR.x_variance**0.5)})
    np.testing.assert_array_equal(result.learning_risk.sel(delta_mu=1), alone.learning_risk)
    assert alone.learning_bound.isnull().all()
    assert "covariance" in alone.learning_bound.reason


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"prior.w_covariance": [[1, 0.5, 0], [0, 1, 0], [0, 0, 1]]},
            "w_covariance: is not symmetric",
        ),
        ({"prior.w_covariance": [1, -1e-3, 1]}, "w_covariance: is indefinite"),
        ({"prior.w_covariance": [np.eye(3)] * 3 + [1 - np.eye(3)]}, "component 3 is indefinite"),
        ({"prior.w_covariance": [np.eye(3)] * 2}, r"has shape \(2, 3, 3\)"),
        ({"prior.w_covariance": 2}, "expected d variances"),
        ({"prior.w_covariance": [1, 1, 1], "prior.sigma_w": 1}, "contradicts prior.sigma_w"),
        ({"prior.x_covariance": np.ones((3, 3))}, "prior.x_covariance: is singular"),
        ({"prior.x_covariance": [0, 0, 0]}, "prior.x_covariance: is singular"),
        ({"prior.x_covariance": [np.eye(3)] * 4}, "prior.x_covariance: expected d variances"),
        ({"task.x_covariance": 1 - np.eye(3)}, "task.x_covariance: is indefinite"),
        ({"task.x_covariance": [1, 1]}, "task.x_covariance: has shape"),
        ({"task.x_covariance": [1, 1, 1], "task.tau_x": 1}, "contradicts task.tau_x"),
    ],
)
def test_bad_covariances_are_named(keys, message):
    with pytest.raises(InputError, match=message):
        load_config(keys)


def test_a_spread_beside_a_covariance_is_refused_even_at_its_default():
    assert Prior([[0]], [[0]], w_covariance=[2]).sigma_w is None
    with pytest.raises(InputError, match="contradicts sigma_w"):
        Prior([[0]], [[0]], sigma_w=0.25, w_covariance=[2])


def through_text(matrix, form):
    return np.array([[float(form % entry) for entry in row] for row in matrix])


@given(
    st.integers(0, 10**6),
    st.integers(2, 8),
    st.integers(1, 12),
    st.sampled_from(["%s", "%.18e", "%.7g", "%g"]),
)
def test_a_float32_matrix_keeps_its_rank_and_its_entries(seed, dim, columns, form):
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(max(dim, columns),) * 2))[0][:dim, :columns]
    factor = (basis * rng.uniform(0.5, 2, (dim, 1))).astype(np.float32)
    weighted = factor * rng.uniform(0.5, 1, columns).astype(np.float32)
    matrix = through_text(weighted @ factor.T, form)  # As GaussianMixture does: not symmetric.
    (root,) = square_roots("covariance", matrix)
    assert ranks(root) == min(dim, columns)
    np.testing.assert_allclose(root @ root.T, matrix, atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_a_rounded_null_space_teaches_nothing(seed):
    factor = np.random.default_rng(seed).normal(size=(3, 2))
    single = factor.astype(np.float32)
    exact, rounded = (
        risk({"task": {"x_covariance": matrix}}, k=[10**12], prompts=200).learning_risk
        for matrix in (factor @ factor.T, single @ single.T)
    )
    np.testing.assert_allclose(rounded, exact, rtol=1e-3, atol=1e-15)
    prior = Prior([[0, 0, 0]], [[0, 0, 0]], w_covariance=single @ single.T)
    assert ranks(Task(prior=prior, shift="scaled-w", scale=0.3).law.w_roots) == 2
    with pytest.raises(InputError, match="is singular"):
        Prior([[0, 0, 0]], [[0, 0, 0]], x_covariance=single @ single.T)


def test_a_small_eigenvalue_that_is_no_rounding_is_kept():
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    scales = np.array([1e-3, 1, 1e3])
    for matrix in (
        np.array([[1, 0.9999999], [0.9999999, 1]]),
        rotation * [1, 1, 1e-10] @ rotation.T,
        (PRIOR.x_covariance * np.outer(scales, scales)).astype(np.float32).astype(float),
    ):
        (root,) = square_roots("covariance", matrix)
        assert np.linalg.det(root) ** 2 == pytest.approx(np.linalg.det(matrix), rel=1e-4, abs=0)


def test_flaws_beyond_float32s_rounding_are_refused():
    with pytest.raises(InputError, match="not symmetric"):
        Prior([[0, 0]], [[0, 0]], w_covariance=np.float32([[1.1, 0.3], [0.3001, 1.2]]))
    with pytest.raises(InputError, match="indefinite"):
        Prior([[0, 0]], [[0, 0]], w_covariance=np.float32([[1.1, 1.1001], [1.1001, 1.1]]))
