"""Thin LightningModules that train any network, and log how far it is from Bayes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.nn import functional

from engine.core.config.schema import checked
from engine.core.errors import InputError, warn
from engine.core.io.arrays import to_numpy
from engine.problems.inputs import Tokens, Vectors
from lightning_models.devices.choice import BF16_RNN
from lightning_models.devices.generators import restored_generators
from lightning_models.networks.layouts import layout_of
from lightning_models.networks.lstm import LSTM
from lightning_models.networks.outputs import NOISELESS_SPREAD, output_of
from lightning_models.networks.parts import evaluation_mode
from lightning_models.networks.token_network import as_logits, token_network
from lightning_models.networks.transformer import Transformer
from lightning_models.training.muon import Muon
from lightning_models.training.schedules import planned_steps, rate_factor
from lightning_models.training.settings import (
    Amount,
    Optimizer,
    Schedule,
    Steps,
)

Batch = dict[str, Tensor]

# How much of the first batch the causality check looks at.
_ROWS_CHECKED = 16
_LOGITS_CHECKED = 64


def _without_ones(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def label_numbers(network: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    """A regression network's numbers (batch, K, outputs) for each x."""
    layout, kind = layout_of(network), output_of(network)
    tokens = layout.tokens_of(x, y)
    output, (batch, length) = network(tokens), tokens.shape[:2]
    if not isinstance(output, Tensor):
        raise InputError(
            f"network: returned a {type(output).__name__}; expected a tensor. Have it return only "
            "its predictions"
        )
    if kind.losses:
        if output.shape[:-1] != (batch, length) or not kind.fits(network, output.shape[-1]):
            raise InputError(
                f"network: returned shape {tuple(output.shape)}; expected ({batch}, {length}, "
                "outputs), where outputs is 2 for a gaussian, 3 for each component of a mixture, "
                "and for a histogram 1 less than the length of the network's borders"
            )
        return output[:, :: layout.stride].float()
    allowed = _without_ones((batch, length)), _without_ones((batch * length,))
    if _without_ones(output.shape) not in allowed:
        raise InputError(
            f"network: returned shape {tuple(output.shape)}; expected one number for each token, "
            f"as ({batch}, {length}) or ({batch}, {length}, 1). End it with nn.Linear(width, 1), "
            "applied at every position"
        )
    return output.reshape(batch, length, 1)[:, :: layout.stride].float()


def token_logits(network: nn.Module, tokens: Tensor) -> Tensor:
    """A token network's logits (batch, length, vocabulary)."""
    logits = as_logits(network(tokens))
    if logits.shape[:-1] != tokens.shape:
        batch, length = tokens.shape
        raise InputError(
            f"network: returned shape {tuple(logits.shape)}; expected ({batch}, {length}, "
            "vocabulary). End it with nn.Linear(width, vocabulary), applied at every position"
        )
    return logits


def token_losses(network: nn.Module, tokens: Tensor) -> Tensor:
    """Each document's nats per token. The first token, which nothing precedes, is left out."""
    try:
        logits = token_logits(network, tokens[:, :-1]).float().flatten(0, 1)
        losses = functional.cross_entropy(logits, tokens[:, 1:].flatten(), reduction="none")
    except IndexError as error:
        problem = f"is the network's vocabulary too small for token {tokens.max()}? ({error})"
        raise InputError(f"vocabulary: {problem}") from error
    return losses.view(len(tokens), -1).mean(dim=1)


def _with_gradient_of(noiseless: Tensor, sampled: Tensor) -> Tensor:
    """The sampled loss's value, so that the metrics mean the same under either target."""
    return sampled.detach() + (noiseless - noiseless.detach())


class _Module(LightningModule, ABC):
    input_kind: str  # The key of a problem's `inputs`.
    diverges_at: float  # A loss of this many times the first step's stops a run.

    def __init__(
        self,
        network: nn.Module,
        learning_rate: float = 1e-3,
        weight_decay: float = 0.0,
        warmup_steps: int = 0,
        schedule: str = "constant",
        steps: int | None = None,
        optimizer: str = "adamw",
    ) -> None:
        super().__init__()
        self.save_hyperparameters(ignore="network", logger=False)
        # Store plain Python types, since a checkpoint with NumPy scalars cannot be loaded safely.
        warmup = checked("warmup_steps", Amount, warmup_steps)
        self.hparams.update(
            learning_rate=checked("learning_rate", Amount, learning_rate),
            weight_decay=checked("weight_decay", Amount, weight_decay),
            warmup_steps=int(warmup) if warmup.is_integer() else warmup,
            schedule=checked("schedule", Schedule, schedule),
            steps=checked("steps", Steps, steps) if steps else None,
            optimizer=checked("optimizer", Optimizer, optimizer),
        )
        self.network = token_network(network) if self.input_kind == "vocabulary" else network
        self._sums: list[Tensor] = []
        self._is_checked = type(network) in (Transformer, LSTM)  # Ours are tested for causality.
        self._step_of_last_batch = -1
        self._random_state: dict[str, Tensor] = {}

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor:
        """The mean loss of a batch."""

    def _greatest_loss(self, first_loss: float) -> float:
        is_a_density = output_of(self.network).losses  # Its log may start near 0, or below.
        return self.diverges_at * (max(first_loss, 1) if is_a_density else first_loss)

    @abstractmethod
    def _first_leak(self, batch: Batch) -> int | None:
        """A position whose output depends on what it should predict, if there is one."""

    def on_fit_start(self) -> None:
        """Refuse the wrong kind of input, or bf16 for an RNN on CUDA, and enter training mode."""
        problem = getattr(getattr(self.trainer, "datamodule", None), "problem", None)
        if self.input_kind not in getattr(problem, "inputs", [self.input_kind]):
            raise InputError("use RegressionModule for vectors, and TokenModule for tokens")
        is_recurrent = any(isinstance(layer, nn.RNNBase) for layer in self.modules())
        on_cuda = self.trainer.strategy.root_device.type == "cuda"
        if is_recurrent and on_cuda and self.trainer.precision == "bf16-mixed":
            raise InputError(f"precision: {BF16_RNN}")
        if not self.network.training:  # Lightning would keep `load_run`'s evaluation mode.
            self.network.train()

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        """Check causality on the first batch, and restore the random state after a resume."""
        self._check_causal(batch)
        self._step_of_last_batch = self.global_step
        if state := self._random_state:
            self._random_state = {}
            torch.set_rng_state(state["cpu"].cpu())
            if "cuda" in state and self.device.type == "cuda":
                torch.cuda.set_rng_state(state["cuda"].cpu(), self.device)

    def on_validation_batch_start(
        self, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        """Check causality, if validation comes before any training."""
        self._check_causal(batch)

    def _check_causal(self, batch: Any) -> None:
        if self._is_checked or not isinstance(batch, Mapping):
            return
        self._is_checked = True
        with (
            evaluation_mode(self),
            torch.no_grad(),
            restored_generators([self.device]),
            self.trainer.precision_plugin.forward_context(),
        ):
            position = self._first_leak(dict(batch))
        if position is not None:
            warn(
                "the network is not causal, so its losses are too low to compare with Bayes: "
                f"its prediction at position {position} changes with the answer or what follows it"
            )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Save the random state, and whether the checkpoint falls inside an optimiser step."""
        checkpoint["is_mid_step"] = self._step_of_last_batch == self.global_step
        if self.trainer.world_size == 1:  # A resume then repeats the same dropout draws.
            checkpoint["random_state"] = {"cpu": torch.get_rng_state()}
            if self.device.type == "cuda":
                checkpoint["random_state"]["cuda"] = torch.cuda.get_rng_state(self.device)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Restore the settings and the random state of a fit that is being resumed."""
        if self._trainer is None or self.trainer.state.fn != "fit":
            return
        self._keep_settings_of(checkpoint.get("hyper_parameters", {}))
        if self.trainer.world_size == 1:
            self._random_state = checkpoint.get("random_state", {})
        if checkpoint.get("is_mid_step"):
            warn(
                "this checkpoint was saved between the accumulated batches of a step, whose "
                "gradients are lost, so the weights will differ from an uninterrupted run's. "
                "Make val_check_interval a multiple of accumulate_grad_batches"
            )

    def _keep_settings_of(self, saved: Mapping[str, Any]) -> None:
        """A resume restores the optimiser, along with the settings that it holds."""
        if saved.get("optimizer", self.hparams["optimizer"]) != self.hparams["optimizer"]:
            raise InputError(
                f"optimizer: this checkpoint can resume only with {saved['optimizer']}"
            )
        for name in ("learning_rate", "weight_decay"):
            if saved.get(name, self.hparams[name]) != self.hparams[name]:
                warn(
                    f"{name}: a resume keeps the checkpoint's {saved[name]:g}. To change it, load "
                    "the weights into the network and start a new fit"
                )
                self.hparams[name] = saved[name]

    def training_step(self, batch: Batch) -> Tensor:
        """Return a batch's loss, and log it as `train_loss`."""
        loss = self.loss(batch)
        if self.logger:
            self.log("train_loss", loss)
        return loss

    def validation_step(self, batch: Batch) -> None:
        """Accumulate the network's loss and the Bayes loss on a batch."""
        bayes_losses = batch["bayes_loss"]
        self._sums.append(
            torch.stack([self.loss(batch), bayes_losses.mean(), bayes_losses.new_ones(())])
            * len(bayes_losses)
        )

    def on_validation_epoch_end(self) -> None:
        """Log `val_loss`, `val_bayes_loss` and `val_gap`, averaged over all ranks."""
        # Lightning's own weighted mean rounds the count when the ranks' shares differ.
        sums = torch.stack(self._sums).sum(dim=0)
        self._sums = []
        sums = self.trainer.strategy.reduce(sums, reduce_op="sum")
        loss, bayes_loss = sums[:2] / sums[2]
        self.log_dict(
            {"val_loss": loss, "val_bayes_loss": bayes_loss, "val_gap": loss - bayes_loss},
            sync_dist=True,
        )

    def configure_optimizers(self) -> Any:
        """Return the optimiser, and a learning-rate scheduler that advances every step."""
        settings = self.hparams
        schedule = settings["schedule"]
        warmup = settings["warmup_steps"]
        steps = 0 if schedule == "constant" else settings["steps"] or planned_steps(self.trainer)
        # Lightning refuses to clip for a fused optimiser under mixed precision.
        fused = self.trainer.precision == "32-true" or None
        options = {
            "lr": settings["learning_rate"],
            "weight_decay": settings["weight_decay"],
            "fused": fused,
        }
        is_muon = settings["optimizer"] == "muon"
        optimizer = (
            Muon(self.network, **options)
            if is_muon
            else torch.optim.AdamW(self.parameters(), **options)
        )
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: rate_factor(step, schedule, warmup, steps)
        )
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class RegressionModule(_Module):
    """A LightningModule that trains a regression network, by squared error or by log loss.

    Validation logs `val_loss`, `val_bayes_loss` and their difference, `val_gap`.

    Parameters
    ----------
    network : torch.nn.Module
        A causal network from tokens (batch, 2K - 1, d) to one number per position. The tokens
        alternate between x and [y, 0, ..., 0], and predictions are read at each x. With the
        attribute `token_layout = "paired"`, it gets K tokens of size 2d + 1 instead. With the
        attribute `output_kind`, it predicts a distribution: see docs/distributions.md.
    learning_rate : float, default 1e-3
        The learning rate at the end of the warm-up.
    weight_decay : float, default 0
        The decoupled weight decay.
    warmup_steps : int, default 0
        The number of optimiser steps of linear warm-up.
    schedule : {"constant", "linear", "cosine"}, default "constant"
        Whether the rate stays constant after the warm-up, or how it falls to 0.
    steps : int, optional
        The optimiser step at which the schedule ends. The default is the Trainer's last step.
    optimizer : {"adamw", "muon"}, default "adamw"
        The optimiser. "muon" uses Muon for the hidden matrices, and AdamW for the other weights.
    """

    input_kind = "dim"
    diverges_at = 100  # A label's loss varies far more between batches than a token's does.

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """Predict each label from its input and the pairs before it.

        Parameters
        ----------
        x : Tensor, shape (batch, K, d)
            The inputs.
        y : Tensor, shape (batch, K)
            The labels. The last one is not used.

        Returns
        -------
        Tensor, shape (batch, K)
            The predictions. For a distribution, a last axis holds the network's numbers.
        """
        return label_numbers(self.network, x, y).squeeze(-1)

    def loss(self, batch: Batch) -> Tensor:
        """Return the mean squared error, or the log loss, on a batch that holds `x` and `y`."""
        predicted = self(batch["x"], batch["y"])
        if losses := output_of(self.network).losses:
            if "target" in batch:
                raise InputError(f"target: {NOISELESS_SPREAD}")
            return losses(self.network, predicted, batch["y"]).mean()
        loss = functional.mse_loss(predicted, batch["y"])
        if "target" not in batch:
            return loss
        return _with_gradient_of(functional.mse_loss(predicted, batch["target"]), loss)

    def _first_leak(self, batch: Batch) -> int | None:
        if not batch.keys() >= {"x", "y"}:
            return None
        x, y = batch["x"][:_ROWS_CHECKED], batch["y"][:_ROWS_CHECKED]

        def predict(inputs: np.ndarray, labels: np.ndarray) -> Any:
            numbers = label_numbers(self.network, x.new_tensor(inputs), y.new_tensor(labels))
            return output_of(self.network).prediction(self.network, numbers.cpu().double())

        return Vectors(x.shape[2]).first_leak(
            "model", predict, {"x": to_numpy(x), "y": to_numpy(y)}
        )


class TokenModule(_Module):
    """A LightningModule that trains a token network by next-token cross-entropy.

    Validation logs `val_loss`, `val_bayes_loss` and their difference, `val_gap`, in nats per token.

    Parameters
    ----------
    network : torch.nn.Module
        A causal network from token ids (batch, length) to logits (batch, length, vocabulary). A
        Hugging Face model is given the ids plus 1, as in `token_predictor`.
    learning_rate : float, default 1e-3
        The learning rate at the end of the warm-up.
    weight_decay : float, default 0
        The decoupled weight decay.
    warmup_steps : int, default 0
        The number of optimiser steps of linear warm-up.
    schedule : {"constant", "linear", "cosine"}, default "constant"
        Whether the rate stays constant after the warm-up, or how it falls to 0.
    steps : int, optional
        The optimiser step at which the schedule ends. The default is the Trainer's last step.
    optimizer : {"adamw", "muon"}, default "adamw"
        The optimiser. "muon" uses Muon for the hidden matrices, and AdamW for the other weights.
    """

    input_kind = "vocabulary"
    diverges_at = 5

    def forward(self, tokens: Tensor) -> Tensor:
        """Map token ids (batch, length) to next-token logits (batch, length, vocabulary)."""
        return token_logits(self.network, tokens)

    def loss(self, batch: Batch) -> Tensor:
        """Return the mean nats per token on a batch's `tokens`, excluding each first token."""
        if "target" not in batch:
            return token_losses(self.network, batch["tokens"]).mean()
        logs = self(batch["tokens"][:, :-1]).float().log_softmax(-1)
        if logs.shape != batch["target"].shape:
            raise InputError(
                f"network: gives {logs.shape[-1]} logits for each token; give it the problem's "
                f"vocabulary of {batch['target'].shape[-1]}"
            )
        sampled = -logs.gather(-1, batch["tokens"][:, 1:, None]).mean()
        return _with_gradient_of(-(batch["target"] * logs).sum(-1).mean(), sampled)

    def _first_leak(self, batch: Batch) -> int | None:
        if "tokens" not in batch:
            return None
        tokens = batch["tokens"][:_ROWS_CHECKED, :-1]

        def predict(ids: np.ndarray) -> Any:
            return to_numpy(self(tokens.new_tensor(ids))[..., :_LOGITS_CHECKED].softmax(-1))

        return Tokens(_LOGITS_CHECKED).first_leak("model", predict, {"tokens": to_numpy(tokens)})


GincModule = TokenModule  # Its name in the first two releases.
