"""All the tests of coherence, for a model and for Bayes, on the same prompts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from engine.coherence import implied_prior, invariances, rollouts
from engine.coherence.subjects import Subject
from engine.core.errors import InputError
from engine.core.io.arrays import as_floats
from engine.core.moments import Moments
from engine.core.probabilities import sums_to_one
from engine.core.progress import LOG, Bar
from engine.core.resources import check_memory
from engine.core.seeds import TEST, generator
from engine.problems.batches import checked_batch, references
from engine.problems.inputs import Tokens, inputs_of, warn_of_a_leak
from engine.problems.protocol import Arrays
from engine.problems.recorded import name_of
from engine.scoring.calibration import one_dominates
from engine.scoring.flags import unreliable_mean

_DRAWS = 16  # For each prompt, in the martingale gap of labels.
_PROMPTS_AT_ONCE = 32
_ROUNDING = 1e-12
_ORDERS, _LABELS, _ROLLOUTS, _EXACT = range(4)  # Streams of random numbers.
LONG_NAMES = {
    "predictor": "predictor",
    "order_spread": "variance of the prediction over orders of the same examples",
    "martingale_gap": "squared difference between a prediction and the mean of its own next one",
    "implied_alpha": "the Dirichlet prior that best explains the predictions",
    "implied_decay": "the decay of counts that best explains the predictions",
    "implied_unexplained": "share of held-out predictions' variance that those miss",
    "implied_alpha_unreliable": "the predictions do not determine implied_alpha",
    "implied_decay_unreliable": "the predictions do not determine implied_decay",
    "symbol": "token",
    "elsewhere": "probability that a language model gave to none of the words",
    "implied_posterior": "the task, as estimated from a prompt and one rollout",
    "exact_posterior": "a draw of the task from the exact posterior",
    "energy_distance": "energy distance from implied_posterior, mean over the rollouts' prompts",
    "against": "the exact posterior, or other rollouts of Bayes",
    "prompt": "prompt",
    "parameter": "a token's probability, or a coordinate of w",
}


@dataclass(frozen=True)
class Sizes:
    length: int
    prompts: int
    orders: int
    seed: int
    rollouts: int | None
    rollout_length: int
    rollout_prompts: int


def check_exchangeable(problem: Any) -> None:
    if getattr(problem, "is_exchangeable", None) is not True:
        reason = getattr(problem, "why_not_exchangeable", "")
        reason = reason or "if yours is, give it the attribute is_exchangeable = True"
        raise InputError(
            f"problem: these tests hold only where the examples' order says nothing, and "
            f"{name_of(problem)} is not exchangeable: {reason}"
        )


class Experiment:
    def __init__(self, problem: Any, model: Any, sizes: Sizes) -> None:
        self.problem, self.sizes, self.inputs = problem, sizes, inputs_of(problem)
        self.has_tokens = isinstance(self.inputs, Tokens)
        bayes = next(iter(references(problem).values()))
        self.subjects = [Subject("model", model, self.inputs), Subject("bayes", bayes, self.inputs)]
        size = self.inputs.size
        each = (sizes.length + 2) * size * max(sizes.orders, size if self.has_tokens else _DRAWS)
        check_memory(8 * 4 * _PROMPTS_AT_ONCE * each, f"prompts of {size:,} symbols or dimensions")
        # Labels need a query, and then inputs for the martingale's draws.
        self.sequences = self._draw(
            0, sizes.prompts, sizes.length + (1 + _DRAWS) * (not self.has_tokens)
        )
        shown = sizes.length + (not self.has_tokens)
        self.prompts = {name: array[:, :shown].copy() for name, array in self.sequences.items()}
        trial = {name: array[:16] for name, array in self.prompts.items()}
        self.subjects[0].everywhere({name: array[:1] for name, array in trial.items()})
        warn_of_a_leak(self.inputs, "model", model, trial)
        self.cannot_draw = [self._why_it_cannot_draw(each, trial) for each in self.subjects]

    def _draw(self, step: int, count: int, length: int) -> Arrays:
        # It differs from any run's seed, so no network trained on these.
        seed = int(generator((self.sizes.seed, TEST)).integers(2**32))
        sizes: dict[str, Any] = {"size": count, "length": length, "rows": slice(count)}
        drawn = self.problem.training_batch(seed=seed, step=step, **sizes)
        return checked_batch(self.problem, "training_batch", drawn, count, length, "")

    def _why_it_cannot_draw(self, subject: Subject, trial: Arrays) -> str:
        if self.has_tokens:
            return ""
        if getattr(self.problem, "inputs_reveal_task", False):
            return "the inputs say something of the task, so even exact Bayes would fail"
        if subject.distribution(trial["x"], trial["y"]) is None:
            return f"{subject.name} gives points, and no distribution to draw labels from"
        return ""

    def _rng(self, *stream: int) -> np.random.Generator:
        return generator((self.sizes.seed, TEST, *stream))

    def announce(self) -> int:
        """Say how many passes the model will take, and return their number."""
        sizes, draws = self.sizes, not self.cannot_draw[0]
        more = self.inputs.size if self.has_tokens else 2 * _DRAWS * draws
        passes = sizes.prompts * (1 + sizes.orders + more)
        steps = sizes.rollout_prompts * sizes.rollout_length if sizes.rollouts and draws else 0
        rolled = f", and {steps:,} over {sizes.rollouts:,} rollouts at once" if steps else ""
        LOG.info("This takes %s passes of the model over one prompt%s.", f"{passes:,}", rolled)
        return passes + steps

    @property
    def work(self) -> int:
        """In predictions, for a progress bar."""
        sizes = self.sizes
        rolled = (sizes.rollouts or 0) * sizes.rollout_prompts * sizes.rollout_length
        return sizes.prompts * (sizes.orders + 1) * sizes.length + rolled

    def behaviour(self) -> list[Any]:
        """The model's answers to a sequence as long as a rollout, by which we know it again."""
        model, total = self.subjects[0], self.sizes.length + self.sizes.rollout_length
        drawn = self._draw(2, 4, total - self.has_tokens)
        found = [model.everywhere(drawn)]
        if not self.has_tokens and (spread := model.distribution(drawn["x"], drawn["y"])):
            found.append(spread._log_prob(drawn["y"]))
        return [f"{value:.5g}" for each in found for value in each.ravel()]

    def run(self, kept: rollouts.Memory, advance: Bar) -> xr.Dataset:
        parts = [self._tests(0, advance), self._tests(1, Bar())]
        names = [each.name for each in self.subjects]
        result = xr.concat(parts, "predictor", data_vars="all").assign_coords(predictor=names)
        reason = "; ".join(dict.fromkeys(filter(None, self.cannot_draw)))
        if reason:
            result["martingale_gap"].attrs["reason"] = reason
        if self.sizes.rollouts:
            result = result.merge(self._rollouts(kept, advance))
            for name in ("implied_posterior", "energy_distance") if reason else ():
                result[name].attrs["reason"] = reason
        if self.has_tokens and "implied_alpha" not in result:
            result.attrs["no_implied_prior"] = f"there are over {implied_prior.MAX_SYMBOLS} symbols"
        return result

    def _tests(self, index: int, advance: Bar) -> xr.Dataset:
        sizes, subject = self.sizes, self.subjects[index]
        values: dict[str, list[np.ndarray]] = {"order_spread": [], "martingale_gap": []}
        predictions, elsewhere = [], []
        for first in range(0, sizes.prompts, _PROMPTS_AT_ONCE):
            rows = slice(first, first + _PROMPTS_AT_ONCE)
            prompts = {name: array[rows] for name, array in self.prompts.items()}
            count = len(prompts[self.inputs.arrays[0]])
            orders = self._rng(_ORDERS, first).random((count, sizes.orders, sizes.length)).argsort()
            values["order_spread"].append(invariances.order_spread(subject, prompts, orders))
            if self.has_tokens:
                predictions.append(subject.everywhere(prompts))
                now = predictions[-1][:, -1]
                gaps = invariances.token_martingale_gap(subject, prompts["tokens"], now)
                if hasattr(subject.predictor, "elsewhere"):
                    elsewhere.append(subject.predictor.elsewhere(prompts["tokens"]).mean(axis=1))
            elif self.cannot_draw[index]:
                gaps = np.full(count, np.nan)
            else:
                others, rng = self.sequences["x"][rows, -_DRAWS:], self._rng(_LABELS, first)
                gaps = invariances.label_martingale_gap(subject, prompts, others, rng)
            values["martingale_gap"].append(gaps)
            advance(count * (sizes.orders + 1) * sizes.length)
        if hasattr(self.subjects[0].predictor, "elsewhere"):
            values["elsewhere"] = elsewhere or [np.full(sizes.prompts, np.nan)]
        result = xr.Dataset()
        for name, parts in values.items():
            found = Moments.of(np.concatenate(parts))
            may_be_negative = name == "martingale_gap" and not self.has_tokens
            flag = one_dominates(found) if may_be_negative else unreliable_mean(found)
            result[name], result[f"{name}_stderr"] = found.mean, found.stderr
            result[f"{name}_unreliable"] = flag & (found.stderr > _ROUNDING)
        if self.has_tokens and self.inputs.size <= implied_prior.MAX_SYMBOLS:
            fit = implied_prior.implied_prior(self.prompts["tokens"], np.concatenate(predictions))
            result = result.merge(fit)
        return result

    def _rollouts(self, kept: rollouts.Memory, advance: Bar) -> xr.Dataset:
        sizes = self.sizes
        assert sizes.rollouts
        count, size = sizes.rollouts, self.inputs.size
        total = sizes.length + sizes.rollout_length
        check_memory(8 * (6 * count**2 + 4 * count * total * size), f"{count:,} rollouts")
        drawn = self._draw(1, sizes.rollout_prompts, total)
        # The model, Bayes, Bayes again, and the exact posterior.
        found = np.full((4, sizes.rollout_prompts, count, size), np.nan)
        for prompt in range(sizes.rollout_prompts):
            sequence = {name: array[prompt] for name, array in drawn.items()}
            for place, index in enumerate((0, 1, 1)):
                if not self.cannot_draw[index]:
                    seed = sizes.seed, TEST, _ROLLOUTS, prompt, place
                    memory = kept if index == 0 else lambda key, compute: compute()
                    asked = self.subjects[index], sequence, sizes.length, count, seed, memory
                    found[place, prompt] = rollouts.implied_tasks(*asked)
            if hasattr(self.problem, "sample_posterior"):
                examples = {name: array[: sizes.length] for name, array in sequence.items()}
                found[3, prompt] = self._exact_draws(examples, count, self._rng(_EXACT, prompt))
            advance(count * sizes.rollout_length)
        dims = "prompt", "rollout", "parameter"
        result = rollouts.distances(found[:2], {"exact": found[3], "bayes": found[2]})
        result["implied_posterior"] = ("predictor", *dims), found[:2]
        result["exact_posterior"] = dims, found[3]
        if not hasattr(self.problem, "sample_posterior"):
            result["exact_posterior"].attrs["reason"] = "this problem has no sample_posterior"
        return result.assign_coords(prompt=range(sizes.rollout_prompts), parameter=range(size))

    def _exact_draws(self, examples: Arrays, count: int, rng: np.random.Generator) -> np.ndarray:
        drawn = as_floats("sample_posterior", self.problem.sample_posterior(examples, count, rng))
        if drawn.shape != (shape := (count, self.inputs.size)):
            raise InputError(f"sample_posterior: returned shape {drawn.shape}; expected {shape}")
        if not np.isfinite(drawn).all() or (self.has_tokens and not sums_to_one(drawn).all()):
            expected = "probabilities that sum to 1" if self.has_tokens else "finite numbers"
            raise InputError(f"sample_posterior: expected rows of {expected}")
        return drawn
