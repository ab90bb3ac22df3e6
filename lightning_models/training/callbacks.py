"""The callbacks that make a run repeatable, and that write its directory."""

import math
from collections.abc import Callable
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from engine.core.errors import DivergedError
from engine.core.seeds import DROPOUT, generator
from lightning_models.devices.choice import device_name
from lightning_models.devices.generators import seed_generators
from lightning_models.runs.checkpoints import save_tensors
from lightning_models.runs.directory import FINGERPRINT, ROWS, RunDirectory, Stage
from lightning_models.runs.metrics import METRICS, MetricsLog, Rows
from lightning_models.training.config import TrainConfig

_STEPS_BETWEEN_CHECKS = 10  # A check waits for the device, and for the other ranks.


class StoppedError(Exception):
    """Raised on every rank at once, after an interruption's checkpoint is saved."""


class ExactResume(Callback):
    """Makes a resumed run take the steps that an uninterrupted one would."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self._step = self._part = -1

    def on_load_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: Any
    ) -> None:
        checkpoint.get("random_state", {}).clear()  # Each batch seeds its own dropout.
        # Lightning counts batches, and a resume may accumulate another number of them per step.
        progress = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
        batches = checkpoint["global_step"] * trainer.accumulate_grad_batches
        for counters in (progress["total"], progress["current"]):
            counters.update(dict.fromkeys(counters, batches))

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        self._part = self._part + 1 if trainer.global_step == self._step else 0
        self._step = trainer.global_step
        key = self.seed, DROPOUT, self._step, self._part, trainer.global_rank
        seed_generators(int(generator(key).integers(2**63)), [module.device])


class RunRecorder(Callback):
    """Writes metrics, snapshots and checkpoints, and never a checkpoint of a diverged run."""

    def __init__(
        self,
        directory: RunDirectory,
        config: TrainConfig,
        last_step: int,
        snapshots: set[int],
        is_interrupted: Callable[[], bool],
        advance: Callable[[float], None],
    ) -> None:
        self.directory = directory
        self.run = config.run
        self.fingerprint = config.fingerprint()
        self.last_step = last_step
        self.snapshots = snapshots
        self.is_interrupted = is_interrupted
        self.advance = advance
        self.totals = {"first_loss": math.nan, "loss": 0.0, "batches": 0.0}  # Since the last row.
        self._earlier_rows: Rows = []
        self._log: MetricsLog | None = None  # Only the first rank has one.
        self._unchecked: list[torch.Tensor] = []
        self._step = self._saved_step = 0
        self._must_stop = False

    @property
    def state_key(self) -> str:
        return "Keeper"  # Part of the checkpoints' format.

    def state_dict(self) -> dict[str, Any]:
        return dict(self.totals)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.totals = dict(state_dict)

    def on_load_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: Any
    ) -> None:
        self._earlier_rows = self.directory.rows_at(checkpoint)

    def on_save_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: Any
    ) -> None:
        checkpoint[FINGERPRINT] = self.fingerprint
        checkpoint[ROWS] = self._log.rows if self._log else []

    def close(self) -> None:
        if self._log:
            self._log.close()

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._step = self._saved_step = trainer.global_step
        self._greatest_loss = module._greatest_loss
        if trainer.is_global_zero:
            precision = "bf16" if trainer.precision == "bf16-mixed" else "float32"
            device, threads = device_name(module.device), torch.get_num_threads()
            stage = Stage(self._step, device, precision, trainer.world_size, threads)
            self.directory.add_stage(stage)
            events = self.directory.folder / "tensorboard" if self.run.tensorboard else None
            self._log = MetricsLog(self.directory.metrics, self._earlier_rows, self._step, events)

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any
    ) -> None:
        self._unchecked.append(outputs["loss"] * trainer.accumulate_grad_batches)
        if trainer.global_step == self._step:
            return
        step = self._step = trainer.global_step
        self.advance(1)
        trainer.should_stop = step >= self.last_step  # Stopping also makes Lightning validate.
        validates = (
            trainer.should_stop
            or step * trainer.accumulate_grad_batches % (trainer.val_check_batch or 1) == 0
        )
        if step == 1 or validates or step in self.snapshots or step % _STEPS_BETWEEN_CHECKS == 0:
            self._check(trainer)
        if step in self.snapshots and trainer.is_global_zero:
            snapshot = {"state_dict": module.state_dict(), "global_step": step}
            save_tensors({**snapshot, FINGERPRINT: self.fingerprint}, self.directory.snapshot(step))
        if self._must_stop and not validates:
            self._save(trainer, module)

    def _check(self, trainer: Trainer) -> None:
        """Agree across the ranks on the recent loss, and on whether to stop."""
        losses = torch.stack(self._unchecked).float()
        self._unchecked = []
        shared = torch.stack([losses.mean(), losses.new_tensor(float(self.is_interrupted()))])
        loss, interrupted = trainer.strategy.reduce(shared, reduce_op="mean").tolist()
        self._must_stop = interrupted > 0
        if self._step == 1:
            self.totals["first_loss"] = loss
        self._require_not_diverged("training loss", loss)
        self.totals["loss"] += loss * len(losses)
        self.totals["batches"] += len(losses)

    def _require_not_diverged(self, what: str, value: float) -> None:
        if not value <= self._greatest_loss(self.totals["first_loss"]):
            kept = (
                f"The checkpoint of step {self._saved_step} is kept"
                if self._saved_step
                else "No checkpoint was saved"
            )
            raise DivergedError(
                f"training diverged by step {self._step}: the {what} is {value:.3g}. {kept}. "
                "Try a lower learning_rate, in a new directory"
            )

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self._step == self._saved_step:  # A resume may repeat its checkpoint's validation.
            return
        metrics = [trainer.callback_metrics[name].item() for name in METRICS[3:]]
        self._require_not_diverged("validation loss", metrics[0])
        if self._log:
            rate = trainer.optimizers[0].param_groups[0]["lr"]
            self._log.add(self._step, rate, self.totals["loss"] / self.totals["batches"], *metrics)
        self.totals.update(loss=0.0, batches=0.0)
        self._save(trainer, module)

    def _save(self, trainer: Trainer, module: LightningModule) -> None:
        if not all(weight.isfinite().all() for weight in module.parameters()):
            self._require_not_diverged("largest weight", math.inf)
        trainer.save_checkpoint(self.directory.last, weights_only=False)
        self._saved_step = self._step
        if self._must_stop:
            raise StoppedError
