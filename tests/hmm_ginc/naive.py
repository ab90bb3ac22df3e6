"""Slow, obvious twins of GINC's kernels."""

import itertools

import numpy as np

from iclbayes import GincModel


def tiny_model(seed, entities=2, properties=3, vocabulary=4, concepts=2, zeros=0.3):
    rng = np.random.default_rng(seed)

    def distributions(*shape):
        weights = rng.random(shape) * (rng.random(shape) > zeros)
        weights[..., 0] += weights.sum(axis=-1) == 0
        return weights / weights.sum(axis=-1, keepdims=True)

    memory = rng.integers(1, vocabulary, (entities, properties)) * (np.arange(properties) > 0)
    moves = distributions(entities, entities), distributions(concepts, properties, properties)
    return GincModel(memory, *moves, distributions(concepts, memory.size), vocabulary)


def transition(model, concept, eps=0.0):
    exact = np.kron(model.entity_transition, model.property_transition[concept])
    return (1 - eps) * exact + eps / model.states


def probability(model, concept, tokens, eps=0.0, start=None):
    """The sum over every path of hidden states."""
    moves, start = transition(model, concept, eps), model.start[concept] if start is None else start
    paths = itertools.product(*(np.flatnonzero(model.memory == token) for token in tokens))
    return sum(start[list(path[:1])].prod() * moves[path[:-1], path[1:]].prod() for path in paths)


def start_at(model, property_):
    return np.tile(np.eye(model.properties)[property_], model.entities) / model.entities


def prompt_probability(model, concept, tokens, length):
    """Independent examples that share a start property, each followed by the delimiter."""
    examples = [tokens[i : i + length] for i in range(0, len(tokens), length + 1)]
    by_start = [
        np.prod([probability(model, concept, one, start=start_at(model, p)) for one in examples])
        for p in range(1, model.properties)
    ]
    return np.mean(by_start) * (not any(tokens[length :: length + 1]))


def splitmix(z):
    z = (z + 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def document(model, key, index, length):
    """A document's concept and states, by inverting each CDF at the stream's uniforms."""
    stream = splitmix(key ^ splitmix(index))
    uniforms = (
        (splitmix(stream + i * 0x9E3779B97F4A7C15) >> 11) / 2**53 for i in itertools.count()
    )

    def draw(probabilities):
        return int(np.searchsorted(probabilities.cumsum(), next(uniforms), side="right"))

    concept = int(next(uniforms) * model.concepts)
    states = [draw(model.start[concept])]
    while len(states) < length:
        entity, property_ = divmod(states[-1], model.properties)
        entity = draw(model.entity_transition[entity])
        states.append(
            entity * model.properties + draw(model.property_transition[concept, property_])
        )
    return concept, states
