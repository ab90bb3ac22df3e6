"""The kinds of result. A new kind needs a row here, a report and a plot, and nothing else.

The functions are named and not imported, so that printing a result never loads matplotlib.
"""

import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from engine.core.io.table_layout import EVERYTHING, TableLayout

if TYPE_CHECKING:
    import xarray as xr


class ResultKind(NamedTuple):
    dims: tuple[str, ...]  # Every dimension that it may have, but for those that a sweep adds.
    headline: str | None  # The variable that stands for it, as in a grid's table and plot.
    report: str | None  # "module:function" in `iclbayes.reports`. It takes (result, every_row).
    plot: str | None  # "module:function" in `iclbayes.plotting`. It returns a figure.
    layout: TableLayout = EVERYTHING
    divided_by_d: tuple[str, ...] = ()  # The squared errors that `divide_by_d` applies to.
    can_be_a_point: bool = False  # Of a grid.
    is_swept: bool = False  # It has dimensions of the user's, so its plot takes style and variable.

    def report_function(self) -> Callable[..., None]:
        return pkgutil.resolve_name(f"iclbayes.reports.{self.report}")

    def plot_function(self) -> Callable[..., Any]:
        return pkgutil.resolve_name(f"iclbayes.plotting.{self.plot}")


_RISKS = "learning_risk", "retrieval_risk"
_BOUNDS = (
    *("learning_bound", "retrieval_bound", "zero_shot_bound"),
    *("theorem3_form", "theorem4_form", "lemma5_form"),
    *("learning_limit", "retrieval_limit", "learning_asymptote"),
)
_SCORES = (
    *(*_RISKS, "loss", "learning_excess", "retrieval_excess", "excess_loss"),
    *("gap", "model_gap", "bayes_gap", "pairwise_gap", "mixture_residual"),
)
_SNAPSHOTS = "step", "reference"
_FILTER = "hypothesis", "emitter"  # Of the state that `ginc_infer` continues from.
_CALIBRATION = "level", "bin"
_GINC_CELLS = "test", "predictor", "example_length", "n_examples", "position"
_BY_K = TableLayout(as_columns=("component",))
_BY_PREDICTOR = TableLayout(as_columns=("other", *_CALIBRATION), left_out=("mean_pairwise_gap",))
# The documents' thousands of positions would bury the few cells. Their means are written.
_BY_GINC_CELL = TableLayout(left_out=("position",))

KINDS = {
    "risk": ResultKind(
        ("k", "component"),
        "learning_risk",
        "risks:print_risks",
        "risk:draw",
        _BY_K,
        divided_by_d=(*_RISKS, *_BOUNDS),
    ),
    "sweep": ResultKind(
        ("k", "component"),
        "learning_risk",
        "risks:print_sweep",
        "sweep:draw",
        _BY_K,
        divided_by_d=(*_RISKS, *_BOUNDS),
        is_swept=True,
    ),
    "bounds": ResultKind(
        ("k", "component"),
        "learning_bound",
        "risks:print_bounds",
        "bounds:draw",
        _BY_K,
        divided_by_d=_BOUNDS,
    ),
    "posterior": ResultKind(
        ("prompt", "k", "component", "dim", "dim2"),
        "prediction",
        "posteriors:print_posterior",
        "posterior:draw",
    ),
    "scalar-demo": ResultKind(
        ("k", "component", "position", "mu"),
        "posterior_weight",
        "posteriors:print_scalar_demo",
        "scalar_demo:draw",
    ),
    "evaluation": ResultKind(
        ("test", "predictor", "other", "k", *_CALIBRATION),
        "mean_learning_risk",
        "scores:print_evaluation",
        "evaluation:draw",
        _BY_PREDICTOR,
        divided_by_d=_SCORES,
        can_be_a_point=True,
    ),
    "regression-comparison": ResultKind(
        ("test", "predictor", "other", "k", *_SNAPSHOTS, *_CALIBRATION),
        "mean_gap",
        "scores:print_regression_comparison",
        "training:draw_regression",
        _BY_PREDICTOR,
        divided_by_d=_SCORES,
        can_be_a_point=True,
    ),
    "pool-evaluation": ResultKind(
        ("test", "predictor", "pool", "position"),
        "mean_kl",
        "scores:print_pools",
        "pools:draw",
        can_be_a_point=True,
    ),
    "pool-comparison": ResultKind(
        ("test", "predictor", "pool", "position", *_SNAPSHOTS),
        "mean_gap",
        "scores:print_pools",
        "pools:draw",
        can_be_a_point=True,
    ),
    "comparison": ResultKind(
        ("test", "predictor", "other", "position", *_SNAPSHOTS, *_CALIBRATION),
        "mean_gap",
        "scores:print_scores",
        "training:draw_comparison",
        _BY_PREDICTOR,
        can_be_a_point=True,
    ),
    "mixture-fit": ResultKind(
        ("reference",), "mixture_weight", "scores:print_mixture", "mixture:draw"
    ),
    "ginc-parameters": ResultKind(
        ("concept", "entity", "next_entity", "property", "next_property", "state", "token"),
        "property_transition",
        "ginc:print_parameters",
        "ginc:draw_parameters",
    ),
    "ginc-inference": ResultKind(
        ("sequence", "position", "concept", "entity", "property", "token", *_FILTER),
        "concept_posterior",
        "ginc:print_inference",
        "ginc:draw_inference",
        TableLayout(left_out=_FILTER),
    ),
    "hmm-inference": ResultKind(
        ("sequence", "position", "member", "state", "token"),
        "member_posterior",
        "ginc:print_inference",
        "hmm:draw",
        TableLayout(as_columns=("token",), left_out=("log_forward",)),
    ),
    "ginc-score": ResultKind(
        ("document", "concept"), "loss", "ginc:print_score", "ginc:draw_score"
    ),
    "ginc-evaluation": ResultKind(
        _GINC_CELLS,
        "accuracy",
        "ginc:print_accuracies",
        "ginc:draw_evaluation",
        _BY_GINC_CELL,
        can_be_a_point=True,
    ),
    "ginc-comparison": ResultKind(
        (*_GINC_CELLS, "example_set", "ordering", *_SNAPSHOTS),
        "mean_gap",
        "ginc:print_accuracies",
        "training:draw_ginc",
        _BY_GINC_CELL,
        can_be_a_point=True,
    ),
    "ginc-orderings": ResultKind(
        ("predictor", "example_set", "ordering"),
        "accuracy",
        "ginc:print_orderings",
        "ginc:draw_orderings",
    ),
    "ginc-theory": ResultKind(
        ("true_concept", "concept", "example_length", "n_examples"),
        "kl",
        "ginc:print_theory",
        "ginc:draw_theory",
    ),
    "training": ResultKind(("step",), "val_gap", "networks:print_metrics", "training:draw_metrics"),
    "probe": ResultKind(
        ("network", "target", "layer", "position", "step"),
        "r2",
        "networks:print_probes",
        "probes:draw",
    ),
    "coherence": ResultKind(
        ("predictor", "symbol", "against", "prompt", "rollout", "parameter"),
        "order_spread",
        "coherence:print_coherence",
        "coherence:draw",
        TableLayout(as_columns=("symbol", "against"), left_out=("rollout",)),
    ),
    "language-model": ResultKind(
        ("k", "prompt", "label"),
        "retrieval_error",
        "networks:print_errors",
        "language:draw",
        TableLayout(left_out=("prompt", "label")),
    ),
    # `kind_of` adds what its points' kind has. If every run diverged, there is none.
    "grid": ResultKind(
        ("run", "network"),
        "diverged",
        "grids:print_grid",
        "grid:draw",
        TableLayout(left_out=("point_attributes",)),
        is_swept=True,
    ),
    # A sweep keeps this in place of a point's result. It holds only the reason.
    "diverged": ResultKind((), None, "grids:print_divergence", None),
    # Each figure has dimensions and a drawing of its own, which `iclbayes.figures` finds by name.
    "figure": ResultKind((), None, "figures:print_figure", None),
}
_UNKNOWN = ResultKind((), None, None, None)
# A swept key can end in the name of one of these variables.
_VARIABLES_OF_POINTS = "prompts", "diverged", "run_directory"


def kind_of(result: "xr.Dataset") -> ResultKind:
    """A result's row. A dataset of the user's own gets one with no report and no plot."""
    kind = KINDS.get(str(result.attrs.get("kind")), _UNKNOWN)
    if kind.is_swept and (point := KINDS.get(str(result.attrs.get("point_kind")))):
        left_out = kind.layout.left_out + point.layout.left_out
        return kind._replace(
            dims=kind.dims + point.dims,
            headline=point.headline,
            layout=point.layout._replace(left_out=left_out),
            divided_by_d=point.divided_by_d,
        )
    return kind


def names_in_grids() -> frozenset[str]:
    """The names that a grid needs for itself, which a swept key's coordinate must not take."""
    points = (kind for kind in KINDS.values() if kind.can_be_a_point)
    dims = (dim for kind in (*points, KINDS["grid"]) for dim in kind.dims)
    # A sweep has no networks, and only one with tests needs that name.
    return frozenset((*dims, *_VARIABLES_OF_POINTS)) - {"network", "test"}
