"""Exact inference on given sequences, under any HMM or mixture of HMMs."""

import json
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from engine.core.config.documents import to_json
from engine.core.config.reruns import records_arguments
from engine.core.errors import InputError, warn
from engine.core.io.results import ResultLike, labelled
from engine.core.resources import check_memory, thread_limit
from engine.problems.token_predictors import checked_ids
from hmm_ginc.any_hmm.problem import HMM
from hmm_ginc.continuing import earlier_inference

_LONG_NAMES = {
    "position": "tokens seen in this call",
    "member": "member of the mixture",
    "state": "hidden state",
    "token": "token",
    "length": "tokens in the sequence",
    "log_likelihood": "log probability of all the tokens so far",
    "impossible": "the tokens have probability 0 under every member",
    "member_posterior": "posterior probability of the member",
    "state_posterior": "posterior probability of the member and of the latest token's state",
    "next_token": "probability of the next token",
    "log_forward": "log probability of all the tokens, the member and the next token's state",
}


@records_arguments("config", "after")
def hmm_infer(
    config: Any, tokens: Any, *, after: ResultLike | None = None, threads: int | str | None = None
) -> xr.Dataset:
    """Run exact inference after every prefix of the given sequences.

    Parameters
    ----------
    config : str, path, mapping or object
        A config with an `hmm` section, its file, "mess3", a problem that `load_problem` made from
        one of those, or a fitted `hmmlearn.hmm.CategoricalHMM`.
    tokens : array_like, shape (sequences, length) or (length,)
        Token ids from 0. The sequences have one length.
    after : xarray.Dataset, str or path, optional
        An earlier result of this function, whose sequences these continue.
    threads : int, optional
        The number of CPU threads. The default is every available core.

    Returns
    -------
    xarray.Dataset
        `log_likelihood` (in nats) and `impossible` have dimensions (sequence, position), or
        (position,) for a single sequence. `member_posterior` adds (member,), `state_posterior`
        (member, state), and `next_token` (token,). Position t has seen t of these tokens. The state
        is the one that emitted the latest of them, so it is NaN at position 0. An impossible prefix
        has a log likelihood of -inf, and all its probabilities are 0.

    Examples
    --------
    >>> first = hmm_infer("mess3", [0, 0, 1])
    >>> hmm_infer("mess3", [1, 1], after=first).next_token[-1].values.round(2)
    array([0.12, 0.76, 0.12])
    """
    problem = HMM.load(config, None)
    model, given = problem.model, checked_ids(tokens, problem.model.symbols)
    ids = np.atleast_2d(given)
    if not len(ids):
        raise InputError("tokens: holds no sequences")
    before = np.broadcast_to(model.log_start, (len(ids), *model.start.shape))
    if after is not None:
        settings = json.loads(to_json(problem.settings()))
        earlier = earlier_inference(after, "hmm-inference", settings, len(ids))["log_forward"]
        if sorted(earlier.shape[1:]) != sorted(model.start.shape):
            raise InputError("after: needs every member and state, so pass it without cutting it")
        before = earlier.sortby(["member", "state"]).transpose(..., "member", "state").values
    elif ids.shape[1] == 1 < len(ids):
        warn(f"tokens: is read as {len(ids):,} sequences of one token; ravel a single sequence")
    width = 4 * (model.start.size + model.symbols + 2)
    check_memory(8 * ids.size * width, f"the distributions at {ids.size:,} positions")
    with thread_limit(threads):
        found = model.posterior(ids, before)

    total = logsumexp(before, axis=(1, 2))
    ahead = np.exp(before - np.where(total > -np.inf, total, 0)[:, None, None])
    by_position = {
        "log_likelihood": ((), total, found.log_likelihood),
        "member_posterior": (("member",), ahead.sum(axis=2), found.states.sum(axis=3)),
        "state_posterior": (("member", "state"), np.nan * ahead, found.states),
        "next_token": (("token",), np.tensordot(ahead, model.emissions), found.next_token),
    }
    result = xr.Dataset(
        {
            name: (("sequence", "position", *dims), np.concatenate([first[:, None], later], axis=1))
            for name, (dims, first, later) in by_position.items()
        }
    )
    result = result.assign_coords(
        {dim: np.arange(size) for dim, size in result.sizes.items() if dim != "sequence"}
    ).assign(
        impossible=result["log_likelihood"] == -np.inf,
        length=("sequence", np.full(len(ids), ids.shape[1])),
        log_forward=(("sequence", "member", "state"), found.log_forward),
    )
    result = result.isel(sequence=0) if given.ndim == 1 else result
    return labelled(result, "hmm-inference", problem.settings(), _LONG_NAMES)
