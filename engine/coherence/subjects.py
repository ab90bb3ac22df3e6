"""A predictor as the tests of coherence ask it: for its last prediction, or to go on by itself."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.core.errors import InputError
from engine.distributions.base import Scorable
from engine.problems.batches import in_parts
from engine.problems.inputs import Inputs, Tokens, Vectors
from engine.problems.protocol import Arrays


@dataclass(frozen=True)
class Subject:
    name: str
    predictor: Any
    inputs: Inputs

    def everywhere(self, prompts: Arrays) -> np.ndarray:
        parts = in_parts(self.inputs, prompts)
        found = np.concatenate([self.inputs.predict(self.name, self.predictor, p) for p in parts])
        return self._possible(found)

    def last(self, prompts: Arrays) -> np.ndarray:
        """Probabilities (rows, symbols), or means (rows, 1). An impossible prompt gives zeros."""
        if isinstance(self.inputs, Tokens) and hasattr(self.predictor, "rolls_out"):
            found = self.predictor.last(prompts["tokens"])
            return self.inputs.checked(self.name, found, (len(found), self.inputs.size))
        parts = in_parts(self.inputs, prompts)
        ends = [self.inputs.predict(self.name, self.predictor, part)[:, -1] for part in parts]
        return np.concatenate([each.reshape(len(each), -1) for each in ends])

    def last_of_possible(self, prompts: Arrays) -> np.ndarray:
        return self._possible(self.last(prompts))

    def _possible(self, found: np.ndarray) -> np.ndarray:
        if isinstance(self.inputs, Tokens) and not found.any(axis=-1).all():
            raise InputError(f"predictor {self.name!r}: rules out a prompt, so it predicts nothing")
        return found

    def distribution(self, x: np.ndarray, y: np.ndarray) -> Scorable | None:
        assert isinstance(self.inputs, Vectors)
        predictor = getattr(self.predictor, "distribution", self.predictor)
        found = self.inputs.call(self.name, predictor, x, y)
        return found if isinstance(found, Scorable) else None

    def draw_last_label(self, prompts: Arrays, rng: np.random.Generator) -> np.ndarray:
        drawn = []
        for part in in_parts(self.inputs, prompts):
            found = self.distribution(part["x"], part["y"])
            if found is None or not np.isfinite(found.mean).all():
                raise InputError(f"predictor {self.name!r}: must always give a finite distribution")
            drawn.append(found._draw(1, rng)[0, :, -1])
        return np.concatenate(drawn)

    def roll_out_tokens(self, prompt: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        """A continuation of one prompt for each row of uniforms (rollouts, length)."""
        if getattr(self.predictor, "rolls_out", False):
            found = self.predictor.roll_out(prompt, uniforms)
            if found is not None:
                return np.asarray(found)
        tokens = np.tile(prompt, (len(uniforms), 1))
        for column in uniforms.T:
            tokens = np.column_stack(
                [tokens, pick(self.last_of_possible({"tokens": tokens}), column)]
            )
        return tokens[:, len(prompt) :]

    def roll_out_labels(
        self, x: np.ndarray, y: np.ndarray, rollouts: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Labels (rollouts, all inputs) that begin with y, and go on for the later inputs in x."""
        inputs, labels = np.tile(x, (rollouts, 1, 1)), np.zeros((rollouts, len(x)))
        labels[:, : len(y)] = y
        for t in range(len(y), len(x)):
            so_far = {"x": inputs[:, : t + 1], "y": labels[:, : t + 1]}
            labels[:, t] = self.draw_last_label(so_far, rng)
        return labels


def pick(probabilities: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """One symbol from each row."""
    sums = probabilities.cumsum(axis=1)
    return np.asarray((sums <= uniforms[:, None] * sums[:, -1:]).sum(axis=1))
