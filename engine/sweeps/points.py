"""Every point of a grid: checked, named by a digest, and cut into units of work."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from engine import version
from engine.core.errors import InputError
from engine.core.resources import check_memory
from engine.regression.config.resolve import RiskConfig, resolve
from engine.regression.model import as_settings
from engine.regression.risk.monte_carlo import Simulation
from engine.regression.risk.precision import expected_prompts
from engine.regression.risk.run import check_fits
from engine.regression.risk.work import OPERATIONS_PER_SECOND
from engine.regression.theory.guarantees import operations_for_bounds
from engine.sweeps.grid import Grid

KEY_BYTES = 16
_OVERHEAD_PER_POINT = 6e-4 * OPERATIONS_PER_SECOND
_MIN_CHUNKS_PER_PART = 16
_MAX_PARTS = 4096


class Unit(NamedTuple):
    """A unit of work: a whole point, or a range of chunks from a large one."""

    key: bytes
    point: int
    chunks: range | None
    operations: float


@dataclass(frozen=True)
class Points:
    grid: Grid
    keys: np.ndarray  # (points, KEY_BYTES)
    chunks: np.ndarray  # 1 where a point cannot be split.
    operations: np.ndarray
    k: np.ndarray  # Every k that any point has.
    k_varies: bool
    components: int  # The most that any point has.
    first: RiskConfig

    def config(self, point: int) -> RiskConfig:
        return resolve(self.grid.layer(point))

    def units_of(self, point: int) -> list[Unit]:
        return self._units(point, self.keys[point].tobytes())

    def outdated(self, is_saved: Callable[[bytes], bool]) -> int:
        """Count the unfinished points that have saved work from an earlier kernel version."""
        count = 0
        for point in {unit.point for unit in self.missing(is_saved)}:
            config = self.config(point)
            earlier = set(version.EARLIER_KERNEL_VERSIONS) - {_version(config)}
            keys = (_digest(each, _identity(config)) for each in earlier)
            count += any(is_saved(unit.key) for key in keys for unit in self._units(point, key))
        return count

    def _units(self, point: int, key: bytes) -> list[Unit]:
        chunks = int(self.chunks[point])
        if chunks <= 2 * _MIN_CHUNKS_PER_PART:
            return [Unit(key, point, None, self.operations[point])]
        # Parts of 2^j aligned chunks merge to exactly the unsplit result: see `combine`.
        size = max(_MIN_CHUNKS_PER_PART, 1 << (chunks // _MAX_PARTS).bit_length())
        runs = (range(start, min(start + size, chunks)) for start in range(0, chunks, size))
        share = self.operations[point] / chunks
        return [Unit(_digest(key, run), point, run, share * len(run)) for run in runs]

    def missing(self, is_saved: Callable[[bytes], bool]) -> Iterator[Unit]:
        for point in range(len(self.keys)):
            yield from (unit for unit in self.units_of(point) if not is_saved(unit.key))

    @property
    def result_bytes(self) -> int:
        """About the size of the result, in memory and on disk."""
        by_k = 42 + self.first.diagnostics * (32 + 80 * self.components) + self.first.bounds * 56
        fixed = self.first.bounds * (40 + 8 * self.components)
        return len(self.keys) * (len(self.k) * by_k + fixed)


def check_points(grid: Grid, threads: int, advance: Callable[[float], None]) -> Points:
    """Resolve every point, and raise the first problem with the values that cause it."""
    keys = np.empty((len(grid), KEY_BYTES), np.uint8)
    chunks, operations = np.empty(len(grid), np.int64), np.empty(len(grid))
    ks: dict[bytes, np.ndarray] = {}
    components = 0
    for point in range(len(grid)):
        layer = grid.layer(point)
        try:
            config = resolve(layer)
            simulation = Simulation(config)
            check_fits(simulation, threads)
        except InputError as error:
            values = ", ".join(f"{key} = {value}" for key, value in grid.point(point).items())
            raise InputError(f"{error} (at the sweep's point {values})") from None
        keys[point] = np.frombuffer(_digest(_version(config), _identity(config)), np.uint8)
        chunks[point] = 1 if config.precision else simulation.chunks
        operations[point] = simulation.operations_per_prompt * expected_prompts(config)
        operations[point] += _OVERHEAD_PER_POINT + config.bounds * operations_for_bounds(config)
        ks[config.k.tobytes()], components = config.k, max(components, config.prior.components)
        # Checking at the first point too refuses a huge sweep early.
        if point == 0 or point == len(grid) - 1:
            k = np.unique(np.concatenate(list(ks.values())))
            first = resolve(grid.layer(0))
            points = Points(grid, keys, chunks, operations, k, len(ks) > 1, components, first)
            check_memory(2 * points.result_bytes, f"the result of {len(grid):,} points")
        advance(1)
    return points


def _version(config: RiskConfig) -> int:
    return version.PRECISION_VERSION if config.precision else version.KERNEL_VERSION


def _identity(config: RiskConfig) -> dict[str, Any]:
    """Return the resolved settings that determine a point's values, however they were written."""
    names = "k", "prompts", "precision", "seed", "diagnostics", "bounds"
    sizes = {name: getattr(config, name) for name in names}
    sizes |= {"tolerance": config.tolerance} if config.precision and config.tolerance else {}
    return {"prior": as_settings(config.prior), "task": as_settings(config.task), **sizes}


def _digest(*parts: object) -> bytes:
    hasher = hashlib.blake2b(digest_size=KEY_BYTES)

    def feed(value: object) -> None:
        if isinstance(value, dict):
            for name, inner in value.items():
                hasher.update(f"{name}:".encode())
                feed(inner)
        elif isinstance(value, np.ndarray):
            hasher.update(f"{value.shape}".encode() + value.tobytes())
        else:
            hasher.update(f"{value!r};".encode())

    for part in parts:
        feed(part)
    return hasher.digest()
