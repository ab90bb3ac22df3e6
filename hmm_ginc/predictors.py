"""The three Bayesian predictors and users' own, behind one interface for predicting and scoring."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from engine.core.io.arrays import as_floats
from engine.problems.inputs import Tokens, context_of
from engine.problems.predictors import call_predictor, named_predictors
from hmm_ginc.baselines import MixturePredictor
from hmm_ginc.config import GincConfig
from hmm_ginc.inference import PREDICTORS, bayes_mixture
from hmm_ginc.label_posterior import label_posterior, ood_hypotheses, prompt_hypotheses
from hmm_ginc.model import DELIMITER, same_model
from hmm_ginc.sampling import GincPrompts, Kind, likeliest

NextToken: TypeAlias = Callable[[np.ndarray], Any]
NextTokens: TypeAlias = Mapping[str, NextToken] | NextToken | None

_TOKENS_PER_CALL = 2**15


class Prediction(NamedTuple):
    probabilities: np.ndarray  # (prompts, tokens). All 0 for a prompt that is deemed impossible.
    true_concept: np.ndarray  # The posterior probability of the prompt's concept, or NaN.
    # The probability that the prompt is unanswerable. `probabilities` assume that it is not.
    unanswerable: np.ndarray | None = None

    def credit(self, labels: np.ndarray, with_unanswerable: bool = False) -> np.ndarray:
        """1 for a right answer. Tokens that tie share the credit, so no token order is favoured."""
        probabilities = self.probabilities
        if with_unanswerable and self.unanswerable is not None:
            probabilities = probabilities * (1 - self.unanswerable[:, None])
            probabilities[:, DELIMITER] += self.unanswerable
        top = likeliest(probabilities) & (probabilities > 0)
        return np.asarray(top[np.arange(len(top)), labels] / np.maximum(top.sum(axis=1), 1))


class PredictorSet:
    """All the predictors to score: the user's first, then the Bayesian ones.

    `config` gives the prompts. "strict" and "smoothed" assume `trained_on`, by default the same.
    """

    def __init__(
        self,
        config: GincConfig,
        own: NextTokens,
        kind: Kind,
        label: str,
        eps: float,
        threads: int,
        trained_on: GincConfig | None = None,
    ) -> None:
        self.config = config
        self.trained_on = trained_on or config
        self.kind = kind
        self.label = label
        self.eps = eps
        self.threads = threads
        self.own = {} if own is None else named_predictors(own, PREDICTORS, self._is_built_in)
        self.names = [*self.own, *PREDICTORS]
        # The user's predictors that returned a prediction for every position.
        self.at_every_position: set[str] = set()

    def _is_built_in(self, name: str, predictor: Any) -> bool:
        return (
            isinstance(predictor, MixturePredictor)
            and predictor.eps == {"strict": 0, "smoothed": self.eps}.get(name)
            and same_model(predictor.model, self.trained_on.pretraining)
        )

    def fits(self, name: str, tokens: int) -> bool:
        """Whether a prompt of this many tokens fits the predictor's `context`, if it has one."""
        context = context_of(name, self.own.get(name))
        return context is None or bool(tokens <= context)

    def predict(self, name: str, prompts: GincPrompts) -> Prediction:
        count, _, length = prompts.states.shape
        if name in self.own:
            size = max(1, _TOKENS_PER_CALL // prompts.tokens.shape[1])
            parts = [self._call(name, prompts.tokens[i : i + size]) for i in range(0, count, size)]
            return Prediction(np.concatenate(parts), np.full(count, np.nan))
        if name == "prompt_aware" and self.label == "likeliest":
            return self._likeliest_label(prompts)
        assumed = self.config if name == "prompt_aware" else self.trained_on
        mixture = bayes_mixture(assumed, name, self.eps, length, self.kind)
        inference = mixture.infer(prompts.tokens, threads=self.threads)
        if assumed is not self.config and not same_model(assumed.model, self.config.model):
            return Prediction(
                inference.next_token, np.full(count, np.nan)
            )  # It has other concepts.
        concepts = self.concepts_weighed_by(name)
        is_true = np.array(concepts) == prompts.concept[:, None]
        true_concept = (inference.concept_posterior[:, : len(concepts)] * is_true).sum(axis=1)
        return Prediction(inference.next_token, true_concept)

    def concepts_weighed_by(self, name: str) -> range:
        if name == "prompt_aware":
            return self.config.prompt_concepts(self.kind)
        has_none = name in self.own or self.trained_on.documents.random_tokens
        return range(0 if has_none else self.trained_on.pretraining.concepts)

    def _likeliest_label(self, prompts: GincPrompts) -> Prediction:
        """The exact distribution of the default label, which is not that of the next token."""
        concepts, length = self.config.prompt_concepts(self.kind), prompts.states.shape[2]
        model, inputs = self.config.model.subset(concepts), prompts.tokens[:, 1 - length :]
        if self.kind == "ood":
            weights = ood_hypotheses(model, inputs)
        else:
            weights = prompt_hypotheses(model, prompts.tokens, length, self.threads)
        labels, by_concept, unanswerable = label_posterior(model, weights, inputs)
        true_concept = by_concept[np.arange(len(inputs)), prompts.concept - concepts.start]
        return Prediction(labels, true_concept, unanswerable)

    def _call(self, name: str, tokens: np.ndarray) -> np.ndarray:
        inputs = Tokens(self.config.model.vocabulary)
        answer = call_predictor(name, self.own[name], "token_predictor", tokens)
        probabilities = as_floats(f"predictor {name!r}", answer)
        if probabilities.ndim == 3 and probabilities.shape[:2] == tokens.shape:
            self.at_every_position.add(name)
            probabilities = probabilities[:, -1]
        return inputs.checked(name, probabilities, (len(tokens), inputs.size))
