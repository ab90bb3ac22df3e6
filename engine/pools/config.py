"""From a config's `markov` or `urns` section to its pool."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from engine.core.config.array_keys import with_arrays
from engine.core.config.documents import Document, leaves
from engine.core.config.layers import ConfigLayer, MergeRules, merge, read_layer
from engine.core.config.schema import Section, flattened
from engine.core.config.stack import Stack
from engine.core.errors import MismatchError
from engine.core.io.array_notes import counted, note_reading
from engine.core.probabilities import check_sums, probabilities_in
from engine.core.resources import check_memory
from engine.core.seeds import POOL_WEIGHTS, TASK_POOL, generator
from engine.pools.pool import Pool, dirichlet, normalised
from engine.pools.settings import (
    MAX_COLOURS,
    MAX_MEMBERS,
    MAX_STATES,
    MarkovConfig,
    UrnConfig,
)
from engine.pools.stationary import has_one_stationary

_COPIES = 7  # Of the pool: its rows, their sums, and the kernels' tables.


class Family(NamedTuple):
    """What chains and urns call the same things."""

    section: str
    schema: type[Section]
    symbols: str
    members: str
    own: str
    max_symbols: int


CHAINS = Family("markov", MarkovConfig, "states", "chains", "transitions", MAX_STATES)
URNS = Family("urns", UrnConfig, "colours", "urns", "probabilities", MAX_COLOURS)


class PoolConfig(NamedTuple):
    family: Family
    pool: Pool
    section: Mapping[str, Any]  # The settings that give this pool again.
    has_own_length: bool  # Whether the user gave the length.
    length: int
    prompts: int
    seed: int

    @property
    def alpha(self) -> float:
        return float(self.section["alpha"])

    def settings(self) -> dict[str, Any]:
        sizes = {"length": self.length, "prompts": self.prompts, "seed": self.seed}
        return {self.family.section: dict(self.section), **sizes}


def read_pool_stack(family: Family, stack: Stack) -> ConfigLayer:
    """Check and merge all that the user gave."""
    prefix = f"{family.section}."

    def outdated(earlier: ConfigLayer, later: ConfigLayer) -> Iterator[str]:
        if prefix + family.own in later.values:
            yield from (prefix + key for key in (family.symbols, family.members, "seed"))

    layers = (read_layer(family.schema, _with_arrays(family, each)) for each in stack)
    return merge(layers, MergeRules(outdated=outdated))


def resolve(family: Family, stack: Stack) -> PoolConfig:
    prefix, given = f"{family.section}.", read_pool_stack(family, stack)
    settings = merge([ConfigLayer(flattened(family.schema())), given])
    with given.errors_with_location(prefix):
        section = _section(family, settings.section(prefix), given.section(prefix))
        pool = _pool(family, section)
    sizes = (settings.values[key] for key in ("length", "prompts", "seed"))
    return PoolConfig(family, pool, section, "length" in given.values, *sizes)


def _with_arrays(family: Family, document: Document) -> Document:
    own = f"{family.section}.{family.own}"
    keys = [own, f"{family.section}.weights", f"{family.section}.start"]
    loaded = with_arrays(document, keys, probabilities_in, lambda found: found)
    file, rows = (dict(leaves(each.data)).get(own, ()) for each in (document, loaded))
    if rows is not file and np.ndim(rows) == (3 if family is CHAINS else 2):
        members, *_, symbols = np.shape(rows)
        what = f"{counted(members, family.members)} of {counted(symbols, family.symbols)}"
        note_reading(family.section, [file], what)
    return loaded


def _section(family: Family, values: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings with their defaults, less those that a user's own members leave unused."""
    own = values.get(family.own)
    values.setdefault("weights", "random" if family is CHAINS and own is None else "equal")
    if own is None:
        return values
    for key, size in ((family.members, len(own)), (family.symbols, own.shape[-1])):
        if given.get(key, size) != size:
            raise MismatchError(key, f"is {given[key]}, but {family.own} has {size}")
        del values[key]
    if not (isinstance(values["weights"], str) and values["weights"] == "random"):
        if "seed" in given:
            raise MismatchError("seed", f"has nothing to draw, since you give the {family.own}")
        del values["seed"]
    return values


def _pool(family: Family, section: Mapping[str, Any]) -> Pool:
    own = section.get(family.own)
    rows = _drawn_rows(family, section) if own is None else _own_rows(family, own)
    members, _, symbols = rows.shape
    if (start := section.get("start")) is not None:
        if start.shape not in (shapes := ((symbols,), (members, symbols))):
            expected = " or ".join(map(str, shapes))
            raise MismatchError("start", f"has shape {start.shape}; expected {expected}")
        start = np.broadcast_to(_distributions("start", start), (members, symbols)).copy()
    elif family is CHAINS and not (unique := has_one_stationary(rows)).all():
        raise MismatchError(
            family.own,
            f"chain [{unique.argmin()}] has no unique stationary distribution to start from; give "
            "markov.start, the first state's probabilities",
        )
    rows.flags.writeable = False
    return Pool(rows, _weights(section, members), start)


def _drawn_rows(family: Family, section: Mapping[str, Any]) -> np.ndarray:
    """A smaller pool is the start of a larger one."""
    members, symbols = section[family.members], section[family.symbols]
    contexts = symbols if family is CHAINS else 1
    what = f"{members:,} {family.members} of {symbols:,} {family.symbols}"
    check_memory(8 * _COPIES * members * contexts * symbols, what)
    rng = generator((section["seed"], TASK_POOL))
    return dirichlet(rng, section["alpha"], (members, contexts, symbols))


def _own_rows(family: Family, own: np.ndarray) -> np.ndarray:
    if family is CHAINS and own.shape[1] != own.shape[2]:
        raise MismatchError(family.own, f"has shape {own.shape}; expected (chains, states, states)")
    if not 2 <= own.shape[-1] <= family.max_symbols or len(own) > MAX_MEMBERS:
        limits = (
            f"2 to {family.max_symbols:,} {family.symbols}, and {MAX_MEMBERS:,} members at most"
        )
        raise MismatchError(family.own, f"has shape {own.shape}; expected {limits}")
    return _distributions(family.own, own).reshape(len(own), -1, own.shape[-1])


def _distributions(key: str, values: np.ndarray) -> np.ndarray:
    check_sums(key, values)
    return normalised(values)


def _weights(section: Mapping[str, Any], members: int) -> np.ndarray:
    weights = section["weights"]
    if isinstance(weights, str):
        if weights == "equal":
            return np.full(members, 1 / members)
        return normalised(1 - generator((section["seed"], POOL_WEIGHTS)).random(members))
    if len(weights) != members:
        raise MismatchError("weights", f"has {len(weights)} entries; the pool has {members}")
    if not weights.any():
        raise MismatchError("weights", "are all 0")
    return normalised(weights)
