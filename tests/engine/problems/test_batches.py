"""What a user's problem puts in a batch is used, or else the user hears of it."""

import numpy as np
import pytest

import iclbayes
from engine.problems.batches import check_draws
from iclbayes import InputError, InputWarning
from tests.tiny_results import Coin, Lines


def with_entries(kind, entries):
    """The problem, with `entries(rows, length)` added to every batch."""

    class Changed(kind):
        def training_batch(self, **sizes):
            count = len(range(sizes["size"])[sizes["rows"]])
            return super().training_batch(**sizes) | entries(count, sizes["length"])

        def validation_set(self, **sizes):
            return super().validation_set(**sizes) | entries(sizes["size"], sizes["length"])

    return Changed()


def evaluate(problem):
    return iclbayes.evaluate_references(problem, length=6, prompts=20)


def before_training(problem):
    check_draws(problem, seed=0, size=4, length=6)


@pytest.mark.parametrize("use", [evaluate, before_training])
@pytest.mark.parametrize("kind", [Coin, Lines])
@pytest.mark.parametrize(("name", "shorter"), [("attention_mask", 0), ("Loss_Mask", 1)])
def test_padding_is_refused(use, kind, name, shorter):
    problem = with_entries(kind, lambda rows, length: {name: np.tri(rows, length - shorter)})
    with pytest.raises(InputError, match=f"'{name}', but every position is scored"):
        use(problem)


@pytest.mark.parametrize(
    "entries",
    [
        lambda rows, length: {"mask": np.ones((rows, length), bool)},
        lambda rows, length: {"feature_mask": np.tri(rows, 2)},
        lambda rows, length: {"lengths": np.arange(rows)},
    ],
)
def test_an_entry_that_is_not_read_is_named_and_changes_nothing(entries):
    problem, (name,) = with_entries(Coin, entries), entries(1, 1)
    with pytest.warns(InputWarning, match=f"training_batch: ignores '{name}'"):
        before_training(problem)
    with pytest.warns(InputWarning, match=f"validation_set: ignores '{name}'"):
        assert evaluate(problem).loss.equals(evaluate(Coin()).loss)


@pytest.mark.parametrize(("kind", "name"), [(Coin, "tokens"), (Lines, "y")])
@pytest.mark.parametrize("pack", [list, lambda rows: np.array(rows, object)])
def test_sequences_of_several_lengths_are_refused(kind, name, pack):
    def ragged(rows, length):
        return {name: pack([[0] * (length - row % 2) for row in range(rows)])}

    with pytest.raises(
        InputError, match=f"{name} to be an array of numbers, with sequences of one"
    ):
        evaluate(with_entries(kind, ragged))
