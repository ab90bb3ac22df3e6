"""Noiseless targets, and batches whose rows are drawn one by one."""

import json
import shutil

import numpy as np
import pytest
import torch

import iclbayes
from iclbayes import InputError, ProblemData, load_problem, train
from tests.lightning_models.training import tiny
from tests.support import DATA, random_model

COVARIANCES = {"preset": "sparse", "dim": 3, "sparsity": 2, "x_covariance": [4, 1, 2], "sigma_y": 1}


@pytest.mark.parametrize("prior", [random_model(0, 2, 3)[0], COVARIANCES])
def test_rows_drawn_alone_are_the_batchs_and_follow_the_prior(prior):
    data = ProblemData(load_problem({"prior": prior}), 2, 40_000, draws="by-row")
    whole = data.training_rows(3, slice(None))
    np.testing.assert_array_equal(data.training_rows(3, slice(7, 9))["y"], whole["y"][7:9])
    usual = iclbayes.sample_pretraining({"prior": prior}, 40_000, 2)
    products = []
    for x, y in (whole.values(), usual[:2]):
        columns = np.hstack([np.ones((40_000, 1)), x.reshape(40_000, -1), y, y * x[..., 0]])
        products.append(columns[:, :, None] * columns[:, None])
    error = np.sqrt(sum(each.var(axis=0) for each in products) / 40_000)
    assert (abs(products[0].mean(axis=0) - products[1].mean(axis=0)) <= 4.5 * error).all()


def test_a_new_run_records_its_draws_and_a_released_one_keeps_its_own(tmp_path):
    new = train(tiny.config(), tmp_path / "new", max_steps=1)
    assert json.loads(new.config)["data"]["draws"] == "by-row"
    old = train(tiny.config(data={"draws": "by-batch"}), tmp_path / "old", max_steps=1)
    assert old.train_loss != new.train_loss
    folder = shutil.copytree(DATA / "half-run-v1/regression", tmp_path / "released")
    config = json.loads((folder / "run.json").read_text())["config"]
    expected = np.loadtxt(DATA / "half-run-v1/regression-finished.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(train(config, folder).train_loss, expected[:, 2], rtol=1e-3)


@pytest.mark.parametrize("name", ["tetrahedron", "markov"])
def test_the_noiseless_gradient_has_the_same_mean_and_less_noise(name):
    problem = load_problem(name)
    torch.manual_seed(0)
    kind = iclbayes.GincModule if name == "markov" else iclbayes.RegressionModule
    module = kind(iclbayes.LSTM(**problem.inputs, width=4))
    data, gradients = ProblemData(problem, 8, 4, target="noiseless").batches(), []
    for _, batch in zip(range(300), data, strict=False):
        losses = module.loss(batch), module.loss({k: batch[k] for k in batch if k != "target"})
        assert losses[0].item() == pytest.approx(losses[1].item(), rel=1e-5)
        gradients.append(
            [torch.autograd.grad(each, module.network.read_out.bias)[0] for each in losses]
        )
    noiseless, sampled = np.array(gradients).transpose(1, 0, 2)
    noise = sampled - noiseless
    assert (abs(noise.mean(axis=0)) < 4.5 * noise.std(axis=0) / 300**0.5).all()
    assert noiseless.var() < sampled.var()


def test_the_target_reaches_a_run_and_is_refused_where_there_is_none(tmp_path):
    losses = [
        train(tiny.config(training={"target": target}), tmp_path / target, max_steps=10).val_loss
        for target in ("sampled", "noiseless")
    ]
    assert losses[0] != losses[1]
    with pytest.raises(InputError, match="no noiseless targets"):
        train(tiny.config("ginc", training={"target": "noiseless"}), tmp_path / "ginc")
    with pytest.raises(InputError, match="needs Prompts with a learning_target"):
        train(
            tiny.config(training={"target": "noiseless"}),
            tmp_path / "pairs",
            data=lambda rng, *size: (rng.normal(size=(*size, 3)), rng.normal(size=size)),
        )
