"""The mistakes that are easy to make in a problem of one's own."""

import numpy as np
import pytest

import iclbayes
from iclbayes import InputError, InputWarning, ProblemData
from tests.lightning_models.training.test_own_problem import CONFIG, NoisyConstant


def with_batches(key):
    problem = NoisyConstant()

    def training_batch(*, seed, step, size, length, rows):
        return {k: v[rows] for k, v in problem.draw(key(seed, step), size, length).items()}

    problem.training_batch = training_batch
    return problem


def test_a_batch_that_ignores_its_rows_is_refused_before_anything_is_written(tmp_path):
    problem = NoisyConstant()
    problem.training_batch = lambda size, length, **_: problem.draw(0, size, length)
    with pytest.raises(InputError, match=r"training_batch: x has shape \(32, 6, 1\)"):
        iclbayes.train(CONFIG, tmp_path / "run", problem=problem)
    assert not (tmp_path / "run").exists()


def test_bad_seeding_is_noticed():
    with pytest.raises(InputError, match="same seed, step and row"):
        ProblemData(with_batches(lambda seed, step: None))
    with pytest.warns(InputWarning, match="same batch at every step"):
        ProblemData(with_batches(lambda seed, step: seed))
    with pytest.warns(InputWarning, match="repeats a training batch"):
        ProblemData(with_batches(lambda seed, step: [seed, step + 2]))


def test_a_baseline_without_a_prior_is_refused():
    problem = NoisyConstant()
    problem.predictors = lambda: {"ridge": iclbayes.ridge()}
    with pytest.raises(InputError, match="give it a prior"):
        ProblemData(problem).validation_set()


@pytest.mark.parametrize("document", [np.full(64, 0.5), np.full(64, 65_536), np.full(64, -1), {}])
def test_documents_must_be_token_ids(document):
    problem = NoisyConstant()
    problem.inputs, problem.training_documents = {"vocabulary": 3}, lambda: [document]
    with pytest.raises(InputError, match="training_documents: expected"):
        ProblemData(problem, 8, 2, fixed=True).training_rows(0, slice(2))


@pytest.mark.parametrize("preset", ["tetrahedron", "published"])
@pytest.mark.parametrize("rows", [slice(1, 8, 2), slice(None, None, -3)])
def test_our_problems_take_any_slice(preset, rows):
    problem, sizes = iclbayes.load_problem(preset), {"seed": 0, "step": 3, "size": 8, "length": 5}
    whole = problem.training_batch(**sizes, rows=slice(8))
    np.testing.assert_equal(
        problem.training_batch(**sizes, rows=rows), {k: v[rows] for k, v in whole.items()}
    )
