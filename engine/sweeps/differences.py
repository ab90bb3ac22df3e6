"""How a grid's points differ beyond its swept keys, as they can when architectures are swept."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from engine.core.errors import InputError, warn

ALSO_DIFFER = "the architectures also differ in"
_ARCHITECTURE, _OUTPUT = "network.architecture", "network.output"
_SIZES_OF_OUTPUTS = "network.components", "network.bins"


def check_left_out(
    left_out: Sequence[Mapping[str, str]], settings: Sequence[Mapping[str, Any]]
) -> None:
    """A key may apply to only some architectures or outputs, but it must apply to one."""
    for key in dict.fromkeys(key for each in left_out for key in each):
        if all(key in each for each in left_out):
            raise InputError(left_out[0][key])
        owner = _OUTPUT if key in _SIZES_OF_OUTPUTS else _ARCHITECTURE
        without = (own[owner] for own, each in zip(settings, left_out, strict=True) if key in each)
        warn(f"{key} does not apply to {' or '.join(dict.fromkeys(without))}, which goes without")


def unswept_differences(
    settings: Sequence[Mapping[str, Any]], swept: Collection[str]
) -> dict[str, np.ndarray]:
    """Each point's values of the settings that differ and were not swept. A gap is NaN or ""."""
    found = {}
    for key in dict.fromkeys(key for each in settings for key in each):
        values = [each.get(key) for each in settings]
        if key not in (*swept, _ARCHITECTURE) and len(set(values)) > 1:
            gap = "" if any(isinstance(value, str) for value in values) else np.nan
            found[key] = np.array([gap if value is None else value for value in values])
    return found


def check_differences(
    left_out: Sequence[Mapping[str, str]],
    settings: Sequence[Mapping[str, Any]],
    swept: Collection[str],
) -> None:
    architectures = [each.get(_ARCHITECTURE) for each in settings]
    check_left_out(left_out, settings)
    if len(set(architectures)) > 1 and (keys := list(unswept_differences(settings, swept))):
        warn(
            f"{ALSO_DIFFER} {', '.join(keys)}, which come from their presets. The result stores "
            "them; set them in the config to make them equal"
        )
