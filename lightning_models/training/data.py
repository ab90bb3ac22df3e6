"""DataModules that stream from the samplers.

A step's batch depends on the seed and the step alone. Ranks and accumulation take slices of it, so
neither they nor a resume change what a run sees.
"""

import itertools
import zlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from pytorch_lightning import LightningDataModule

from engine.core.config.documents import Document
from engine.core.config.schema import check_arguments, validate
from engine.core.config.value_types import Count, Integer, Seed
from engine.core.errors import InputError, warn
from engine.core.resources import ordered_map
from engine.core.seeds import TRAINING, generator
from engine.problems.batches import (
    check_draws,
    checked_batch,
    document_windows,
    validation_set,
)
from engine.problems.inputs import takes_vectors
from engine.problems.predictors import is_ours
from engine.problems.protocol import Arrays, Problem, can_draw_by_row, check_problem, takes_option
from lightning_models.networks.outputs import output_of
from lightning_models.training.modules import Batch
from lightning_models.training.settings import Draws, Target, TrainSettings

_CANNOT_NARROW = (
    "curriculum.first_dim: this problem cannot narrow its inputs, so give the whole dimension. "
    "Your own sampler must take `dims`, and set x's later coordinates to 0 before it labels them"
)
_NO_TARGET = (
    "training.target: this problem has no noiseless targets. Its training_batch must take "
    "`noiseless`, and return `target`"
)


class ProblemData(LightningDataModule):
    """A LightningDataModule that streams any problem's batches.

    A step's batch depends only on the seed and the step. The stream never ends, so give the Trainer
    `max_steps` and `val_check_interval`.

    Parameters
    ----------
    problem : Problem
        The source of the sequences.
    length : int, default 32
        The number of pairs or tokens per sequence, from 2 to 1,000,000.
    batch_size : int, default 64
        The number of sequences per optimiser step, over all devices and accumulated batches. It
        must divide evenly among them.
    validation_size : int, default 2048
        The number of fixed validation sequences.
    seed : int, default 0
        The seed of the data.
    fixed : bool, default False
        If true, cut the problem's `training_documents()` into windows of `length`, and reshuffle
        them every epoch, instead of drawing fresh sequences.
    context : int, optional
        The most tokens that the network takes, for the problem's `validation_set`. The default is
        the `context` of the module's network.
    curriculum : bool or mapping, optional
        True for Garg et al.'s curriculum, or the keys of a training config's `curriculum`.
    target : {"sampled", "noiseless"}, default "sampled"
        With "noiseless", batches also hold `target`, whose gradient our modules then follow.
    draws : {"by-batch", "by-row"}, default "by-batch"
        For regression: "by-row" draws only the rows that are asked for, from another stream.
    """

    is_endless = True

    @check_arguments
    def __init__(
        self,
        problem: Problem,
        length: Annotated[Integer, Field(ge=2, le=10**6)] = 32,
        batch_size: Count = 64,
        validation_size: Count = 2048,
        seed: Seed = 0,
        *,
        fixed: bool = False,
        context: int | None = None,
        curriculum: bool | Mapping[str, int] | None = None,
        target: Target = "sampled",
        draws: Draws = "by-batch",
    ) -> None:
        super().__init__()
        self.problem = check_problem(problem)
        self.length = length
        self.batch_size = batch_size
        self.validation_size = validation_size
        self.seed = seed
        self.fixed = fixed
        self.context = context
        self._shuffled = -1, np.empty(0, np.int64)  # An epoch, and its order of the windows.
        if not fixed and not is_ours(problem):
            check_draws(problem, seed, batch_size, length)
        self.curriculum = validate(TrainSettings, Document({"curriculum": curriculum})).curriculum
        if self.curriculum and not takes_vectors(problem):
            raise InputError("curriculum: is for problems of vectors, and this has tokens")
        self._options = {}
        if draws == "by-row" and can_draw_by_row(problem):
            self._options["by_row"] = True
        if target == "noiseless":
            if fixed or not takes_option(problem.training_batch, "noiseless"):
                raise InputError(_NO_TARGET)
            self._options["noiseless"] = True
        if self.curriculum or target == "noiseless":
            self._fresh_rows(0, slice(1))  # A problem that cannot follow them fails now.

    def _fresh_rows(self, step: int, rows: slice) -> Arrays:
        problem, length, narrowed = self.problem, self.length, {}
        if self.curriculum:
            dims, length = self.curriculum.at(step, problem.inputs["dim"], length)
            narrowed = {"dims": dims} if dims < problem.inputs["dim"] else {}
        if narrowed and not takes_option(problem.training_batch, "dims"):
            raise InputError(_CANNOT_NARROW)
        options = {"size": self.batch_size, "length": length, **narrowed, **self._options}
        drawn = problem.training_batch(seed=self.seed, step=step, rows=rows, **options)
        count = len(range(self.batch_size)[rows])
        wanted = "target" if "noiseless" in options else ""
        batch = checked_batch(problem, "training_batch", drawn, count, length, wanted)
        if wanted and wanted not in batch:
            raise InputError(_NO_TARGET)
        if narrowed and batch["x"][..., dims:].any():
            raise InputError(_CANNOT_NARROW)
        return batch

    def training_rows(self, step: int, rows: slice) -> Arrays:
        """Return some rows of one step's batch.

        Parameters
        ----------
        step : int
            The optimiser step, from 0.
        rows : slice
            Which of the `batch_size` sequences to return.

        Returns
        -------
        dict of ndarray
            `x` (rows, length, d) and `y` (rows, length), or `tokens` (rows, length).
        """
        if not self.fixed:
            return self._fresh_rows(step, rows)
        epoch, place = divmod(step, self.steps_in_an_epoch)
        if self._shuffled[0] != epoch:
            order = generator((self.seed, TRAINING, epoch)).permutation(len(self.windows))
            self._shuffled = epoch, order
        return {"tokens": self.windows[self._shuffled[1][place * self.batch_size :][rows]]}

    def validation_set(self) -> Arrays:
        """Return the fixed validation sequences as arrays, with each one's `bayes_loss`."""
        network = getattr(self.trainer and self.trainer.lightning_module, "network", None)
        context = self.context or getattr(network, "context", None)
        sizes = self.validation_size, self.length, context
        return validation_set(self.problem, self.seed, *sizes, bool(output_of(network).losses))

    @cached_property
    def windows(self) -> np.ndarray:
        """The problem's documents, cut into an array of shape (windows, length)."""
        windows = document_windows(self.problem, self.length)
        if len(windows) < self.batch_size:
            raise InputError(
                f"the documents hold fewer than {self.batch_size} windows of {self.length} tokens"
            )
        return windows

    @property
    def steps_in_an_epoch(self) -> int:
        """The number of whole batches that `windows` fills."""
        return len(self.windows) // self.batch_size

    def state_dict(self) -> dict[str, Any]:
        """Return a checksum of the fixed documents, so that a resume notices if they changed."""
        return {"windows": zlib.crc32(self.windows.data)} if self.fixed else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Warn if a checkpoint was trained on other documents."""
        if state_dict != self.state_dict():
            warn("this checkpoint was trained on other documents")

    @property
    def _layout(self) -> tuple[int, int, int]:
        """The rank, the number of ranks, and the batches that one step accumulates."""
        if (trainer := self.trainer) is None:
            return 0, 1, 1
        return trainer.global_rank, trainer.world_size, trainer.accumulate_grad_batches

    def _rows_at_once(self) -> int:
        _, ranks, parts = self._layout
        check_split(self.batch_size, self.validation_size, ranks, parts)
        return self.batch_size // (ranks * parts)

    def batches(self) -> Iterator[Batch]:
        """Yield this rank's batches endlessly from the Trainer's step, prefetched by a thread."""
        rank, ranks, parts = self._layout
        size = self._rows_at_once()
        first_step = self.trainer.global_step if self.trainer else 0
        pinned = self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"

        def make(index: int, stop: np.ndarray) -> Batch:
            step, part = divmod(index, parts)
            start = (part * ranks + rank) * size
            batch = _tensors(self.training_rows(step, slice(start, start + size)))
            return {k: v.pin_memory() for k, v in batch.items()} if pinned else batch

        with ordered_map(make, itertools.count(first_step * parts), 1) as made:
            yield from made

    def train_dataloader(self) -> "_Stream":
        """Return an endless iterable of this rank's training batches."""
        return _Stream(self)

    def val_dataloader(self) -> "_Fixed":
        """Return this rank's share of the validation set, in batches."""
        rank, ranks, _ = self._layout
        size = self._rows_at_once()
        whole = _tensors(self.validation_set())
        own = torch.arange(rank, self.validation_size, ranks).split(size)
        return _Fixed([{name: values[rows] for name, values in whole.items()} for rows in own])


class _Stream:
    """Not a DataLoader, so Lightning adds no sampler, and each pass starts at the current step."""

    def __init__(self, data: ProblemData) -> None:
        self.data = data

    def __iter__(self) -> Iterator[Batch]:
        return self.data.batches()


class _Fixed:
    """Wraps a list of batches, which Lightning would otherwise mistake for a list of loaders."""

    def __init__(self, batches: list[Batch]) -> None:
        self.batches = batches

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.batches)

    def __len__(self) -> int:
        return len(self.batches)


def check_split(batch_size: int, validation_size: int, ranks: int, parts: int) -> None:
    if batch_size % (ranks * parts):
        raise InputError(
            f"batch_size: {batch_size} does not split over {ranks} devices x {parts} parts"
        )
    if validation_size < ranks:
        raise InputError(f"validation_size: expected at least one for each of {ranks} devices")


def _tensors(arrays: Arrays) -> Batch:
    return {
        name: torch.tensor(array, dtype=torch.float32 if array.dtype.kind == "f" else torch.int64)
        for name, array in arrays.items()
    }
