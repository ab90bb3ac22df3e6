"""Exact inference on given sequences: at every position, or as a file's loss."""

import json
import os
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

import numpy as np
import xarray as xr
from pydantic import Field

from engine.core.config.documents import to_json
from engine.core.config.reruns import records_arguments
from engine.core.config.schema import check_arguments
from engine.core.config.value_types import Choice, Number
from engine.core.errors import InputError, warn
from engine.core.io.results import ResultLike, labelled
from engine.core.resources import check_memory, thread_count
from hmm_ginc.config import GincConfig, GincLike, load_ginc
from hmm_ginc.continuing import earlier_inference
from hmm_ginc.mixture import FilterState, Mixture
from hmm_ginc.settings import ExampleLength
from hmm_ginc.tokens import Tokenizer

PREDICTORS = ("strict", "smoothed", "prompt_aware")
DEFAULT_EPS = 0.01
_TOKENS_PER_BATCH = 2**22

Eps = Annotated[Number, Field(ge=0, le=1)]
_LONG_NAMES = {
    "position": "tokens seen",
    "concept": "concept",
    "token": "token's name",
    "length": "tokens in the sequence",
    "log_likelihood": "log probability of the tokens under the mixture",
    "concept_log_likelihood": "log probability of the tokens under the concept",
    "concept_posterior": "posterior probability of the concept",
    "entity": "entity",
    "property": "property",
    "entity_posterior": "posterior probability of the entity behind the latest token",
    "property_posterior": "posterior probability of the property behind the latest token",
    "next_token": "probability of the next token",
    "impossible": "the tokens have probability 0 under every concept",
    "log_forward": "the filter's state after the last token, which `after` continues from",
    "last_token": "id of the last token so far, or -1",
    "tokens_seen": "tokens so far, those of earlier calls included",
    "loss": "nats per token, over the possible documents",
    "tokens": "tokens in all documents",
    "documents": "documents",
    "impossible_documents": "documents with probability 0 under every concept",
}


def bayes_mixture(
    config: GincConfig, predictor: str, eps: float, example_length: Any = None, kind: str = "seen"
) -> Mixture:
    if predictor != "prompt_aware":
        return Mixture(config.pretraining, eps=eps if predictor == "smoothed" else 0.0)
    if example_length is None:
        raise InputError("example_length: prompt_aware needs it, to know where examples restart")
    return Mixture.prompt_aware(config.model.subset(config.prompt_concepts(kind)), example_length)


@check_arguments
@records_arguments("dataset", "predictor", "eps", "example_length", "after")
def ginc_infer(
    dataset: GincLike,
    sequences: Any,
    *,
    predictor: Choice[Literal["strict", "smoothed", "prompt_aware"]] = "strict",
    eps: Eps = DEFAULT_EPS,
    example_length: ExampleLength | None = None,
    after: ResultLike | None = None,
    threads: int | None = None,
) -> xr.Dataset:
    """Run exact inference after every prefix of the given token sequences.

    Parameters
    ----------
    dataset : GincConfig, GincModel, str, path, mapping or None
        Anything that `load_ginc` accepts. None is the published dataset.
    sequences : str, array_like or list
        One sequence or several, each as space-separated token names or as token ids. They may
        differ in length.
    predictor : {"strict", "smoothed", "prompt_aware"}, default "strict"
        The model to infer with: the pretraining mixture, that mixture with smoothed transitions, or
        the distribution of the prompts themselves.
    eps : float, default 0.01
        The weight, from 0 to 1, of the uniform distribution in the transitions of "smoothed".
    example_length : int, optional
        The number of tokens per example. Only "prompt_aware" uses it, and requires it.
    after : xarray.Dataset, str or path, optional
        An earlier result of this function, whose sequences these continue. Positions then count the
        new tokens, and likelihoods cover them all.
    threads : int, optional
        The number of CPU threads. The default is every available core.

    Returns
    -------
    xarray.Dataset
        `log_likelihood` (in nats) and `impossible` have dimensions (sequence, position), or
        (position,) for a single sequence. `concept_log_likelihood` and `concept_posterior` add
        (concept,), `entity_posterior` (entity,), `property_posterior` (property,), and
        `next_token` (token,). Position t has seen t tokens. The entity and the property are those
        behind the latest token, so they are NaN at position 0, and at the delimiters that
        "prompt_aware" forces. Shorter sequences are padded with NaN. An impossible prefix has a
        log likelihood of -inf, and all its probabilities are 0.

    Examples
    --------
    >>> inference = ginc_infer(None, "ar am ak am v ar x ak ak ak").isel(position=-1)
    >>> int(inference.concept_posterior.idxmax())
    2
    """
    config = load_ginc(dataset)
    if eps not in (0, DEFAULT_EPS) and predictor != "smoothed":
        warn(f"eps is not used by {predictor}; give predictor='smoothed' to smooth")
    if example_length is not None and predictor != "prompt_aware":
        warn(f"example_length is not used by {predictor}; only prompt_aware knows of examples")
    mixture = bayes_mixture(config, predictor, eps, example_length)
    model = mixture.model
    ids, is_single = Tokenizer(model).sequences(sequences, after is not None)
    lengths = np.array([len(sequence) for sequence in ids])
    is_real = np.arange(lengths.max() + 1) <= lengths[:, None]
    width = 3 * (model.vocabulary + model.entities + model.properties) + 6 * mixture.hypotheses
    check_memory(8 * is_real.size * width, f"the distributions at {is_real.size:,} positions")
    model_keys: dict[str, Any] = {"predictor": predictor, "eps": eps * (predictor == "smoothed")}
    model_keys |= {"example_length": example_length} if predictor == "prompt_aware" else {}
    state = mixture.initial_state(len(ids))
    if after is not None:
        settings = json.loads(to_json(config.settings()))
        earlier = earlier_inference(after, "ginc-inference", settings, len(ids), **model_keys)
        state = FilterState(*(earlier[name].values for name in FilterState._fields))
    cores = thread_count(threads)
    inference = mixture.infer(ids, every_position=True, states=True, threads=cores, after=state)
    ends = [own[-1] if len(own) else last for own, last in zip(ids, state.last_token, strict=True)]
    result = xr.Dataset(
        {
            "length": ("sequence", lengths),
            "log_forward": (("sequence", "hypothesis", "emitter"), inference.log_forward),
            "last_token": ("sequence", np.array(ends, np.int64)),
            "tokens_seen": ("sequence", state.tokens_seen + lengths),
        }
    )
    last_dims = (), ("concept",), ("concept",), ("token",), ("entity",), ("property",)
    for name, last in zip(inference._fields[:-1], last_dims, strict=True):
        rows = getattr(inference, name)
        padded = np.full(is_real.shape + rows.shape[1:], np.nan)
        padded[is_real] = rows
        result[name] = ("sequence", "position", *last), padded
    result["impossible"] = result.log_likelihood == -np.inf
    has_state = result["impossible"] | (result["entity_posterior"].sum("entity") > 0)
    result = result.assign(result[["entity_posterior", "property_posterior"]].where(has_state))
    result = result.assign_coords(
        entity=np.arange(model.entities),
        property=np.arange(model.properties),
        position=np.arange(is_real.shape[1]),
        concept=np.arange(model.concepts),
        token=list(model.token_names),
    )
    result.attrs.update(model_keys)
    result = result.isel(sequence=0) if is_single else result
    return labelled(result, "ginc-inference", config.settings(), _LONG_NAMES)


@check_arguments
@records_arguments("dataset", "eps")
def ginc_score(
    dataset: GincLike, documents: Any, *, eps: Eps = 0.0, threads: int | str | None = None
) -> xr.Dataset:
    """Compute the exact pretraining mixture's loss on documents.

    First tokens are included. Documents of probability 0 are counted separately, and left out of
    the loss.

    Parameters
    ----------
    dataset : GincConfig, GincModel, str, path, mapping or None
        Anything that `load_ginc` accepts. None is the published dataset.
    documents : str, path, array_like or list
        A JSON Lines file with a "text" field, a `.txt` file with one document per line, or
        sequences as in `ginc_infer`. A single string is always read as a path.
    eps : float, default 0
        The weight, from 0 to 1, of the uniform distribution mixed into the transitions.
    threads : int, optional
        The number of CPU threads. The default is every available core.

    Returns
    -------
    xarray.Dataset
        The scalars `loss` (in nats per token), `tokens`, `documents` and `impossible_documents`;
        `length`, `log_likelihood` and `impossible` (document,); and `concept_posterior`
        (document, concept).
    """
    config = load_ginc(dataset)
    mixture = Mixture(config.pretraining, eps=eps)
    tokenizer = Tokenizer(config.model)
    is_file = isinstance(documents, str | os.PathLike)
    batches: Any = (
        _batches(tokenizer.read(documents)) if is_file else tokenizer.sequences(documents)[:1]
    )
    parts = []
    cores = thread_count(threads)
    for batch in batches:
        inference = mixture.infer(batch, next_token=False, threads=cores)
        parts.append(
            (np.array([*map(len, batch)]), inference.log_likelihood, inference.concept_posterior)
        )
    if not any(part[0].any() for part in parts):
        raise InputError(f"{documents if is_file else 'documents'}: holds no tokens")
    lengths, logs, posterior = map(np.concatenate, zip(*parts, strict=True))
    possible = np.isfinite(logs)
    scored = lengths[possible].sum()
    result = xr.Dataset(
        {
            "loss": -logs[possible].sum() / scored if scored else np.inf,
            "tokens": lengths.sum(),
            "documents": len(lengths),
            "impossible_documents": (~possible).sum(),
            "length": ("document", lengths),
            "log_likelihood": ("document", logs),
            "impossible": ("document", ~possible),
            "concept_posterior": (("document", "concept"), posterior),
        },
        {"concept": np.arange(mixture.model.concepts)},
        {"eps": eps},
    )
    return labelled(result, "ginc-score", config.settings(), _LONG_NAMES)


def _batches(sequences: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
    batch = []
    size = 0
    for sequence in sequences:
        batch.append(sequence)
        if (size := size + len(sequence) + 1) >= _TOKENS_PER_BATCH:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch
