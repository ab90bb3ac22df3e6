"""The covariance functions that a config's `kernels` describe: ours, and scikit-learn's."""

import math
from collections.abc import Mapping
from contextlib import suppress
from itertools import product
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from engine.core.config.numbers import parse_number
from engine.core.config.schema import checked
from engine.core.config.value_types import Array, Choice, Number, as_list
from engine.core.errors import InputError, quoted, unknown
from engine.gp.kernels.cholesky import MATERN_12, MATERN_32, MATERN_52, RBF

KINDS = {"rbf": RBF, "matern12": MATERN_12, "matern32": MATERN_32, "matern52": MATERN_52}
SKLEARN = "sklearn"
MAX_KERNELS = 2**16
_Kind = Choice[Literal[*KINDS]]  # type: ignore[valid-type]
_Weight = Annotated[Number, Field(ge=1e-100, le=1e100)]
_SIZES = Array(1, 1e-6, 1e6)


class Stationary(NamedTuple):
    kind: int
    length: float
    scale: float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """The covariances (..., n, n) of inputs (..., n, d)."""
        r = np.linalg.norm(x[..., :, None, :] - x[..., None, :, :], axis=-1) / self.length
        if self.kind == RBF:
            return np.asarray(self.scale**2 * np.exp(-(r**2) / 2))
        r *= math.sqrt(2 * self.kind - 1)
        polynomial = 1 + r * (self.kind > MATERN_12) + r**2 / 3 * (self.kind == MATERN_52)
        return np.asarray(self.scale**2 * polynomial * np.exp(-r))


class Foreign(NamedTuple):
    kernel: Any

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if isinstance(self.kernel, str):
            raise InputError(
                f"gp.kernels: {self.kernel} is a class of your own, which a config cannot hold; "
                "from Python, pass the problem again"
            )
        try:
            return np.array([self.kernel(each) for each in x], float)
        except (ValueError, TypeError) as error:
            raise InputError(
                f"gp.kernels: a {type(self.kernel).__name__} kernel fails: {error}"
            ) from None


def read_entries(given: Any) -> list[dict[str, Any]]:
    """Check each entry, and give it one spelling."""
    entries = []
    for index, entry in enumerate(given if isinstance(given, list | tuple) else [given]):
        try:
            entries.append(_read_entry(entry))
        except InputError as error:
            raise InputError(f"entry [{index}]: {error}") from None
    count = sum(len(each.get("length", [0])) * len(each.get("scale", [0])) for each in entries)
    if not 1 <= count <= MAX_KERNELS:
        raise InputError(f"gives {count:,} kernels; expected 1 to {MAX_KERNELS:,}")
    return entries


def _read_entry(entry: Any) -> dict[str, Any]:
    if _is_a_kernel(entry):
        entry = {SKLEARN: entry}
    if not isinstance(entry, Mapping):
        raise InputError(f"expected keys such as {{kind: rbf, length: 0.5}}, got {quoted(entry)}")
    if _is_a_kernel(entry.get("kind")):
        entry = {SKLEARN if key == "kind" else key: value for key, value in entry.items()}
    keys = (SKLEARN, "weight") if SKLEARN in entry else ("kind", "length", "scale", "weight")
    for key in (key for key in entry if key not in keys):
        raise InputError(unknown("key", key, keys))
    found = {"weight": checked("weight", _Weight, entry.get("weight", 1))}
    if SKLEARN in entry:
        return {SKLEARN: _Described.of(entry[SKLEARN]), **found}
    sizes = {key: entry[key] for key in ("length", "scale") if key in entry}
    for key, values in sizes.items():
        try:
            sizes[key] = _SIZES.read(as_list(values)).tolist()
        except InputError as error:
            raise InputError(f"{key}: {error}") from None
    return {"kind": checked("kind", _Kind, entry.get("kind")), **sizes, **found}


def expand(
    entries: list[dict[str, Any]], dim: int
) -> tuple[list[Stationary | Foreign], np.ndarray]:
    """Every kernel and its prior probability. An entry's lists give their product."""
    kernels: list[Stationary | Foreign] = []
    weights = []
    for entry in entries:
        own: list[Any] = [Foreign(entry[SKLEARN].kernel)] if SKLEARN in entry else []
        if not own:
            sizes = product(entry.get("length", [0.25 * dim**0.5]), entry.get("scale", [1.0]))
            own = [Stationary(KINDS[entry["kind"]], *each) for each in sizes]
        kernels += own
        weights += [entry["weight"] / len(own)] * len(own)
    return kernels, np.array(weights) / sum(weights)


def _is_a_kernel(value: Any) -> bool:
    return hasattr(value, "hyperparameters") and not isinstance(value, type)


class _Described(dict[str, Any]):
    """A scikit-learn kernel's class and arguments, as plain data, which keeps the kernel too."""

    kernel: Any  # Only its name, if it is a user's class that was read from a stored config.

    @classmethod
    def of(cls, given: Any) -> "_Described":
        if isinstance(given, cls):
            return given
        if _is_a_kernel(given):
            described = cls(_describe(given))
            described.kernel = given
        elif _is_described(given):
            described = cls(_with_numbers(given))
            described.kernel = _own_class(described) or _build(described)
        else:
            raise InputError(f"{SKLEARN}: expected a kernel, or keys such as {{class: RBF}}")
        return described


def _describe(kernel: Any) -> dict[str, Any]:
    kind = type(kernel)
    is_standard = kind.__module__ == "sklearn.gaussian_process.kernels"
    described: dict[str, Any] = {"class" if is_standard else "own_class": kind.__name__}
    for name, value in kernel.get_params(deep=False).items():
        if _is_a_kernel(value):
            described[name] = _describe(value)
        elif callable(value):
            described |= {"own_class": kind.__name__, name: getattr(value, "__name__", "")}
        elif not name.endswith("_bounds"):  # JSON has no infinity, which Matern's nu may be.
            described[name] = "inf" if np.all(value == np.inf) else np.asarray(value).tolist()
    return dict(_with_numbers(described))


def _with_numbers(value: Any) -> Any:
    """A file's numbers arrive as text."""
    if isinstance(value, Mapping):
        return {name: _with_numbers(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_with_numbers(each) for each in value]
    with suppress(ValueError):
        return parse_number(value)
    return value


def _own_class(described: Any) -> str | None:
    inner = (_own_class(each) for each in described.values() if _is_described(each))
    return described.get("own_class") or next(filter(None, inner), None)


def _is_described(value: Any) -> bool:
    return isinstance(value, Mapping) and bool(value.keys() & {"class", "own_class"})


def _build(described: Mapping[str, Any]) -> Any:
    """Only scikit-learn's own classes are built, so a config runs no other code."""
    from sklearn.gaussian_process import kernels

    known = {
        name: each
        for name, each in vars(kernels).items()
        if isinstance(each, type) and issubclass(each, kernels.Kernel)
    }
    arguments = {
        name: _build(value) if _is_described(value) else np.inf if value == "inf" else value
        for name, value in described.items()
    }
    if not isinstance(name := arguments.pop("class"), str) or name not in known:
        raise InputError(unknown("class", name, known))
    try:
        return known[name](**arguments)
    except TypeError as error:
        raise InputError(f"{SKLEARN}: {error}") from None
