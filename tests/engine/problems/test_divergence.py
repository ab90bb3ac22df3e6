import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import rel_entr

from engine.problems.kernels.divergence import kl_divergences


def twin(p, q):
    return np.where(p.any(axis=-1), np.maximum(rel_entr(p, q).sum(axis=-1), 0), np.inf)


@given(
    seed=st.integers(0, 999),
    symbols=st.sampled_from([1, 2, 10, 75]),
    small=st.sampled_from([0, 1e-320, 1e-200, 0.1]),
)
def test_the_kernel_equals_its_twin(seed, symbols, small):
    rng = np.random.default_rng(seed)
    p, q = np.where(rng.random((2, 5, 9, symbols)) < 0.2, small, rng.random((2, 5, 9, symbols)))
    p, q = (each / np.maximum(each.sum(axis=-1, keepdims=True), 1e-322) for each in (p, q))
    q[0], q[1, 0] = p[0], 0
    found = kl_divergences(p, q)
    np.testing.assert_allclose(found, [twin(p, q), twin(q, p)], rtol=1e-12, atol=1e-14)
    assert not found[:, 0][:, p[0].any(axis=-1)].any()
