"""Garg et al.'s curriculum, and training on users' prompts."""

import json

import numpy as np
import pytest

import iclbayes
from iclbayes import InputError, RegressionData, compare, train
from tests.lightning_models.training import tiny
from tests.support import DATA, assert_within_errors

PRIOR = {"preset": "gaussian", "dim": 3, "sigma_y": 0.1}
STAGES = {"every": 8, "first_dim": 1, "first_length": 2}


def squares(rng, prompts, length):
    x = rng.standard_normal((prompts, length, 3))
    return x, x[..., 0] ** 2


def test_the_stages_match_gargs_program_and_labels_follow_the_narrowed_inputs():
    data = RegressionData("gaussian", length=41, batch_size=2, curriculum=True)
    for step, (dims, points) in json.loads((DATA / "garg.json").read_text())["curriculum"].items():
        batch = data.training_rows(int(step), slice(2))
        x, y = batch["x"][0], batch["y"][0]
        assert x.shape == (points, 20)
        assert x.any(axis=0).tolist() == [True] * dims + [False] * (20 - dims)
        np.testing.assert_allclose(x @ np.linalg.lstsq(x, y)[0], y, atol=1e-5)
    assert data.validation_set()["x"].all()


def test_a_resume_inside_a_stage_is_exact(tmp_path):
    config = tiny.config(prior=PRIOR, curriculum=STAGES)
    whole = train(config, tmp_path / "whole")
    train(config, tmp_path / "parts", max_steps=13)
    train(None, tmp_path / "parts")
    tiny.assert_same_weights(tmp_path / "whole", tmp_path / "parts")
    without = {**config, "curriculum": False}
    assert train(without, tmp_path / "without").train_loss[0] > 1.5 * whole.train_loss[0]
    with pytest.raises(InputError, match="another curriculum"):
        train(without, tmp_path / "whole")


def test_a_presets_curriculum_can_be_switched_off(tmp_path):
    config = tiny.config(preset="paper-garg", curriculum=False)
    assert "curriculum" not in json.loads(train(config, tmp_path, max_steps=1).config)


def test_a_callable_trains_a_task_that_is_not_linear(tmp_path):
    config = tiny.config(prior=PRIOR, training={"steps": 200, "validate_every": 100})
    train(config, tmp_path, data=squares, max_steps=7)
    with pytest.raises(InputError, match="pass them again"):
        train(None, tmp_path)
    with pytest.raises(InputError, match="another data= callable"):
        train(None, tmp_path, data=lambda *sizes: [2 * each for each in squares(*sizes)])
    train(None, tmp_path, data=squares)
    with pytest.raises(InputError, match="give data= or a task"):
        compare(tmp_path)
    result = compare(tmp_path, data=squares, prompts=4000, checkpoints=False)
    assert_within_errors(result.sel(predictor="bayes", k=0), "learning_risk", 3)
    assert result.learning_risk.sel(predictor="model").mean() < 1.2  # The best constant has 2.
    assert iclbayes.plot(result).axes


def test_a_callable_that_cannot_follow_the_curriculum_is_refused():
    with pytest.raises(InputError, match="dims"):
        RegressionData({"prior": PRIOR}, data=squares, curriculum=STAGES)
    with pytest.raises(InputError, match="set x's later coordinates to 0"):
        RegressionData({"prior": PRIOR}, data=lambda *a, dims=3: squares(*a), curriculum=STAGES)


def test_a_prior_with_covariances_trains_and_comes_back(tmp_path):
    prior = {"preset": "sparse", "dim": 3, "sparsity": 1, "x_covariance": [4, 4, 4]}
    metrics = train(tiny.config(prior=prior, data={"validation_size": 4000}), tmp_path, max_steps=1)
    result = compare(tmp_path, prompts=4000).sel(predictor="bayes")
    assert_within_errors(result.sel(k=0), "learning_risk", 4)
    assert metrics.val_bayes_loss.item() == pytest.approx(
        result.learning_risk.mean().item(), rel=0.2
    )


def test_a_callable_that_ignores_its_rng_or_shifts_its_queries_is_caught():
    with pytest.warns(iclbayes.InputWarning, match="ignores its rng"):
        iclbayes.RegressionData(data=lambda rng, *sizes: iclbayes.sample_pretraining(None, *sizes))
    shifted = {"task": {"query_shift": 1}}
    with pytest.raises(InputError, match="queries of its own"):
        iclbayes.RegressionData(data=lambda rng, *sizes: iclbayes.sample_prompts(shifted, *sizes))
