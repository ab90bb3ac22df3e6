"""A cheap test that a predictor does not read the answers that it is asked for."""

from collections.abc import Callable, Sequence

import numpy as np

_MAX_PROMPTS = 256
_TOLERANCE = 1e-4  # Relative. Causal convolutions by FFT leak rounding errors, and no more.


def first_leak(
    predict: Callable[..., np.ndarray],
    arrays: Sequence[np.ndarray],
    first_hidden: Sequence[int],
    positions: np.ndarray,
) -> int | None:
    """A position whose prediction changes with entries that it must not see, if one is found.

    The arrays and the predictions have axes (prompts, position, ...). The prediction at t must
    not see entry t + first_hidden[i] of array i, or any later one.
    """
    rng = np.random.default_rng(0)
    count = min(len(arrays[0]), _MAX_PROMPTS)
    originals = [array[:count] for array in arrays]

    def predictions(cuts: np.ndarray | None = None) -> np.ndarray:
        """Predict after perturbing each prompt's hidden entries, from its cut onwards."""
        inputs = [array.copy() for array in originals]
        if cuts is not None:
            for array, offset in zip(inputs, first_hidden, strict=True):
                hidden = np.arange(array.shape[1]) >= np.asarray(cuts)[:, None] + offset
                array[hidden] = _other_values(array, rng)[hidden]
        out = np.asarray(predict(*inputs), float)
        return out.reshape(*out.shape[:2], -1)

    baseline = predictions()
    # A random predictor varies between calls, so a leak must be well above that noise.
    noise = np.abs(predictions() - baseline)[:, positions].max()
    threshold = 3 * noise + _TOLERANCE * np.abs(baseline[:, positions]).mean()

    def leaks(cuts: np.ndarray) -> np.ndarray:
        changed = np.abs(predictions(cuts) - baseline)[:, positions].max(axis=2) > threshold
        return np.asarray(positions[(changed & (positions <= cuts[:, None])).any(axis=0)])

    # One call tries a different cut on each prompt. A predictor that pools over its batch may
    # fail that without leaking, so a suspect is confirmed with the same cut on every prompt.
    picks = np.linspace(0, len(positions) - 1, count).round().astype(int)
    suspects = leaks(positions[picks])
    for suspect in dict.fromkeys([*suspects[:1], *suspects[-1:]]):
        if len(confirmed := leaks(np.full(count, suspect))):
            return int(confirmed[0])
    return None


def _other_values(array: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if array.dtype.kind != "f":  # Token ids.
        return np.asarray((array + 1) % (array.max() + 1))
    return np.asarray(array + 10 * (array.std() or 1) * rng.standard_normal(array.shape))
