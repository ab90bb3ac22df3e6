"""Two things that every Bayesian's predictions have on exchangeable data. Both give (prompts,)."""

import numpy as np

from engine.coherence.subjects import Subject
from engine.problems.protocol import Arrays


def order_spread(subject: Subject, prompts: Arrays, orders: np.ndarray) -> np.ndarray:
    """The variance over orders (prompts, order, example), summed over symbols. A query is last."""
    count, repeats, length = orders.shape
    rows, shuffled = np.arange(count)[:, None, None], {}
    for name, array in prompts.items():
        queries = np.broadcast_to(
            np.arange(length, array.shape[1]), (count, repeats, array.shape[1] - length)
        )
        places = np.concatenate([orders, queries], axis=2)
        shuffled[name] = array[rows, places].reshape(-1, *array.shape[1:])
    found = subject.last_of_possible(shuffled).reshape(count, repeats, -1)
    return np.asarray(found.var(axis=1, ddof=1).sum(axis=1))


def token_martingale_gap(subject: Subject, tokens: np.ndarray, now: np.ndarray) -> np.ndarray:
    """Exact, from one continuation for each symbol. `now` is the prediction after the tokens."""
    symbols = now.shape[1]
    longer = np.column_stack(
        [tokens.repeat(symbols, axis=0), np.tile(np.arange(symbols), len(tokens))]
    )
    following = subject.last({"tokens": longer}).reshape(len(tokens), symbols, symbols)
    return np.asarray(np.square(now - np.einsum("pa,pab->pb", now, following)).sum(axis=1))


def label_martingale_gap(
    subject: Subject, prompts: Arrays, others: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """How the mean at the query moves after one more pair, whose label the subject draws itself.

    `others` (prompts, draws, d) holds that pair's inputs. The mean moves of two independent halves
    of the draws are multiplied, which gives the square without bias.
    """
    count, draws, dim = others.shape
    x, y = (prompts[name].repeat(draws, axis=0) for name in ("x", "y"))
    asked = np.concatenate([x[:, :-1], others.reshape(-1, 1, dim)], axis=1)
    y[:, -1] = subject.draw_last_label({"x": asked, "y": y}, rng)
    longer = {"x": np.concatenate([asked, x[:, -1:]], axis=1), "y": np.pad(y, ((0, 0), (0, 1)))}
    moves = subject.last(longer).reshape(count, 2, draws // 2).mean(axis=2) - subject.last(prompts)
    return np.asarray(moves.prod(axis=1))
