"""GINC's validation documents, on which predictors are scored at every position."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from engine.core.errors import warn
from engine.problems.inputs import Tokens, context_of
from engine.scoring.loop import score
from engine.scoring.prompt_sets import MATCHED, PromptSet, prompt_set_of
from hmm_ginc.baselines import MixturePredictor
from hmm_ginc.config import GincConfig
from hmm_ginc.model import same_model
from hmm_ginc.predictors import PredictorSet
from hmm_ginc.sampling import ginc_documents
from hmm_ginc.settings import MAX_LENGTH

# These keep an evaluation's documents from outweighing its grid of prompts.
_MAX_CONTEXT = 2**14
_MAX_PROBABILITIES = 2**25
_MAX_OPERATIONS = 2**32
_MIN_DOCUMENTS = 2


def validation_documents(dataset: GincConfig, count: int, context: int | None) -> np.ndarray:
    """The dataset's validation documents, cut to fit a network with this context."""
    length = max(2, min(dataset.documents.val_length, (context or MAX_LENGTH) + 1))
    return ginc_documents(dataset, count, length, split="val").tokens


def under_test(dataset: GincConfig, test: GincConfig | None) -> tuple[GincConfig, dict[str, Any]]:
    """The dataset that gives a test's prompts, and its own strict Bayes if that differs."""
    if test is None:
        return dataset, {}
    prompts = test.prompts.model_copy(update={"count": dataset.prompts.count})
    is_same = same_model(test.pretraining, dataset.pretraining)
    matched = {} if is_same else {MATCHED: MixturePredictor(test.pretraining)}
    return replace(test, prompts=prompts, seed=dataset.seed), matched


def as_prompt_set(dataset: GincConfig, documents: np.ndarray) -> PromptSet:
    return prompt_set_of(Tokens(dataset.model.vocabulary), {"tokens": documents})


def score_documents(
    documents: PromptSet, predictors: Mapping[str, Any], names: Sequence[str], progress: bool
) -> xr.Dataset:
    """The scores against strict Bayes, for each of `names`. Those not in `predictors` get NaN."""
    result = score([documents], predictors, "strict", progress)
    flags = {name: False for name, each in result.items() if each.dtype == bool}
    result = result.reindex(predictor=list(names), fill_value=flags)
    long_name = "validation documents behind loss, excess_loss and gap"
    return result.assign(documents=((), documents.count, {"long_name": long_name}))


def score_documents_for(predictor_set: PredictorSet, progress: bool) -> xr.Dataset:
    """Score those of an evaluation's predictors that give every position."""
    dataset, own = predictor_set.config, predictor_set.own
    own = {name: own[name] for name in own if name in predictor_set.at_every_position}
    context = min([_MAX_CONTEXT, *filter(None, (context_of(*each) for each in own.items()))])
    first = validation_documents(dataset, 1, context)
    own = {name: each for name, each in own.items() if _takes(name, each, first[:, :-1])}
    model = predictor_set.trained_on.pretraining
    states = model.concepts * model.entities * model.properties
    operations = states * (model.entities + model.properties)  # Of inference, for each token.
    tokens = min(_MAX_PROBABILITIES // model.vocabulary, _MAX_OPERATIONS // operations)
    count = min(dataset.documents.val, tokens // first.size)
    documents = validation_documents(dataset, max(count, _MIN_DOCUMENTS), context)
    references = {
        "strict": MixturePredictor(predictor_set.trained_on.pretraining),
        "smoothed": MixturePredictor(predictor_set.trained_on.pretraining, predictor_set.eps),
    }
    prompt_set = as_prompt_set(dataset, documents)
    return score_documents(prompt_set, own | references, predictor_set.names, progress)


def _takes(name: str, predictor: Any, document: np.ndarray) -> bool:
    """A predictor that serves the grid's prompts may have a limit that it does not state."""
    try:
        predictor(document.copy())
    except Exception as error:
        warn(
            f"predictor {name!r} failed on a document of {document.size:,} tokens ({error}), so it "
            "gets no loss. If it has a limit, give it the attribute context"
        )
        return False
    return True
