"""Networks, presets, and the Lightning pieces under a user's own Trainer."""

import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer
from torch import nn

import iclbayes
from iclbayes import LSTM, GincData, InputError, RegressionData, Transformer
from iclbayes.training_configs import load_train_config
from lightning_models.networks.layouts import interleave
from lightning_models.runs.directory import build_network
from lightning_models.training.muon import Muon, orthogonalised
from tests.lightning_models.training import tiny

QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}
pytestmark = pytest.mark.filterwarnings("ignore:::pytorch_lightning")


def test_tokens_are_interleaved_and_padded():
    tokens = interleave(torch.tensor([[[1.0, 2], [3, 4]]]), torch.tensor([[5.0, 6]]))
    assert tokens.tolist() == [[[1, 2], [5, 0], [3, 4]]]


@pytest.mark.parametrize(
    "make",
    [
        lambda **ends: Transformer(**ends, context=12),
        lambda **ends: Transformer(**ends, context=12, positions="rotary"),
        lambda **ends: LSTM(**ends, layers=2),
    ],
)
def test_networks_are_causal(make):
    torch.manual_seed(0)
    predictor, (x, y, *_) = (
        iclbayes.regression_predictor(make(dim=3)),
        iclbayes.sample_pretraining(None, 2, 6),
    )
    before = predictor(x, y)
    x[:, 4:], y[:, 3:] = 1, 1
    assert (predictor(x, y) == before).all(axis=0).tolist() == [True] * 4 + [False] * 2
    network, tokens = make(vocabulary=9), torch.arange(8)[None]
    assert (network(tokens) == network(tokens % 5)).all(dim=-1)[0].tolist() == [True] * 5 + [
        False
    ] * 3


def test_a_transformer_refuses_more_than_its_context():
    with pytest.raises(InputError, match="5 tokens exceed"):
        Transformer(vocabulary=3, context=4)(torch.zeros(1, 5, dtype=torch.long))


@pytest.mark.parametrize("vocabulary", [50, 100, 150])
@pytest.mark.parametrize(
    ("name", "millions"), [("4-layers", 29), ("12-layers", 85), ("16-layers", 115), ("lstm", 28)]
)
def test_parameter_counts_match_the_slides(name, millions, vocabulary):
    with torch.device("meta"):
        network = build_network(load_train_config(preset=f"paper-ginc-{name}-{vocabulary}"))
    assert sum(p.numel() for p in network.parameters()) == pytest.approx(millions * 1e6, rel=0.021)


@pytest.mark.parametrize(
    "preset", ["paper-noise-16", "paper-ginc-4-layers-50", "paper-ginc-lstm-50"]
)
@pytest.mark.slow
def test_each_paper_architecture_takes_a_step(preset):
    config = load_train_config(preset=preset)
    network = build_network(config)
    if "ginc" in preset:
        loss = iclbayes.GincModule(network).loss({"tokens": torch.arange(8)[None]})
    else:
        loss = iclbayes.RegressionModule(network).loss(
            {"x": torch.ones(1, 2, 3), "y": torch.ones(1, 2)}
        )
    loss.backward()
    torch.optim.SGD(network.parameters(), 1e-3).step()
    assert all(p.grad.any() and p.isfinite().all() for p in network.parameters())


@pytest.mark.parametrize("name", iclbayes.presets()["train"])
def test_a_printed_preset_is_that_preset(tmp_path, name):
    (tmp_path / "c.yaml").write_text(iclbayes.preset_config(name))
    printed, preset = load_train_config(tmp_path / "c.yaml"), load_train_config(preset=name)
    assert printed.first_difference(preset) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("network:\n  width: 30\n  heads: 4", "line 2: network.width: expected a multiple"),
        ("network: {architecture: lstm, heads: 2}", "network.heads: does not apply"),
        ("netwrok: {}", "line 1: .*did you mean 'network'"),
        ("training: {steps: 5, epochs: 2}", "contradicts training.steps"),
        ("training: {epochs: 2}", "is for GINC"),
        ("ginc: {}\nprior: {delta: 1}", "line 2: prior: contradicts"),
        ("ginc: nowhere", "line 1: ginc: is not a folder"),
        ("ginc:\n  model: {vocabulary: 1}", "line 2: model.vocabulary"),
        ("prior: {delta: -1}", "line 1: prior.delta"),
    ],
)
def test_bad_configs_are_named(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_train_config(tmp_path / "c.yaml")


class Linear(nn.Module):
    """A user's own network, which keeps what it is shown."""

    def __init__(self):
        super().__init__()
        self.layer, self.seen = nn.Linear(3, 1), []

    def forward(self, tokens):
        if self.training:
            self.seen.append(tokens)
        return self.layer(tokens)


def test_a_users_trainer_and_network_see_each_batch_once():
    network, data = Linear(), RegressionData(length=4, batch_size=6, validation_size=50)
    trainer = Trainer(max_epochs=2, limit_train_batches=4, accumulate_grad_batches=2, **QUIET)
    trainer.fit(module := iclbayes.RegressionModule(network), data)
    expected = np.concatenate([data.training_rows(step, slice(6))["x"] for step in range(4)])
    np.testing.assert_allclose(torch.cat(network.seen)[:, ::2], expected, rtol=1e-6)

    whole, metrics = data.validation_set(), trainer.callback_metrics
    errors = iclbayes.regression_predictor(module.network)(whole["x"], whole["y"]) - whole["y"]
    floor = iclbayes.bayes_predictor()(whole["x"], whole["y"]) - whole["y"]
    assert metrics["val_loss"] == pytest.approx(np.mean(errors**2), rel=1e-5)
    assert metrics["val_gap"] == pytest.approx(np.mean(errors**2) - np.mean(floor**2), rel=1e-4)


def test_an_epoch_shows_each_window_of_the_files_once(tmp_path):
    iclbayes.ginc_generate(tiny.GINC, tmp_path)
    windows = iclbayes.ginc_documents(tiny.GINC, 8, 64).tokens.reshape(-1, 16).tolist()
    for source in (tmp_path, tiny.GINC):
        data = GincData(source, length=16, batch_size=8, fixed=True)
        batches = data.batches()
        first, second = (
            torch.cat([next(batches)["tokens"] for _ in range(4)]).tolist() for _ in range(2)
        )
        assert first != second
        assert sorted(first) == sorted(second) == sorted(windows)


def test_gincs_floor_is_the_exact_loss_after_the_first_token():
    whole = GincData(tiny.GINC, validation_size=3, context=19).validation_set()
    logs = iclbayes.ginc_infer(tiny.GINC, whole["tokens"]).log_likelihood
    np.testing.assert_allclose(whole["bayes_loss"], (logs[:, 1] - logs[:, 20]) / 19)


@pytest.mark.parametrize("shape", [(40, 12), (12, 40)])
def test_muon_keeps_the_singular_vectors_and_evens_their_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 1e-4
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalised(matrix) @ right.T
    torch.testing.assert_close(core, core.diag().diag(), rtol=0, atol=1e-4)
    assert 0.6 < core.diag().min() < core.diag().max() < 1.25


def test_one_muon_step_equals_its_numpy_twin():
    torch.manual_seed(0)
    layer = nn.Linear(12, 20).double()
    layer(torch.randn(30, 12).double()).square().sum().backward()
    weight, bias = (each.detach().numpy().copy() for each in layer.parameters())
    gradient, bias_gradient = (each.grad.numpy().copy() for each in layer.parameters())
    Muon(layer, lr=0.1, weight_decay=0.5).step()

    left, values, right = np.linalg.svd(gradient, full_matrices=False)
    values /= np.linalg.norm(values)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    update = 0.2 * np.sqrt(20) * (left * values) @ right
    np.testing.assert_allclose(layer.weight.detach(), 0.95 * weight - 0.1 * update, atol=1e-9)
    adams = 0.95 * bias - 0.1 * np.sign(bias_gradient)
    np.testing.assert_allclose(layer.bias.detach(), adams, atol=1e-6)


class Reshaped(nn.Module):
    def __init__(self, change, **inputs):
        super().__init__()
        self.inner, self.change = LSTM(**inputs, width=4), change

    def forward(self, tokens):
        return self.change(self.inner(tokens))


@pytest.mark.parametrize(
    "change",
    [
        lambda out: out.reshape(4, 5, 1).expand(4, 5, 2),
        lambda out: out.reshape(4, 5)[:, -1],
        lambda out: out.reshape(4, 5)[:, ::2],
        lambda out: out.reshape(4, 5).T,
        lambda out: (out, None),
    ],
)
def test_a_wrong_regression_output_gives_one_line(change):
    x, y, network = torch.ones(4, 3, 2), torch.ones(4, 3), Reshaped(change, dim=2)
    for predict in (iclbayes.RegressionModule(network), iclbayes.regression_predictor(network)):
        with pytest.raises(InputError, match=r"^network: returned .*; expected .*\. .*$"):
            predict(x, y)


@pytest.mark.parametrize("shape", [(4, 5), (4, 5, 1), (4, 1, 5), (20,), (20, 1)])
def test_a_regression_output_may_be_flat_or_have_axes_of_one(shape):
    network = Reshaped(lambda _: torch.arange(20.0).view(shape), dim=2)
    found = iclbayes.RegressionModule(network)(torch.ones(4, 3, 2), torch.ones(4, 3))
    assert found[:2].tolist() == [[0, 2, 4], [5, 7, 9]]


@pytest.mark.parametrize("target", [{}, {"target": torch.ones(4, 5, 3) / 3}])
@pytest.mark.parametrize(
    "change", [lambda out: out[:, -1], lambda out: out.transpose(0, 1), lambda out: (out, None)]
)
def test_a_wrong_token_output_gives_one_line(change, target):
    module = iclbayes.GincModule(Reshaped(change, vocabulary=3))
    with pytest.raises(InputError, match=r"^network: returned .*; expected .*\. .*$"):
        module.loss({"tokens": torch.zeros(4, 6, dtype=torch.long), **target})


def test_a_noiseless_target_needs_the_problems_vocabulary():
    batch = {"tokens": torch.zeros(4, 6, dtype=torch.long), "target": torch.ones(4, 5, 3) / 3}
    with pytest.raises(InputError, match="vocabulary of 3"):
        iclbayes.GincModule(LSTM(vocabulary=5, width=4)).loss(batch)
