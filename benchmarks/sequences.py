"""Exact Bayes on 1,000 prompts of 256 tokens, beside hmmlearn and batched NumPy, on one thread."""

from functools import partial
from typing import Any

import numpy as np
from hmmlearn.hmm import CategoricalHMM
from threadpoolctl import threadpool_limits

import iclbayes
from benchmarks import sequences_in_numpy
from benchmarks.harness import best_seconds, describe_machine, row, table
from engine.core.resources import thread_limit

PROMPTS, LENGTH = 1000, 256
ROUNDS = 20  # Some jobs take 2 ms, so a few rounds are too noisy.


def random_hmm(states: int, symbols: int) -> CategoricalHMM:
    rng = np.random.default_rng(0)
    model = CategoricalHMM(states, n_features=symbols, implementation="scaling")
    model.startprob_ = rng.dirichlet(np.ones(states))
    model.transmat_ = rng.dirichlet(np.ones(states), states)
    model.emissionprob_ = rng.dirichlet(np.ones(symbols), states)
    return model


def in_batches(name: str, settings: Any, tokens: np.ndarray, size: int) -> np.ndarray:
    function = getattr(sequences_in_numpy, name)
    return np.concatenate(
        [function(part, **settings) for part in np.split(tokens, PROMPTS // size)]
    )


def measure(name: str, problem: Any, against: str, *peers: Any) -> None:
    """The last column times the same number of tokens in sequences 8 times as long."""
    bayes, tokens = problem.predictors()["bayes"], problem.sample(PROMPTS, LENGTH)["tokens"]
    longer = problem.sample(PROMPTS // 8, 8 * LENGTH)["tokens"]
    jobs = (
        partial(bayes, tokens),
        partial(bayes, longer),
        *(partial(each, tokens) for each in peers),
    )
    ours, at_length, *others = best_seconds(*jobs, rounds=ROUNDS)
    rate = f"{tokens.size / ours / 1e6:.3g}"
    row(name, rate, against, f"{min(others) / ours:.1f}x", f"{at_length / ours:.1f}x")


if __name__ == "__main__":
    describe_machine()
    table("Source", "M tokens/s", "Against", "Speed-up", "Time a token, at 8 times the length")
    with threadpool_limits(1), thread_limit(1):
        for name in ("ngram", "context_tree", "switching"):
            problem: Any = iclbayes.load_problem(name)
            peers = [partial(in_batches, name, problem.section, size=size) for size in (200, 1000)]
            tokens = problem.sample(PROMPTS, 40)["tokens"]
            np.testing.assert_allclose(problem.predictors()["bayes"](tokens), peers[0](tokens))
            measure(f"`{name}`", problem, "NumPy", *peers)
        for states, symbols in ((3, 3), (64, 16)):
            model = random_hmm(states, symbols)

            def score(tokens: np.ndarray, model: CategoricalHMM = model) -> Any:
                return model.score(tokens.reshape(-1, 1), [LENGTH] * PROMPTS)

            measure(f"`hmm`, {states} states", iclbayes.load_problem(model), "hmmlearn", score)
