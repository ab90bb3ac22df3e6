"""Grids of any experiment whose points run whole, and each give a dataset."""

import hashlib
import json
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Protocol

import numpy as np
import xarray as xr
from pydantic.fields import FieldInfo

from engine import version
from engine.core.config.documents import Document, to_json
from engine.core.config.options import OpenSection, plain_value
from engine.core.config.schema import Section, checked
from engine.core.config.stack import Stack, flag_document
from engine.core.config.value_types import Array, IntegerSet, NameList, parts_of
from engine.core.errors import DivergedError, InputError, warn
from engine.core.gather import gather
from engine.core.io.files import locked
from engine.core.io.paths import make_folder
from engine.core.io.results import labelled, load_result, save_result
from engine.core.progress import LOG, progress_bar
from engine.sweeps import cluster
from engine.sweeps.axes import Axes, SweptKeys, check_size, read_axes
from engine.sweeps.differences import check_differences, unswept_differences

MAX_POINTS = 10**5
_POINTS_TIMED = 16
_MAX_LABEL = 80


class Work(Protocol):
    """One resolved point. It is pickled for Dask's workers."""

    @property
    def identity(self) -> Mapping[str, Any]:
        """All that its result depends on, as resolved values."""

    @property
    def run_identity(self) -> Mapping[str, Any] | None:
        """All that its run directory depends on, if it has one. Points may share one."""

    @property
    def left_out(self) -> Mapping[str, str]:
        """The given keys that its architecture does not take, each with its refusal."""

    @property
    def training_settings(self) -> Mapping[str, Any]:
        """Its architecture, and the settings that a fair comparison would keep equal."""

    def is_trained(self, folder: Any) -> bool:
        """Whether its run directory holds the finished run. Without a run, it is true."""

    def run(self, folder: Path, threads: int, progress: bool) -> xr.Dataset: ...

    def cost(self, folder: Path, threads: int) -> tuple[float, float]:
        """About the seconds that are left, and the bytes that it will write."""


class Experiment(NamedTuple):
    name: str
    keys: Mapping[str, FieldInfo]  # Those that may be swept, and their sections.
    resolve: Callable[[Stack], Work]
    given: Callable[[Stack], Mapping[str, Any]]  # What the user gave, as one config.
    flag_keys: Mapping[str, str]  # The config key that each flag replaces.


@dataclass(frozen=True)
class ExperimentGrid(Axes):
    experiment: Experiment
    base: Stack  # The file, and any changes to it.
    placing: Document  # Places a swept key at its line.
    flags: Document
    taken: frozenset[str] = frozenset()  # A swept key that ends in one keeps its whole name.

    @property
    def names(self) -> dict[str, str]:
        usual, taken = super().names, self.taken | {axis.group for axis in self.axes}
        return {k: k.replace(".", "_") if name in taken else name for k, name in usual.items()}

    def avoiding(self, taken: frozenset[str]) -> "ExperimentGrid":
        """The grid with coordinates that leave these names to the points' results."""
        for group in (axis.group for axis in self.axes if axis.group in taken):
            raise self.base.file.error(
                f"sweep.{group}", "is a name that the result needs; put its keys under a new name"
            )
        return replace(self, taken=taken)

    def work(self, index: int) -> Work:
        try:
            point = replace(self.placing, data=self.point(index))
            return self.experiment.resolve(self.base.then(point, self.flags))
        except InputError as error:
            raise InputError(f"{error} (at the sweep's point {self.label(index)})") from None

    def settings(self) -> dict[str, Any]:
        """The config that reruns the sweep, with no need of the files that it named."""
        given = self.experiment.given(self.base.then(self.flags))
        return {"run": self.experiment.name, **given, "sweep": self.section()}

    def label(self, index: int) -> str:
        return ", ".join(f"{self.names[key]}={value}" for key, value in self.point(index).items())


class Point(NamedTuple):
    position: int
    result: Path
    folder: Any  # Its run directory, or None.
    is_trained: bool
    training_settings: Mapping[str, Any]


def load_experiment_grid(
    experiment: Experiment, stack: Stack, flags: Mapping[str, Any]
) -> ExperimentGrid:
    for name, value in flags.items():
        if name not in experiment.flag_keys and value is not None:
            raise InputError(f"{name}: does not apply to a sweep of {experiment.name}")
    flagged = flag_document(experiment.flag_keys, **flags)
    scalars = {key: field for key, field in experiment.keys.items() if _is_scalar(field)}
    others = experiment.keys.keys() - scalars.keys()
    names = {
        name for key in experiment.keys for name in (key.replace(".", "_"), key.split(".")[-1])
    }
    open_sections = [key for key in others if _holds(experiment.keys[key], OpenSection)]
    read = partial(_read_value, scalars)
    keys = SweptKeys(scalars, others, read, names.__contains__, open_sections)
    axes, placing = read_axes(stack, keys, lambda key, _: flagged.flag_names.get(key))
    grid = ExperimentGrid(axes, experiment, stack.without(["sweep", "run"]), placing, flagged)
    check_size(stack.file, grid, MAX_POINTS)
    return grid


def _is_scalar(field: FieldInfo) -> bool:
    is_section = any(isinstance(p, type) and issubclass(p, Section) for p in parts_of(field))
    return not is_section and not _holds(field, Array | IntegerSet | NameList | OpenSection)


def _holds(field: FieldInfo, kinds: Any) -> bool:
    return any(isinstance(part, kinds) for part in parts_of(field))


def _read_value(fields: Mapping[str, FieldInfo], key: str, item: Any) -> Any:
    if key not in fields:  # An option of the user's class, which each point checks.
        return plain_value(item)
    field = fields[key]
    return checked(key, Annotated[field.annotation, None, *field.metadata], item)


def _digest(identity: Mapping[str, Any]) -> str:
    text = json.dumps(json.loads(to_json(identity)), sort_keys=True)
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def check_points(grid: ExperimentGrid, store: Path, progress: bool) -> list[Point]:
    """Resolve every point, and find its place. A run's name ends in a digest of its config."""
    folders = {path.name.rpartition("-")[2]: path for path in store.glob("*-*") if path.is_dir()}
    versions = {"iclbayes": version.__version__, "kernel": version.KERNEL_VERSION}
    versions["scoring"] = version.SCORING_VERSION
    points, left_out = [], []
    with progress_bar("checking", len(grid), progress) as advance:
        for index in range(len(grid)):
            work, folder = grid.work(index), None
            if work.run_identity is not None:
                label = re.sub(r"[^\w=.,+-]", "", grid.label(index))[:_MAX_LABEL] or "run"
                digest = _digest(work.run_identity)
                folder = folders.setdefault(digest, store / f"{label}-{digest}")
            name = _digest({**work.identity, "versions": versions})
            result = store / "results" / f"{name}.nc"
            is_trained = result.exists() and work.is_trained(folder)
            points.append(Point(index, result, folder, is_trained, work.training_settings))
            left_out.append(work.left_out)
            advance(1)
    check_differences(left_out, [point.training_settings for point in points], grid.names)
    return points


def missing_points(points: list[Point]) -> list[Point]:
    """Those without a sound result, or whose run is gone or unfinished. Equal points count once."""

    def is_saved(point: Point) -> bool:
        with suppress(InputError):
            has_diverged = load_result(point.result).attrs["kind"] == "diverged"
            return bool(point.is_trained or (has_diverged and point.folder.exists()))
        return False

    return [each for each in {p.result: p for p in points}.values() if not is_saved(each)]


def estimate_cost(grid: ExperimentGrid, missing: list[Point], threads: int) -> np.ndarray:
    """The seconds and the bytes of the missing points, from an even sample of them."""
    count = min(len(missing), _POINTS_TIMED)
    sample = [missing[index] for index in np.linspace(0, len(missing) - 1, count, dtype=int)]
    costs = [grid.work(point.position).cost(point.folder, threads) for point in sample]
    return np.asarray(np.mean(costs, axis=0) * len(missing) if costs else np.zeros(2))


def run_experiments(
    grid: ExperimentGrid,
    store: Path | None,
    workers: int | None,
    scheduler: Any,
    threads: int,
    progress: bool,
) -> xr.Dataset:
    """Run the points that `store` lacks, and gather them all."""
    with ExitStack() as stack:
        store = store or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        points = check_points(grid, store, progress)
        config = grid.settings()
        stack.enter_context(locked(make_folder(store), "another sweep is running on this output"))
        make_folder(store / "results")
        missing = missing_points(points)
        if len(missing) < len(points):
            LOG.info("%d of %d points are left to run.", len(missing), len(points))
        jobs = (partial(_run_point, grid.work(point.position), point) for point in missing)
        outputs: Iterator[Any] = (job(threads, progress) for job in jobs)
        if missing and (workers or scheduler is not None):
            client = stack.enter_context(cluster.connected(workers, scheduler, threads))
            outputs = stack.enter_context(closing(cluster.run_one_per_worker(client, jobs)))
        for done, (point, result) in enumerate(outputs, 1):
            save_result(result, point.result)
            LOG.info("%d of %d done: %s", done, len(missing), grid.label(point.position))
        return _gathered(grid, points, config)


def _run_point(work: Work, point: Point, threads: int, progress: bool) -> tuple[Point, xr.Dataset]:
    if point.folder is not None and not point.folder.parent.is_dir():
        raise InputError(
            f"{point.folder.parent}: a worker cannot see it; use a disk that all share"
        )
    try:
        return point, work.run(point.folder, threads, progress)
    except DivergedError as error:
        return point, labelled(xr.Dataset(attrs={"reason": str(error)}), "diverged", {}, {})


def _gathered(grid: ExperimentGrid, points: list[Point], config: Mapping[str, Any]) -> xr.Dataset:
    loaded = [load_result(point.result) for point in points]
    grid = replace(grid, taken=grid.taken | {str(n) for each in loaded for n in each.variables})
    coordinates, long_names = grid.coordinates()
    results: list[xr.Dataset | None] = []
    for point, result in zip(points, loaded, strict=True):
        if result.attrs["kind"] == "diverged":
            warn(f"at {grid.label(point.position)}, {result.attrs['reason']}")
        for group in (axis.group for axis in grid.axes if axis.group in result.variables):
            raise grid.base.file.error(
                f"sweep.{group}", "is a variable's name; the work is saved, so rename it"
            )
        # A swept `prompts` is its own record.
        result = result.drop_vars(coordinates, errors="ignore")
        results.append(None if result.attrs["kind"] == "diverged" else result)
    labels = xr.Dataset(
        coords={n: (*c, {"long_name": long_names[n]}) for n, c in coordinates.items()}
    )
    gathered = gather(results, dict(zip(grid.dims, grid.shape, strict=True)), labels, config)
    if points[0].folder is not None:
        columns = {
            "diverged": (
                [each is None for each in results],
                "the run diverged, and has no numbers",
            ),
            "run_directory": ([each.folder.name for each in points], "among the sweep's runs"),
        }
        for name, (values, text) in columns.items():
            gathered[name] = grid.dims, np.reshape(values, grid.shape), {"long_name": text}
    differences = unswept_differences([point.training_settings for point in points], grid.names)
    for key, each in differences.items():
        name = key.rpartition(".")[2]
        name = key.replace(".", "_") if name in gathered.variables else name
        gathered[name] = grid.dims, each.reshape(grid.shape), {"long_name": key}
    return gathered
