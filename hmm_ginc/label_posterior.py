"""The exact distribution of a prompt's default label.

That label is the likeliest next token under the prompt's own concept and start property. Call such
a pair a hypothesis. Each hypothesis determines the label, so the label's distribution is the
hypotheses' posterior summed by token. The weights have axes (prompt, concept, start property from
1).
"""

from typing import NamedTuple

import numpy as np

from engine.core.resources import check_memory
from hmm_ginc.mixture import Mixture, start_at_property
from hmm_ginc.model import GincModel
from hmm_ginc.sampling import label_distributions, likeliest


class LabelPosterior(NamedTuple):
    labels: np.ndarray  # (prompts, tokens), given that the prompt is answerable.
    concepts: np.ndarray  # (prompts, concepts), under the same condition.
    unanswerable: np.ndarray  # The weight of the hypotheses that cannot produce the test input.


def prompt_hypotheses(
    model: GincModel, tokens: np.ndarray, example_length: int, threads: int
) -> np.ndarray:
    """Weight each hypothesis by the likelihood of the whole prompt."""
    logs = _empty_weights(model, len(tokens))
    mixture = Mixture(model, example_length=example_length)
    for start in range(1, model.properties):
        mixture.set_starts(start_at_property(model, np.full((model.concepts, 1), start)))
        inference = mixture.infer(tokens, next_token=False, threads=threads)
        logs[..., start - 1] = inference.concept_log_likelihood
    top = logs.max(axis=(1, 2), keepdims=True)
    return np.asarray(np.exp(logs - np.where(np.isfinite(top), top, 0)))


def ood_hypotheses(model: GincModel, inputs: np.ndarray) -> np.ndarray:
    """Weight each hypothesis by the test input alone, since "ood" examples carry no evidence."""
    emitters = np.array([np.bincount(row[1:], minlength=model.vocabulary) for row in model.memory])
    ways = (emitters.T[inputs[:, 1:]] / emitters.max()).prod(axis=1)  # By (prompt, entity).
    weights = _empty_weights(model, len(inputs))
    for start in range(1, model.properties):
        can_start = model.memory[:, start] == inputs[:, :1]
        weights[..., start - 1] = (ways * can_start).sum(axis=1, keepdims=True)
    return weights


def _empty_weights(model: GincModel, prompts: int) -> np.ndarray:
    shape = prompts, model.concepts, model.properties - 1
    check_memory(24 * np.prod(shape, dtype=float), "the prompt_aware predictor")
    return np.empty(shape)


def label_posterior(model: GincModel, weights: np.ndarray, inputs: np.ndarray) -> LabelPosterior:
    votes = np.zeros((len(inputs), model.vocabulary))
    by_concept = np.zeros(weights.shape[:2])
    for concept in range(model.concepts):
        rows, starts = np.nonzero(weights[:, concept])
        next_token = label_distributions(
            model, np.full(len(rows), concept), starts + 1, inputs[rows]
        )
        weight = weights[rows, concept, starts] * next_token.any(axis=1)
        np.add.at(votes, (rows, likeliest(next_token).argmax(axis=1)), weight)
        np.add.at(by_concept[:, concept], rows, weight)
    answerable = np.maximum(votes.sum(axis=1, keepdims=True), 1e-300)
    unanswerable = 1 - answerable[:, 0] / np.maximum(weights.sum(axis=(1, 2)), 1e-300)
    return LabelPosterior(votes / answerable, by_concept / answerable, np.maximum(unanswerable, 0))
