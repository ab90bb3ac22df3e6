"""A third problem, which the source has never heard of, trains and compares."""

import numpy as np
import pytest

import iclbayes
from iclbayes import InputError, compare, load_run, train
from tests.lightning_models.training import tiny
from tests.support import assert_within_errors

CONFIG = tiny.config(
    architecture="lstm",
    network={"dropout": 0},
    data={"batch_size": 32},
    training={"steps": 200, "validate_every": 50},
)


class NoisyConstant:
    """Each sequence's labels are one N(0, 1) number plus noise. The inputs tell nothing."""

    def __init__(self, noise=0.5):
        self.noise, self.inputs = noise, {"dim": 1}

    def settings(self):
        return {"noise": self.noise}

    def draw(self, key, size, length):
        rng = np.random.default_rng(key)
        y = rng.normal(size=(size, 1)) + self.noise * rng.normal(size=(size, length))
        return {"x": np.ones((size, length, 1)), "y": y}

    def training_batch(self, *, seed, step, size, length, rows):
        return {k: v[rows] for k, v in self.draw([seed, 1, step], size, length).items()}

    def validation_set(self, *, seed, size, length, context):
        return self.draw([seed, 2], size, length)

    def predictors(self):
        def bayes(x, y):
            return (y.cumsum(axis=1) - y) / (np.arange(y.shape[1]) + self.noise**2)

        return {"bayes": bayes, "zero": lambda x, y: 0 * y}


def test_it_trains_resumes_and_compares(tmp_path):
    problem = NoisyConstant()
    assert isinstance(problem, iclbayes.Problem)
    train(CONFIG, tmp_path, problem=problem, max_steps=20)
    metrics = train(problem, tmp_path)
    assert load_run(tmp_path).step == 200
    assert metrics.val_gap[-1] < 0.2 * metrics.val_gap[0]

    result = compare(tmp_path, problem=problem, prompts=4000)
    posterior_variance = 1 / (1 + np.arange(6) / 0.25)
    assert_within_errors(result.sel(predictor="bayes"), "loss", 0.25 + posterior_variance)
    assert_within_errors(result.sel(predictor="zero"), "bayes_gap", 1 - posterior_variance)
    assert result.checkpoint_gap[-1] < 0.05 < result.checkpoint_gap[0]
    assert len(iclbayes.plot(result).axes) == 4


def test_its_references_are_scored_without_a_network():
    result = iclbayes.evaluate_references(NoisyConstant(), length=3)
    assert_within_errors(result.sel(predictor="zero"), "bayes_gap", [0, 4 / 5, 8 / 9])
    assert len(iclbayes.plot(result).axes) == 2


def test_a_run_needs_the_same_problem_again(tmp_path):
    train(CONFIG, tmp_path, problem=NoisyConstant(), max_steps=1)
    for use in (lambda **given: train(None, tmp_path, **given), lambda **g: compare(tmp_path, **g)):
        with pytest.raises(InputError, match="your own problem, NoisyConstant"):
            use()
        with pytest.raises(InputError, match=r"another problem\.settings\.noise"):
            use(problem=NoisyConstant(1))


@pytest.mark.slow
@pytest.mark.usefixtures("_forked_ranks")
def test_two_processes_match_one(tmp_path):
    for devices in (1, 2):
        train(
            CONFIG, tmp_path / str(devices), problem=NoisyConstant(), max_steps=9, devices=devices
        )
    tiny.assert_same_weights(tmp_path / "1", tmp_path / "2", 1e-4)
