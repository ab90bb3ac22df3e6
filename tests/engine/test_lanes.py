import numpy as np
import pytest
from scipy import stats

from tests.probes import Stream, apply

UNIFORM = np.random.default_rng(0).random(64_000)


@pytest.mark.parametrize(
    ("name", "twin", "x"),
    [
        ("exp2", np.exp2, -239 * UNIFORM**4),
        ("log", np.log, np.concatenate([UNIFORM, 1 - UNIFORM**9, 10 ** (500 * UNIFORM - 250)])),
        ("sin", lambda t: np.sin(np.pi * t), UNIFORM - 0.5),
    ],
)
def test_relative_error_is_a_few_ulps(name, twin, x):
    np.testing.assert_allclose(apply(name, x), twin(x), rtol=1e-15)


def test_cosine():
    np.testing.assert_allclose(apply("cos", UNIFORM - 0.5), np.sin(np.pi * UNIFORM), atol=1e-15)


def test_exp2_is_exact_at_its_ends():
    assert apply("exp2", np.repeat([0, -241, -1e18, -1e300], 8))[::8].tolist() == [1, 0, 0, 0]


def test_words_follow_xoshiro256_plus_plus():
    stream = Stream(seed=2**64 - 1, chunk=7)
    a, b, c, d = stream.state[:4].copy().view(np.uint64)
    for word in stream.words(20):
        np.testing.assert_array_equal(word, ((a + d) << 23 | (a + d) >> 41) + a)
        a, b, c, d = a ^ d ^ b, b ^ c ^ a, c ^ a ^ (b << 17), (d ^ b) << 45 | (d ^ b) >> 19


def test_normals_have_the_right_moments_and_tails():
    z = Stream().normals(250_000).ravel()
    for power, mean, variance in [(1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96)]:
        assert abs((z**power).mean() - mean) < 4 * (variance / z.size) ** 0.5
    for edge in (1, 2, 3, 4, 4.5):
        expected = z.size * stats.norm.sf(edge)
        for tail in (z > edge, z < -edge):
            assert abs(tail.sum() - expected) < 4 * expected**0.5


@pytest.mark.parametrize("transform", [np.asarray, np.square])
def test_normals_are_independent_across_lanes_steps_chunks_and_seeds(transform):
    count = 40_000
    first = Stream(0, 0).normals(2 * count)
    others = [Stream(0, 1).normals(count), Stream(1, 0).normals(count)]
    correlations = np.corrcoef(transform(np.hstack([first[::2], first[1::2], *others])).T)
    assert np.abs(np.triu(correlations, 1)).max() < 5 / count**0.5


def test_odd_requests_waste_no_normals():
    stream = Stream()
    pieces = np.vstack([stream.normals(count) for count in (3, 1, 1, 2, 3)])
    np.testing.assert_array_equal(pieces, Stream().normals(10))


@pytest.mark.parametrize("degrees", [2, 3, 17, 1e4, 1e12])
def test_chi_square(degrees):
    sample = Stream(3).chi_squares(5000, degrees).ravel()
    assert stats.kstest(sample, stats.chi2(degrees).cdf).pvalue > 1e-3
