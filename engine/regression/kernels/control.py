"""A control variate for each loss.

Let u be the posterior mean of w before the query is seen, minus the target. The loss is close to
(u'x)^2, whose mean over the query x is known: u'S u, with S the query's second moment.
"""

import numpy as np

from engine.regression.kernels.belief import AnchoredPrior, Belief, apply_covariance, mean_offset
from engine.regression.kernels.prompts import Prompt, PromptSource
from engine.simd.elementary import dot
from engine.simd.jit import subroutine
from engine.simd.lanes import LaneArray, Lanes, lane_array, lane_rows, splat


def control_rows(dim: int) -> tuple[np.ndarray, ...]:
    """Allocate u for learning, u for retrieval, and scratch space."""
    return lane_rows(dim, dim, dim)


@subroutine
def find_errors(
    prompt: Prompt,
    belief: Belief,
    mixture: AnchoredPrior,
    inputs: float,
    rows: tuple[np.ndarray, ...],
) -> None:
    """Compute u for both risks, from a belief that has seen `inputs` inputs but not the query."""
    learning, retrieval, offset = lane_array(rows[0]), lane_array(rows[1]), lane_array(rows[2])
    dim = len(mixture.anchor_w)
    mean_offset(belief, mixture, inputs, offset)
    apply_covariance(belief, offset, retrieval, dim)
    apply_covariance(belief, prompt.start_error, learning, dim)
    for i in range(dim):
        learning[i] += retrieval[i] + prompt.noise_shift[i]
        retrieval[i] += prompt.retrieval_error[i]


@subroutine
def control(prompt: Prompt, source: PromptSource, error: LaneArray) -> Lanes:
    """(u'x)^2 - u'S u for the latest input."""
    dim, at_mean = len(source.query_shift), splat(0.0)
    for i in range(dim):
        at_mean += error[i] * (prompt.mu[i] + source.query_shift[i])
    at_query = dot(error, prompt.x, dim)
    return at_query * at_query - at_mean * at_mean - source.query_tau_x**2 * dot(error, error, dim)
