import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from iclbayes import least_squares, nearest_neighbours
from tests.engine.regression import naive

SIZES = {"seed": st.integers(0, 999), "dim": st.integers(1, 6)}


@given(**SIZES, length=st.sampled_from([1, 2, 33, 70]), neighbours=st.sampled_from([1, 3, 200]))
def test_nearest_neighbours_equals_its_twin_and_prefers_earlier_examples(
    seed, dim, length, neighbours
):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(-2, 3, (2, length, dim)), rng.normal(size=(2, length))

    def twin(x, y, query):
        nearest = np.square(x - query).sum(axis=1).argsort(kind="stable")[:neighbours]
        return y[nearest].sum() / max(len(nearest), 1)

    found = nearest_neighbours(neighbours)(x, y)
    np.testing.assert_allclose(found, naive.prefixes(twin, x, y), atol=1e-12)


@given(**SIZES, rank=st.integers(1, 6))
def test_least_squares_equals_its_twin_at_any_rank(seed, dim, rank):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3, 10, rank)) @ rng.normal(size=(rank, dim))
    x[:, 1], x[:, 3], y = 0, x[:, 2], rng.normal(size=(3, 10))

    def twin(x, y, query):
        return query @ np.linalg.pinv(x, rcond=1e-10) @ y

    np.testing.assert_allclose(least_squares()(x, y), naive.prefixes(twin, x, y), 1e-5, 1e-7)


def test_least_squares_recovers_from_nearly_dependent_first_examples():
    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(-1, 1, (20, 60)), axis=1)
    x, y = t[..., None] ** np.arange(6), np.sin(3 * t) + rng.normal(0, 0.1, t.shape)
    expected = [xs[-1] @ np.linalg.lstsq(xs[:-1], ys[:-1])[0] for xs, ys in zip(x, y, strict=True)]
    np.testing.assert_allclose(least_squares()(x, y)[:, -1], expected, atol=1e-7)
