import numpy as np
import pytest
from scipy import special, stats

from engine.simd import sobol
from engine.simd.lanes import LANES
from tests.engine.simd.probes import apply, sobol_normals


def test_the_direction_numbers_give_scipys_points():
    directions, index = sobol.direction_numbers(), np.arange(4096)
    bits = ((index ^ index >> 1)[:, None, None] >> np.arange(12) & 1).astype(np.uint64)
    points = np.bitwise_xor.reduce(bits * directions[:, :12], axis=2) / 2.0**64
    expected = stats.qmc.Sobol(sobol.MAX_DIMENSIONS, scramble=False).random_base2(12)
    np.testing.assert_array_equal(points, expected)


def test_the_later_digits_match_scipys_too():
    # In Gray code's order, point 2^(n + 1) - 1 is direction number n.
    points, directions = stats.qmc.Sobol(sobol.MAX_DIMENSIONS, scramble=False), []
    for digit in range(20):
        points.fast_forward(2 ** (digit + 1) - 1 - points.num_generated)
        directions.append(points.random(1)[0])
    np.testing.assert_array_equal(sobol.direction_numbers()[:, :20].T / 2.0**64, directions)


def test_the_quantile_is_accurate_into_both_tails():
    rng = np.random.default_rng(0)
    low = rng.integers(2**51, size=256 * LANES, dtype=np.uint64) >> rng.integers(
        52, size=256 * LANES, dtype=np.uint64
    )
    expected = special.ndtri((low + 0.5) / 2.0**52)
    for words, sign in ((low << 12, 1), (~(low << 12), -1)):
        found = apply("quantile", words.view(float))
        np.testing.assert_allclose(found, sign * expected, rtol=2e-11)


def test_each_scramble_is_an_even_net_and_the_scrambles_are_independent():
    normals = sobol_normals(1024, 40)
    cells = np.floor(1024 * special.ndtr(normals)).astype(int)
    assert (np.sort(cells, axis=0) == np.arange(1024)[:, None, None]).all()
    squares = cells[:, 0] // 32 * 32 + cells[:, 1] // 32
    assert (np.sort(squares, axis=0) == np.arange(1024)[:, None]).all()
    firsts = np.concatenate([sobol_normals(3, 128, seed)[2] for seed in range(40)])
    assert stats.kstest(firsts.ravel(), "norm").pvalue > 1e-3
    assert np.abs(np.corrcoef(firsts.T) - np.eye(LANES)).max() < 4.5 / len(firsts) ** 0.5


@pytest.mark.parametrize("start", [1, 37, 64])
def test_a_later_start_continues_the_same_sequence(start):
    np.testing.assert_array_equal(
        sobol_normals(9, 5, start=start), sobol_normals(300, 5)[start:][:9]
    )
