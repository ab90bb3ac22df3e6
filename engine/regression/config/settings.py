"""The keys of a risk config."""

import re
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from engine.core.config.schema import Section
from engine.core.config.value_types import (
    Array,
    Choice,
    Integer,
    IntegerSet,
    NameList,
    Number,
    Seed,
    Switch,
)
from engine.core.errors import InputError, quoted
from engine.regression.config.presets import MAX_COMPONENTS, PRESETS
from engine.regression.covariances import Covariance
from engine.regression.prompts.shifts import SHIFTS

MAX_DIM = 1024
MAX_SCALE = 1e6

PresetName = Choice[Literal[*PRESETS]]  # type: ignore[valid-type]
Ratio = Annotated[Number, Field(ge=0, le=MAX_SCALE**2)]
Spread = Annotated[Number, Field(ge=0, le=MAX_SCALE)]
Scale = Annotated[Number, Field(ge=1 / MAX_SCALE, le=MAX_SCALE)]
PromptCount = Annotated[Integer, Field(ge=2, le=10**12)]


def coordinates(axes: int, columns: str | None = None, or_number: bool = False) -> Array:
    return Array(axes, -MAX_SCALE, MAX_SCALE, columns=columns, or_number=or_number)


def covariance(axes: int, columns: str) -> Covariance:
    return Covariance(axes, -(MAX_SCALE**2), MAX_SCALE**2, columns=columns)


def _hyphenated(name: object) -> object:
    return re.sub(r"[\s_]+", "-", name.strip()) if isinstance(name, str) else name


ShiftName = Annotated[Choice[Literal["none", *SHIFTS]], BeforeValidator(_hyphenated)]  # type: ignore[valid-type]


class PriorSettings(Section):
    preset: PresetName = Field(
        default="tetrahedron", description="The centres and the default task"
    )
    dim: Integer = Field(
        default=3, ge=1, le=MAX_DIM, description="Dimension of x, for presets that take it"
    )
    components: Integer = Field(
        default=16,
        ge=1,
        le=MAX_COMPONENTS,
        description="Number of centres, for presets that take it",
    )
    seed: Seed = Field(default=0, description="Draws the centres, for presets that take it")
    sparsity: Integer = Field(
        default=3, ge=1, le=MAX_DIM, description="Nonzero coordinates of w, for the `sparse` preset"
    )
    mu: Annotated[np.ndarray, coordinates(2, "mu")] | None = Field(
        default=None,
        description="Your own centres of the input mean, one per row, in place of a preset",
    )
    w: Annotated[np.ndarray, coordinates(2, "w")] | None = Field(
        default=None, description="Your own centres of the regression weights, one per row"
    )
    weights: Annotated[np.ndarray, Array(1, 1e-100, 1e100)] | None = Field(
        default=None, description="The components' weights, scaled to sum to 1. Equal if left out"
    )
    delta: Ratio = Field(default=1 / 16, description="Sets both `delta_mu` and `delta_w`")
    delta_mu: Ratio | None = Field(
        default=None, description="The variance ratio (sigma_mu / sigma_x)^2"
    )
    delta_w: Ratio | None = Field(
        default=None, description="The variance ratio (sigma_w / sigma_y)^2"
    )
    sigma_mu: Spread | None = Field(
        default=None,
        description="Standard deviation of mu about its centre, in place of `delta_mu`",
    )
    sigma_w: Spread | None = Field(
        default=None, description="Standard deviation of w about its centre, in place of `delta_w`"
    )
    sigma_x: Scale = Field(
        default=1.0, description="Standard deviation of the inputs in pretraining"
    )
    sigma_y: Scale = Field(
        default=1.0, description="Standard deviation of the label noise in pretraining"
    )
    w_covariance: Annotated[np.ndarray, covariance(3, "w")] | None = Field(
        default=None,
        description="In place of `sigma_w`: d variances, a matrix, or a matrix for each component",
    )
    x_covariance: Annotated[np.ndarray, covariance(2, "x")] | None = Field(
        default=None, description="In place of `sigma_x`: d variances, or a matrix of full rank"
    )
    ridge_sigma_w: Spread | None = Field(
        default=None,
        description="The spread of w that the ridge baseline assumes. The prior's if left out",
    )


def _own_or_section(value: Any) -> Any:
    if isinstance(value, str) and value.strip().lower() != "own":
        raise InputError(f"expected 'own', or a prior's keys under it, got {quoted(value)}")
    return {} if isinstance(value, str) else value


class TaskSettings(Section):
    mu: Annotated[np.ndarray, coordinates(1, "mu")] | None = Field(
        default=None, description="The task's input mean. The preset's if left out"
    )
    w: Annotated[np.ndarray, coordinates(1, "w")] | None = Field(
        default=None, description="The task's regression weights. The preset's if left out"
    )
    tau_x: Scale | None = Field(
        default=None,
        description="Standard deviation of the inputs: 1, or the sigma_x of `task.prior`",
    )
    label_noise: Spread | None = Field(
        default=None,
        description="Standard deviation added to labels: 0, or the sigma_y of `task.prior`",
    )
    target: Annotated[Integer, Field(ge=0, le=MAX_COMPONENTS - 1)] | None = Field(
        default=None,
        description="The component to retrieve. The first nearest in (mu, w) if left out",
    )
    prior: Annotated[PriorSettings | None, BeforeValidator(_own_or_section)] = Field(
        default=None,
        description="Each prompt draws its task from this: `own`, or keys as under `prior`",
    )
    labels: Choice[Literal["clean", "zero", "random"]] = Field(
        default="clean", description="The examples' labels, before any noise and bias"
    )
    label_bias: Number = Field(
        default=0.0,
        ge=-MAX_SCALE,
        le=MAX_SCALE,
        description="A constant added to the examples' labels",
    )
    query_shift: Annotated[float | np.ndarray, coordinates(1, "x", or_number=True)] = Field(
        default=0.0,
        description="Added to the query's mean: a vector, or one number for every coordinate",
    )
    query_tau_x: Scale | None = Field(
        default=None, description="Standard deviation of the query. `tau_x` if left out"
    )
    x_covariance: Annotated[np.ndarray, covariance(2, "x")] | None = Field(
        default=None, description="In place of `tau_x`: d variances, or a matrix of any rank"
    )
    shift: ShiftName | None = Field(default=None, description="One of Garg et al.'s shifts")
    scale: Scale | None = Field(
        default=None, description="The factor of `scaled-x` and `scaled-w`. 2 if left out"
    )
    shift_seed: Seed | None = Field(
        default=None, description="Draws the basis of `skewed` and `half-subspace`. 0 if left out"
    )


class RiskSettings(Section):
    prior: PriorSettings = Field(default=PriorSettings(), description="What the predictor assumes")
    task: TaskSettings = Field(
        default=TaskSettings(), description="Where the test prompts come from"
    )
    k: Annotated[np.ndarray, IntegerSet(0, 10**12)] = Field(
        default=np.arange(128),
        description="Numbers of examples: a range, a list, or both, as in 0..31,1e6",
    )
    prompts: PromptCount = Field(default=10**6, description="Prompts to average")
    precision: Annotated[Number, Field(ge=1e-9, le=1)] | None = Field(
        default=None, description="In place of `prompts`: the relative standard error to reach"
    )
    tolerance: Annotated[Number, Field(ge=1e-100, le=1e100)] | None = Field(
        default=None, description="With `precision`: an absolute error that is also enough"
    )
    max_prompts: PromptCount = Field(
        default=10**8, description="The most that `precision` uses at one k"
    )
    seed: Seed = Field(default=0, description="Draws the prompts")
    predictors: Annotated[list[str], NameList()] | None = Field(
        default=None, description="For `evaluate` and `compare`: the baselines to run, by name"
    )
    diagnostics: Switch = Field(
        default=False, description="Add posterior weights, Psi and distances"
    )
    bounds: Switch = Field(default=False, description="Add upper bounds and the limits at large k")
