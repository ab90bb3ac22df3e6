"""Named priors, each with its in-context task."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from engine.core.errors import MismatchError
from engine.core.resources import check_memory
from engine.core.seeds import TASK_POOL, generator

MAX_COMPONENTS = 2**20

_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Geometry(NamedTuple):
    mu: np.ndarray
    w: np.ndarray
    task_mu: np.ndarray
    task_w: np.ndarray
    w_covariance: np.ndarray | None = None


@dataclass(frozen=True)
class Preset:
    summary: str
    geometry: Callable[..., Geometry]
    sizes: tuple[str, ...] = ()  # The keys under `prior` that the geometry takes.
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_benchmark(self) -> bool:
        """Whether it is another paper's whole setting, with its own spreads and its own tasks."""
        return "task.prior" in self.settings


def _unit(vectors: Any) -> np.ndarray:
    return np.asarray(vectors / np.sqrt(np.square(vectors).sum(axis=-1, keepdims=True)))


def first_smallest(distances: np.ndarray) -> int:
    """The index of the smallest distance, or of the first among those that tie up to rounding."""
    return int(np.argmax(distances <= distances.min() * (1 + 1e-12)))


def two_to_one(centres: np.ndarray) -> Geometry:
    """mu = w, and a task that mixes centre 0 with its nearest neighbour 2 : 1."""
    task = centres[0]
    if len(centres) > 1:
        nearest = 1 + first_smallest(((centres[1:] - centres[0]) ** 2).sum(axis=1))
        task = _unit(2 * centres[0] + centres[nearest])
    return Geometry(centres, centres, task, task)


def _signed(*magnitudes: float) -> np.ndarray:
    """All points with these magnitudes, in every combination of signs."""
    return np.array(list(itertools.product(*([m, -m] if m else [0.0] for m in magnitudes))))


def _cycled(points: np.ndarray) -> np.ndarray:
    return np.concatenate([np.roll(points, shift, axis=1) for shift in range(3)])


def _tetrahedron() -> Geometry:
    a, b = (2 / 9) ** 0.5, (2 / 3) ** 0.5
    centres = np.array([[0, 0, -1], [2 * a, 0, 1 / 3], [-a, b, 1 / 3], [-a, -b, 1 / 3]])
    task = _unit(2 * centres[0] + centres[1] + 0.2 * centres[2])
    return Geometry(centres, centres, task, task)


def _dodecahedron() -> Geometry:
    others = _cycled(_signed(0, 1 / _GOLDEN_RATIO, _GOLDEN_RATIO))
    return two_to_one(_unit(np.concatenate([_signed(1, 1, 1), others])))


def _basis(dim: int) -> Geometry:
    if dim < 2:
        raise MismatchError("dim", f"is {dim}; the basis preset needs at least 2")
    return two_to_one(np.eye(dim))


def _zero_shot() -> Geometry:
    centres = _signed(1, 0, 0)
    return Geometry(centres, centres, centres[0], np.zeros(3))


def _early_ascent(dim: int) -> Geometry:
    ones = _unit(np.ones(dim))
    mu = np.array([ones, -ones, [ones[0], *-ones[1:]]])[: 2 if dim == 1 else 3]
    return Geometry(mu, -mu, ones, ones)


def _random(dim: int, components: int, seed: int) -> Geometry:
    check_memory(8 * 8 * dim * components, f"{components:,} components of {dim} dimensions")
    return two_to_one(_unit(np.random.default_rng(seed).standard_normal((components, dim))))


def _at_the_origin(w: np.ndarray, w_covariance: np.ndarray | None = None) -> Geometry:
    return Geometry(np.zeros_like(w), w, np.zeros(w.shape[1]), w[0], w_covariance)


def _sparse(dim: int, sparsity: int) -> Geometry:
    """A component for each support, whose covariance is the identity on it."""
    if sparsity > dim:
        raise MismatchError("sparsity", f"is {sparsity}; expected at most dim, which is {dim}")
    if (count := math.comb(dim, sparsity)) > MAX_COMPONENTS:
        limit = f"the limit is {MAX_COMPONENTS:,} components"
        raise MismatchError("sparsity", f"gives {count:.3g} supports in {dim} dimensions; {limit}")
    check_memory(4 * 8 * count * dim**2, f"the covariances of {count:,} supports")
    supports = np.array(list(itertools.combinations(range(dim), sparsity)))
    covariances = np.zeros((count, dim, dim))
    covariances[np.arange(count)[:, None], supports, supports] = 1
    return _at_the_origin(np.zeros((count, dim)), covariances)


def _gaussian_tasks(dim: int, components: int, seed: int) -> Geometry:
    """A smaller pool is the start of a larger one."""
    check_memory(8 * 8 * dim * components, f"{components:,} components of {dim} dimensions")
    return _at_the_origin(generator((seed, TASK_POOL)).standard_normal((components, dim)))


_GARG = {
    "prior.dim": 20,
    "prior.sigma_mu": 0.0,
    "prior.sigma_y": 1e-6,  # Stands for no noise.
    "task.prior": "own",
    "k": np.arange(41),
}

PRESETS = {
    "tetrahedron": Preset("4 centres on the unit sphere; a 2 : 1 : 0.2 task", _tetrahedron),
    "octahedron": Preset("6 centres; a 2 : 1 task", lambda: two_to_one(_cycled(_signed(1, 0, 0)))),
    "hexahedron": Preset("8 centres; a 2 : 1 task", lambda: two_to_one(_unit(_signed(1, 1, 1)))),
    "icosahedron": Preset(
        "12 centres; a 2 : 1 task",
        lambda: two_to_one(_unit(_cycled(_signed(0, 1, _GOLDEN_RATIO)))),
    ),
    "dodecahedron": Preset("20 centres; a 2 : 1 task", _dodecahedron),
    "basis": Preset("the d basis vectors as centres; a 2 : 1 task", _basis, ("dim",)),
    "zero-shot": Preset(
        "two opposite centres and labels of 0, as in Lemma 5",
        _zero_shot,
        settings={"prior.delta_mu": 1 / 256, "prior.delta_w": 1 / 256, "task.target": 0},
    ),
    "early-ascent": Preset(
        "the inputs retrieve the wrong component, so the learning risk first rises",
        _early_ascent,
        ("dim",),
        {
            "prior.sigma_mu": 0.05,
            "prior.sigma_w": 0.05,
            "prior.sigma_y": 2.0,
            "task.target": 0,
            "k": np.array([0, *2 ** np.arange(18)]),
        },
    ),
    "random": Preset(
        "centres uniform on the unit sphere; a 2 : 1 task",
        _random,
        ("dim", "components", "seed"),
    ),
    "gaussian": Preset(
        "Garg et al.: standard normal x and w, and no noise",
        lambda dim: _at_the_origin(np.zeros((1, dim))),
        ("dim",),
        {**_GARG, "prior.sigma_w": 1.0},
    ),
    "sparse": Preset(
        "Garg et al.: w is standard normal on a few coordinates, chosen uniformly",
        _sparse,
        ("dim", "sparsity"),
        {**_GARG, "prompts": 10**5},
    ),
    "gaussian-tasks": Preset(
        "Raventos et al.: a pool of standard normal tasks, and label noise of 0.5",
        _gaussian_tasks,
        ("dim", "components", "seed"),
        {
            "prior.dim": 8,
            "prior.sigma_mu": 0.0,
            "prior.sigma_w": 0.0,
            "prior.sigma_y": 0.5,
            "prior.ridge_sigma_w": 1.0,
            "task.prior": "own",
            "k": np.arange(16),
        },
    ),
}
