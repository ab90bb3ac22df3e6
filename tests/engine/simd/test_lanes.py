import numpy as np
import pytest
from scipy import stats

from tests.engine.simd.probes import Stream, apply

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
    assert apply("exp2", np.repeat([0, -239, -241, -1e300], 8))[::8].tolist() == [1, 2**-239, 0, 0]


def test_words_follow_xoshiro256_plus():
    stream = Stream(seed=2**64 - 1, chunk=7)
    a, b, c, d = stream.memory[0].copy().view(np.uint64)
    for word in stream.words(20):
        np.testing.assert_array_equal(word, a + d)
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
    pairs = Stream(2, 0).normals(2 * count).reshape(-1, 2, 8, first.shape[1]).swapaxes(0, 1)
    pairs = pairs.reshape(2, count, -1)  # The two that share a radius.
    others = [Stream(0, 1).normals(count), Stream(1, 0).normals(count)]
    correlations = np.corrcoef(transform(np.hstack([first[::2], first[1::2], *pairs, *others])).T)
    assert np.abs(np.triu(correlations, 1)).max() < 5 / count**0.5


def test_normals_are_box_and_mullers_transform_of_the_words():
    first, second = Stream().words(16).reshape(2, 8, -1)
    radius = np.sqrt(-2 * np.log(1 - (first >> 12) / 2**52))
    angle = np.pi * ((second >> 12) / 2**52 - 0.5 + (second >> 11 & 1))
    expected = np.vstack([radius * np.cos(angle), radius * np.sin(angle)])
    np.testing.assert_allclose(Stream().normals(16), expected, atol=1e-14)


@pytest.mark.parametrize("degrees", [2, 3, 17, 1e4, 1e12])
def test_chi_square(degrees):
    sample = Stream(3).chi_squares(5000, degrees).ravel()
    assert stats.kstest(sample, stats.chi2(degrees).cdf).pvalue > 1e-3
