"""Thin LightningModules that train any network, and log how far it is from Bayes."""

import math
from abc import ABC, abstractmethod
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.nn import functional

from engine.io.schema import checked
from lightning_models.muon import Muon
from lightning_models.networks import interleave
from lightning_models.settings import read_optimizer, read_schedule

Batch = dict[str, Tensor]


def predict_labels(network: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    """A regression network's prediction for each x."""
    tokens = interleave(x, y)
    return network(tokens).reshape(tokens.shape[:2])[:, ::2].float()


def token_losses(network: nn.Module, tokens: Tensor) -> Tensor:
    """Each document's nats a token. The first token, which nothing precedes, is left out."""
    logits = network(tokens[:, :-1]).float().flatten(0, 1)
    losses = functional.cross_entropy(logits, tokens[:, 1:].flatten(), reduction="none")
    return losses.view(len(tokens), -1).mean(dim=1)


class _Module(LightningModule, ABC):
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
        """AdamW or Muon. The schedule is constant, linear or cosine, over `steps` or max_steps."""
        super().__init__()
        checked("schedule", read_schedule, schedule)
        checked("optimizer", read_optimizer, optimizer)
        self.save_hyperparameters(ignore="network", logger=False)
        self.network = network
        self._sums: list[Tensor] = []

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor:
        """The mean loss of a batch."""

    def training_step(self, batch: Batch) -> Tensor:
        loss = self.loss(batch)
        if self.logger:
            self.log("train_loss", loss)
        return loss

    def validation_step(self, batch: Batch) -> None:
        floors = batch["bayes_loss"]
        self._sums.append(
            torch.stack([self.loss(batch), floors.mean(), floors.new_ones(())]) * len(floors)
        )

    def on_validation_epoch_end(self) -> None:
        # Lightning's own weighted mean rounds the count when the ranks' shares differ.
        sums, self._sums = torch.stack(self._sums).sum(dim=0), []
        sums = self.trainer.strategy.reduce(sums, reduce_op="sum")
        loss, floor = sums[:2] / sums[2]
        self.log_dict(
            {"val_loss": loss, "val_bayes_loss": floor, "val_gap": loss - floor}, sync_dist=True
        )

    def configure_optimizers(self) -> Any:
        settings = self.hparams
        steps, warmup = settings["steps"] or self.trainer.max_steps, settings["warmup_steps"]

        def factor(step: int) -> float:
            if step < warmup:
                return float((step + 1) / warmup)
            if settings["schedule"] == "constant" or steps <= warmup:
                return 1.0
            left = max(0.0, (steps - step) / (steps - warmup))
            return left if settings["schedule"] == "linear" else math.sin(math.pi * left / 2) ** 2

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
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class RegressionModule(_Module):
    """Trains a causal network from tokens (batch, length, d) to (batch, length) by squared error.

    Validation logs `val_loss`, `val_bayes_loss` and their difference, `val_gap`.
    """

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return predict_labels(self.network, x, y)

    def loss(self, batch: Batch) -> Tensor:
        return functional.mse_loss(self(batch["x"], batch["y"]), batch["y"])


class GincModule(_Module):
    """Trains a causal network from token ids (batch, length) to logits by cross-entropy.

    Validation logs `val_loss`, `val_bayes_loss` and their difference, `val_gap`.
    """

    def forward(self, tokens: Tensor) -> Tensor:
        return self.network(tokens)

    def loss(self, batch: Batch) -> Tensor:
        return token_losses(self.network, batch["tokens"]).mean()
