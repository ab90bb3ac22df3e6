"""A grid of risk configs, and the settings at each of its points."""

from dataclasses import dataclass
from typing import Any

from engine.core.config.documents import Document
from engine.core.config.layers import ConfigLayer, merge
from engine.core.config.schema import declared_keys
from engine.core.config.stack import StackLike
from engine.regression.config.merging import (
    RISK_RULES,
    read_risk_layer,
    read_risk_stack,
    risk_layer,
)
from engine.regression.config.resolve import flag_layer, load_risk_stack
from engine.regression.config.settings import RiskSettings
from engine.regression.risk.run import LONG_NAMES
from engine.sweeps.axes import Axes, SweptKeys, check_size, read_axes

MAX_POINTS = 10**7
_NOT_SCALAR = {"prior", "task", "mu", "w", "weights", "k", "diagnostics", "bounds"}
_NOT_SCALAR |= {"w_covariance", "x_covariance", "predictors"}
_KEYS = [key for key in declared_keys(RiskSettings) if key.rpartition(".")[2] not in _NOT_SCALAR]


@dataclass(frozen=True)
class Grid(Axes):
    base: ConfigLayer  # The file's settings, overridden by the flags.
    flags: ConfigLayer
    document: Document  # Gives the line of each swept key, for error messages.

    def layer(self, index: int) -> ConfigLayer:
        point = risk_layer(self.point(index), self.document)
        return merge([self.base, point, self.flags], RISK_RULES)


def load_grid(config: StackLike, **flags: Any) -> Grid:
    stack = load_risk_stack(config)
    given, flagged = read_risk_stack(stack.without(["sweep", "run"])), flag_layer(**flags)
    if "predictors" in given.values:
        raise given.error("predictors", "is for a sweep of evaluations; add 'run: evaluate'")

    def flag_replacing(key: str, value: Any) -> str | None:
        swept = risk_layer({key: value}, Document({}))
        for name, each in flags.items():
            flag = flag_layer(**{name: each})
            if merge([swept, flag], RISK_RULES).values.keys() <= flag.values.keys():
                return name
        return None

    others = declared_keys(RiskSettings).keys() - set(_KEYS)
    keys = SweptKeys(_KEYS, others, _read_value, _is_reserved)
    axes, placing = read_axes(stack, keys, flag_replacing)
    grid = Grid(axes, merge([given, flagged], RISK_RULES), flagged, placing)
    check_size(stack.file, grid, MAX_POINTS)
    return grid


def _read_value(key: str, item: Any) -> Any:
    read = read_risk_layer(Document({key: item})).values
    return read.get(key, read.get(f"{key}_w"))  # `delta` is read as delta_mu and delta_w.


def _is_reserved(name: str) -> bool:
    """Whether a result, or its summary, could have a variable or a coordinate of this name."""
    keys = declared_keys(RiskSettings)
    taken = {
        *LONG_NAMES,
        *(k.rpartition(".")[2] for k in keys),
        *(k.replace(".", "_") for k in keys),
    }
    return name.removesuffix("_stderr") in taken or name.startswith(
        ("best_", "peak_", "early_ascent")
    )
