"""Regression as a problem to train on."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from engine.core.config.documents import Document, in_sections
from engine.core.config.layers import ConfigLayer, merge
from engine.core.config.stack import Stack
from engine.core.seeds import TRAINING, VALIDATION
from engine.problems.built_in import BuiltInProblem, as_subclass
from engine.problems.protocol import Arrays
from engine.regression.comparison import compare_regression
from engine.regression.config.merging import FLAG_KEYS, RISK_RULES, read_risk_layer, read_risk_stack
from engine.regression.config.presets import PRESETS
from engine.regression.config.resolve import (
    DEFAULTS,
    SIZE_KEYS,
    RiskConfig,
    config_layer,
    flag_layer,
    resolve,
    restore_config,
)
from engine.regression.config.settings import RiskSettings
from engine.regression.config.training_presets import TRAINING_PRESETS
from engine.regression.evaluate import DEFAULT_PROMPTS, evaluate_regression
from engine.regression.model import Prior
from engine.regression.posterior import draw_w, posterior
from engine.regression.predictors.references import Predictor, baselines, bayes_predictor
from engine.regression.prompts.own_prompts import with_own_prompts
from engine.regression.prompts.prompt_set import regression_prompts
from engine.regression.prompts.samplers import (
    noiseless_labels,
    pretraining_rows,
    sample_pretraining,
)
from engine.regression.under_test import layers_of_a_test, prior_of_prompts
from engine.scoring.prompt_sets import PromptSet

_SECTIONS = {
    "prior": "Regression: the prior to train on, as in a risk config",
    "task": "Regression: what `compare` tests. With your own centres it defaults to `prior: own`",
}


class RegressionProblem(RiskConfig):
    """Training samples the prior, and a comparison tests on the task."""

    @property
    def inputs(self) -> dict[str, int]:
        return {"dim": self.prior.dim}

    is_exchangeable = True

    @property
    def inputs_reveal_task(self) -> bool:
        return bool((self.prior.mu != self.prior.mu[0]).any())

    @property
    def evaluation_prompts(self) -> int:
        is_given = self._given is None or "prompts" in self._given.values
        return self.prompts if is_given else DEFAULT_PROMPTS

    def training_batch(
        self,
        *,
        seed: int,
        step: int,
        size: int,
        length: int,
        rows: slice,
        dims: int | None = None,
        by_row: bool = False,
        noiseless: bool = False,
    ) -> Arrays:
        key = seed, TRAINING, step
        if by_row:
            x, w, noise = pretraining_rows(self.prior, key, range(size)[rows], length)
            y = noiseless_labels(x, w) + noise
        else:
            drawn = sample_pretraining(self.prior, size, length, seed=key)
            x, y, w = drawn.x[rows], drawn.y[rows], drawn.w[rows]
        if dims is not None:
            y = y - noiseless_labels(x[..., dims:], w[:, dims:])
            x[..., dims:] = 0
        target = {"target": noiseless_labels(x, w)} if noiseless else {}
        return {"x": x, "y": y, **target}

    def validation_set(self, *, seed: int, size: int, length: int, context: int | None) -> Arrays:
        drawn = sample_pretraining(self.prior, size, length, seed=(seed, VALIDATION, 0))
        return {"x": drawn.x, "y": drawn.y}

    def predictors(self) -> dict[str, Predictor]:
        return {"bayes": bayes_predictor(self.prior), **baselines(self.prior)}

    def beliefs(self, batch: Arrays) -> Arrays:
        found = posterior(self.prior, batch["x"], batch["y"])
        weights = found["posterior_weight"].values
        mean = np.einsum("ptm,ptmd->ptd", weights, found["shifted_w"].values)
        return {"component": weights, "w": mean}

    def sample_posterior(
        self, examples: Arrays, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Draws of w, given one prompt's x (k, d) and y (k,)."""
        return draw_w(self.prior, examples["x"], examples["y"], count, rng)

    def test_prompts(self, count: int, length: int, seed: int) -> PromptSet:
        """The task's prompts, for when this is another problem's test."""
        sized = replace(self, k=np.arange(length), prompts=count, precision=None, seed=seed)
        return regression_prompts(sized, None)

    def test_bayes(self) -> Predictor | None:
        prior = prior_of_prompts(self.task)
        return None if prior is None else bayes_predictor(prior)

    compare = compare_regression


def _resolve(*layers: ConfigLayer) -> RegressionProblem:
    layer = merge(layers, RISK_RULES)
    if "prior.mu" in layer.values:  # A user's own centres come with no task to test on.
        layer = merge([ConfigLayer({"task.prior": "own"}), layer], RISK_RULES)
    return as_subclass(resolve(layer), RegressionProblem)


def load_regression(config: Any, preset: str | None = None) -> RegressionProblem:
    if isinstance(config, RegressionProblem) and preset is None:
        return config
    given = {"prior": config} if isinstance(config, Prior) else config
    return _resolve(config_layer(given), flag_layer(preset=preset))


def _changed(problem: RegressionProblem, changes: Stack) -> RegressionProblem:
    # Without their origins, a config's settings give way to a test just as its run's do.
    given = ConfigLayer(config_layer(problem).values)
    return _resolve(given, *(layer for each in changes for layer in layers_of_a_test(each)))


def _evaluation_settings(problem: RegressionProblem) -> dict[str, Any]:
    sizes = {} if problem.precision else {"prompts": problem.evaluation_prompts}
    return problem.settings() | sizes


def _preset_settings(name: str) -> dict[str, Any]:
    preset = PRESETS[name]
    unused = {f"prior.{key}" for key in SIZE_KEYS if key not in preset.sizes}
    settings = {**DEFAULTS, "prior.preset": name, **preset.settings}
    if "prior.sigma_mu" in settings:
        unused.add("prior.delta")
    elif "prior.delta_w" in settings:  # Printed as one key, which is easier to change.
        settings["prior.delta"] = settings["prior.delta_w"]
    unused |= {"prior.delta_mu", "prior.delta_w", "task.target", "max_prompts"}
    return in_sections({key: value for key, value in settings.items() if key not in unused})


def _from_record(sections: Document, record: Mapping[str, Any]) -> RegressionProblem:
    given = Document(record["given"]) if isinstance(record.get("given"), dict) else None
    return as_subclass(restore_config(sections, given), RegressionProblem)


def _sections(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: settings[name] for name in _SECTIONS if name in settings}


REGRESSION = BuiltInProblem(
    name="regression",
    inputs="dim",
    problem_class=RegressionProblem,
    load=load_regression,
    recognises=lambda source, presets: isinstance(source, RiskConfig | Prior),
    evaluate=evaluate_regression,
    evaluation_settings=_evaluation_settings,
    command="risk",
    schema=RiskSettings,
    read=read_risk_stack,
    flag_keys=FLAG_KEYS | {name: name for name in ("k", "prompts", "seed")},
    presets={name: preset.summary for name, preset in PRESETS.items()},
    preset_settings=_preset_settings,
    training_presets=TRAINING_PRESETS,
    sections=_SECTIONS,
    read_sections=read_risk_stack,
    from_sections=lambda preset, stack: _resolve(read_risk_layer(preset), read_risk_stack(stack)),
    to_sections=lambda problem: _sections(problem.settings()),
    # Store the user's own settings, so that a comparison with a new task derives its defaults anew.
    to_record=lambda problem: {"given": _sections(config_layer(problem).as_config())},
    from_record=_from_record,
    changed=_changed,
    with_own_data=with_own_prompts,
)
