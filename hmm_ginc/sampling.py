"""Documents and prompts as arrays. Each depends on the seed and its own index alone."""

from collections.abc import Callable, Iterator
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from engine.core.config.schema import check_arguments
from engine.core.config.value_types import Choice, Integer
from engine.core.resources import check_memory, ordered_map, thread_count
from hmm_ginc.config import GincConfig, GincLike, load_ginc
from hmm_ginc.kernels.sampling import Cumulative, draw_documents, draw_examples
from hmm_ginc.mixture import Mixture, start_at_property
from hmm_ginc.model import DELIMITER, GincModel
from hmm_ginc.settings import ExampleCount, ExampleLength, Length, PromptCount

_TOKENS_PER_CHUNK = 2**18
_TIE = 1e-12

Kind = Choice[Literal["seen", "unseen", "ood"]]
Split = Choice[Literal["train", "val"]]
_Index = Annotated[Integer, Field(ge=0, le=2**62)]

# Do not reorder these: each one's index selects its random stream.
KINDS: tuple[Kind, ...] = ("seen", "unseen", "ood")
SPLITS: tuple[Split, ...] = ("train", "val")


class GincDocuments(NamedTuple):
    """Sampled GINC documents, with the hidden variables that generated them.

    Attributes
    ----------
    tokens : ndarray of int, shape (documents, length)
        The token ids. 0 is the delimiter.
    states : ndarray of int, shape (documents, length)
        The hidden states, as `entity * properties + property`.
    concept : ndarray of int, shape (documents,)
        Each document's concept.
    """

    tokens: np.ndarray
    states: np.ndarray
    concept: np.ndarray


class GincPrompts(NamedTuple):
    """Sampled GINC prompts, with their labels and hidden variables.

    Attributes
    ----------
    tokens : ndarray of int, shape (prompts, (n_examples + 1) * (example_length + 1) - 2)
        Each example followed by a delimiter, and then the test example without its last token.
    label : ndarray of int, shape (prompts,)
        The likeliest next token, given the true concept, the start property and the test input.
    sampled_label : ndarray of int, shape (prompts,)
        The token that the test example actually ended with.
    answerable : ndarray of bool, shape (prompts,)
        False for an "ood" test input that its concept cannot produce.
    concept : ndarray of int, shape (prompts,)
        Each prompt's concept, as an index into the whole model, held-out concepts included.
    states : ndarray of int, shape (prompts, n_examples + 1, example_length)
        The hidden states of the examples, with the test example last.
    """

    tokens: np.ndarray
    label: np.ndarray
    sampled_label: np.ndarray
    answerable: np.ndarray
    concept: np.ndarray
    states: np.ndarray


def stream_key(seed: int, *path: int) -> np.uint64:
    return np.uint64(np.random.SeedSequence(seed, spawn_key=path).generate_state(1, np.uint64)[0])


def cumulative(model: GincModel) -> Cumulative:
    tables = model.entity_transition, model.property_transition, model.start
    sums = (table.cumsum(-1) for table in tables)
    return Cumulative(*(table / table[..., -1:] for table in sums))


def _in_chunks(fill: Callable[[slice], None], states: np.ndarray, threads: int) -> None:
    size = max(1, _TOKENS_PER_CHUNK // states[0].size)
    parts = (slice(start, start + size) for start in range(0, len(states), size))
    with ordered_map(lambda part, _: fill(part), parts, threads) as filled:
        list(filled)


@check_arguments
def ginc_documents(
    dataset: GincLike,
    count: PromptCount,
    length: Length,
    *,
    first: _Index = 0,
    split: Split = "train",
    seed: int | None = None,
    threads: int | None = None,
) -> GincDocuments:
    """Sample GINC pretraining documents.

    Each split is an endless, numbered sequence of documents. At the dataset's own length and seed,
    they are the documents in its files.

    Parameters
    ----------
    dataset : GincConfig, GincModel, str, path, mapping or None
        Anything that `load_ginc` accepts. None is the published dataset.
    count : int
        The number of documents.
    length : int
        The number of tokens per document.
    first : int, default 0
        The index of the first document to return.
    split : {"train", "val"}, default "train"
        The split to sample.
    seed : int, optional
        Replaces the dataset's seed for documents and prompts. It does not change the model.
    threads : int, optional
        The number of CPU threads. The default is every available core.

    Returns
    -------
    GincDocuments
        `tokens` and `states` (count, length), and `concept` (count,).

    Examples
    --------
    >>> ginc_documents(None, 2, 16).tokens.shape
    (2, 16)
    """
    config = load_ginc(dataset, seed=seed)
    check_memory(16 * count * length, f"{count:,} documents of {length:,} tokens")
    key = stream_key(config.seed, SPLITS.index(split))
    model = config.pretraining
    cdfs = cumulative(model)
    concept = np.empty(count, np.int64)
    tokens, states = np.empty((2, count, length), np.int64)

    def fill(part: slice) -> None:
        draw_documents(cdfs, key, first + part.start, concept[part], states[part])
        np.take(model.memory.ravel(), states[part], out=tokens[part], mode="clip")

    _in_chunks(fill, states, thread_count(threads))
    return GincDocuments(tokens, states, concept)


def ginc_stream(
    dataset: GincLike, batch_size: int, length: int, *, seed: int | None = None
) -> Iterator[GincDocuments]:
    """Generate endless batches of GINC training documents.

    Parameters
    ----------
    dataset : GincConfig, GincModel, str, path, mapping or None
        Anything that `load_ginc` accepts. None is the published dataset.
    batch_size : int
        The number of documents per batch. It does not change the sequence of documents.
    length : int
        The number of tokens per document.
    seed : int, optional
        Replaces the dataset's seed for documents and prompts. It does not change the model.

    Yields
    ------
    GincDocuments
        `tokens` and `states` (batch_size, length), and `concept` (batch_size,).
    """
    config = load_ginc(dataset, seed=seed)
    first = 0
    while True:
        batch = ginc_documents(config, batch_size, length, first=first, threads=1)
        first += len(batch.tokens)
        yield batch


@check_arguments
def ginc_prompts(
    dataset: GincLike,
    count: PromptCount,
    example_length: ExampleLength,
    n_examples: ExampleCount,
    *,
    kind: Kind = "seen",
    first: _Index = 0,
    seed: int | None = None,
    threads: int | None = None,
) -> GincPrompts:
    """Sample GINC prompts with a given example length and number of examples.

    Parameters
    ----------
    dataset : GincConfig, GincModel, str, path, mapping or None
        Anything that `load_ginc` accepts. None is the published dataset.
    count : int
        The number of prompts.
    example_length : int
        The number of tokens per example, from 2 to 1,000.
    n_examples : int
        The number of examples before the test input, from 0 to 100,000.
    kind : {"seen", "unseen", "ood"}, default "seen"
        Prompts from the pretraining concepts, prompts from the held-out concepts, or the published
        out-of-distribution prompts.
    first : int, default 0
        The index of the first prompt to return. Batches that cover the same indices are identical.
    seed : int, optional
        Replaces the dataset's seed for documents and prompts. It does not change the model.
    threads : int, optional
        The number of CPU threads. The default is every available core.

    Returns
    -------
    GincPrompts
        `tokens` (count, (n_examples + 1) * (example_length + 1) - 2), `label` (count,) and the
        hidden variables.

    Examples
    --------
    >>> ginc_prompts(None, 5, example_length=3, n_examples=2).tokens.shape
    (5, 10)
    """
    config = load_ginc(dataset, seed=seed)
    key = stream_key(config.seed, len(SPLITS) + KINDS.index(kind), example_length, n_examples)
    shape = count, n_examples + 1, example_length
    concept, states = draw_states(config, kind, key, first, shape, thread_count(threads))
    return as_prompts(config.model, concept, states)


def cell_batches(
    config: GincConfig, kind: Kind, example_length: int, n_examples: int, count: int, threads: int
) -> Iterator[GincPrompts]:
    """Yield the prompts for one cell of the grid, in batches of bounded size."""
    entries_per_prompt = (example_length + 1) * (n_examples + 1) + config.model.vocabulary
    size = max(1, 8 * _TOKENS_PER_CHUNK // entries_per_prompt)
    for first in range(0, count, size):
        sizes = min(size, count - first), example_length, n_examples
        yield ginc_prompts(config, *sizes, kind=kind, first=first, threads=threads)


def draw_states(
    config: GincConfig,
    kind: str,
    key: np.uint64,
    first: int,
    shape: tuple[int, int, int],
    threads: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Each prompt's concept, and the states (prompts, examples, length) of its examples."""
    check_memory(32 * np.prod(shape, dtype=float), f"{shape[0]:,} prompts of {shape[1]:,} examples")
    pool = config.prompt_concepts(kind)
    cdfs = cumulative(config.model.subset(pool))
    concept = np.empty(shape[0], np.int64)
    states = np.empty(shape, np.int64)

    def fill(part: slice) -> None:
        draw_examples(cdfs, key, first + part.start, concept[part], states[part], kind == "ood")

    _in_chunks(fill, states, threads)
    return concept + pool.start, states


def as_prompts(model: GincModel, concept: np.ndarray, states: np.ndarray) -> GincPrompts:
    """Join examples into prompts, and label the last of each."""
    count, examples, length = states.shape
    tokens = np.full((count, examples, length + 1), DELIMITER)
    tokens[..., :length] = model.memory.ravel()[states]
    start = states[:, -1, 0] % model.properties
    probabilities = label_distributions(model, concept, start, tokens[:, -1, : length - 1])
    label = likeliest(probabilities).argmax(axis=1)
    text = np.ascontiguousarray(tokens.reshape(count, -1)[:, :-2])
    return GincPrompts(
        text, label, tokens[:, -1, -2].copy(), probabilities.sum(axis=1) > 0, concept, states
    )


def likeliest(probabilities: np.ndarray) -> np.ndarray:
    """Which tokens tie for the highest probability, up to rounding."""
    return np.asarray(probabilities >= (1 - _TIE) * probabilities.max(axis=-1, keepdims=True))


def label_distributions(
    model: GincModel, concept: np.ndarray, start: np.ndarray, inputs: np.ndarray
) -> np.ndarray:
    """Next-token probabilities, given each input's concept and start property; 0 if impossible."""
    probabilities = np.empty((len(inputs), model.vocabulary))
    for one in np.unique(concept):
        mixture = Mixture(model.subset(range(one, one + 1)))
        for property_ in np.unique(start[concept == one]):
            rows = (concept == one) & (start == property_)
            mixture.set_starts(start_at_property(model, property_)[None, None])
            probabilities[rows] = mixture.infer(inputs[rows]).next_token
    return probabilities
