"""Networks that predict distributions."""

import numpy as np
import pytest
import torch
from torch import nn

import iclbayes
from iclbayes import InputError
from iclbayes.training_configs import load_train_config
from lightning_models.training.fit import build_data, build_module

SMALL = {
    "gp": {"kernels": {"kind": "rbf", "length": [0.3, 3]}},
    "network": {"layers": 1, "width": 12},
    "data": {"length": 4, "batch_size": 32, "validation_size": 64},
    "training": {"steps": 40, "warmup_steps": 0, "validate_every": 20, "snapshots": 1},
    "device": {"accelerator": "cpu", "threads": 1},
}


def config(**network):
    return SMALL | {"network": SMALL["network"] | network}


@pytest.mark.parametrize(
    "network",
    [
        {"architecture": "transformer", "output": "gaussian", "tokens": "interleaved"},
        {"architecture": "lstm", "output": "mixture", "components": 1},
        {"architecture": "attention-only", "output": "mixture"},
        {"architecture": "linear-attention", "output": "histogram", "bins": 2},
        {"architecture": "hugging-face", "options": {"model_type": "gpt2"}, "output": "histogram"},
    ],
)
def test_the_training_loss_is_the_log_loss_of_the_predictors_distribution(network):
    resolved = load_train_config(config(**network))
    module, batch = (
        build_module(resolved, 1).eval(),
        build_data(resolved).training_rows(0, slice(32)),
    )
    batch["y"][:2, -1] = -9, 9
    loss = module.loss({name: torch.tensor(each).float() for name, each in batch.items()})
    found = iclbayes.regression_predictor(module)(batch["x"], batch["y"])
    assert loss.item() == pytest.approx(-found.log_prob(batch["y"]).mean(), rel=1e-4)


def test_a_histogram_trains_resumes_compares_and_is_probed(tmp_path):
    settings = config(output="histogram", bins=8)
    iclbayes.train(settings, tmp_path, max_steps=20)
    last = iclbayes.train(settings, tmp_path).isel(step=-1)
    run = iclbayes.load_run(tmp_path)
    held_out = build_data(run.config).validation_set()
    x, y = held_out["x"], held_out["y"]
    own = -iclbayes.regression_predictor(run)(x, y).log_prob(y).mean()
    best = -iclbayes.predictive(run.config.problem, x, y).log_prob(y).mean()
    assert last.val_gap.item() == pytest.approx(own - best, abs=1e-5)
    np.testing.assert_allclose(run.network.borders[[2, 4, 6]], [-0.69, 0, 0.69], atol=0.08)
    result = iclbayes.compare(tmp_path, prompts=200)
    assert 0 < result.mean_excess_log_loss.sel(predictor="model") < 1
    assert iclbayes.probe(tmp_path, prompts=100).target.values.tolist() == ["kernel"]


def test_a_users_class_gets_its_outputs(tmp_path):
    def linear(dim, outputs):
        return nn.Sequential(nn.Linear(dim, outputs))

    settings = SMALL | {"network": {"architecture": "Mine", "output": "mixture", "components": 2}}
    iclbayes.train(settings, tmp_path / "a", code={"Mine": linear}, max_steps=1)
    assert iclbayes.load_run(tmp_path / "a", code={"Mine": linear}).network[0].out_features == 6
    with pytest.raises(InputError, match="an argument outputs"):
        iclbayes.train(settings, tmp_path / "b", code={"Mine": lambda dim: nn.Linear(dim, 1)})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preset": "regression-lstm-close", "network.output": "gaussian"}, "wrong spread"),
        ({"preset": "urns-lstm", "network.output": "gaussian"}, "is for vectors"),
        ({"network.bins": 9, "network.output": "mixture"}, "does not apply to the output"),
    ],
)
def test_settings_that_do_not_fit_an_output_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        load_train_config(settings)


def test_a_sweep_gives_each_output_its_own_size(tmp_path):
    grid = {"run": "train", "sweep": {"network.output": ["point", "histogram"]}}
    assert iclbayes.plan_sweep(config(bins=4) | grid, tmp_path / "s.nc").points == 2
