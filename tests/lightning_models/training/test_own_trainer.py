"""Our modules and data in a user's own Trainer, and users' networks in ours."""

import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import LambdaCallback, ModelCheckpoint
from torch import nn

import iclbayes
from iclbayes import InputError, InputWarning
from tests.lightning_models.training import tiny

pytestmark = pytest.mark.filterwarnings("error::iclbayes.InputWarning")


def fit(network=None, ckpt_path=None, settings=None, data=None, **options):
    torch.manual_seed(0)
    network = network or iclbayes.LSTM(dim=3, width=8, dropout=0.2)
    kind = iclbayes.GincModule if data else iclbayes.RegressionModule
    module = kind(network, **settings or {})
    quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)
    defaults = {"enable_checkpointing": False, "val_check_interval": 2, "accelerator": "cpu"}
    trainer = Trainer(**quiet | defaults | options)
    data = data or iclbayes.RegressionData(length=4, batch_size=4, validation_size=4)
    trainer.fit(module, data, ckpt_path=ckpt_path)
    return trainer


@pytest.mark.parametrize(
    "length", [{"max_steps": 8}, {"max_epochs": 2, "limit_train_batches": 4, "max_steps": 99}]
)
@pytest.mark.parametrize(
    ("schedule", "decay"),
    [
        ("constant", np.ones(6)),
        ("Linear", 1 - np.arange(6) / 6),
        ("cosine", (1 + np.cos(np.pi * np.arange(6) / 6)) / 2),
    ],
)
def test_the_schedule_spans_the_fit(length, schedule, decay):
    rates = []
    record = LambdaCallback(
        on_train_batch_start=lambda t, *_: rates.append(t.optimizers[0].param_groups[0]["lr"])
    )
    settings = {"schedule": schedule, "warmup_steps": 2, "learning_rate": 0.1}
    fit(settings=settings, callbacks=[record], **length)
    np.testing.assert_allclose(rates, 0.1 * np.array([0.5, 1, *decay]))


def test_a_schedule_without_an_end_is_refused():
    with pytest.raises(InputError, match="last step"):
        fit(settings={"schedule": "cosine"}, max_epochs=3)


def test_a_resume_with_numpy_settings_and_dropout_ends_with_the_same_weights(tmp_path):
    settings = {
        "learning_rate": np.logspace(-3, -2, 2)[1],
        "steps": np.int64(8),
        "schedule": "linear",
    }
    fit(settings=settings, max_steps=4).save_checkpoint(tmp_path / "half.ckpt")
    resumed = fit(settings=settings, max_steps=8, ckpt_path=tmp_path / "half.ckpt")
    whole = fit(settings=settings, max_steps=8)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_a_resume_from_the_middle_of_a_step_gets_a_warning(tmp_path):
    options = {"accumulate_grad_batches": 2, "val_check_interval": 3, "max_steps": 4}
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, save_on_train_epoch_end=False)
    whole = fit(callbacks=[saver], enable_checkpointing=True, **options)
    with pytest.warns(InputWarning, match="between the accumulated batches"):
        fit(ckpt_path=tmp_path / "step=1.ckpt", **options)
    resumed = fit(ckpt_path=tmp_path / "step=3.ckpt", **options)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_a_loaded_network_is_trained_in_training_mode():
    modes = []
    record = LambdaCallback(on_train_batch_end=lambda _, m, *__: modes.append(m.network.training))
    fit(iclbayes.LSTM(dim=3, width=8).eval(), max_steps=2, callbacks=[record])
    assert modes == [True, True]


class Recurrent(nn.Module):
    def __init__(self, bidirectional, tokens=False):
        super().__init__()
        self.embed = nn.Embedding(12, 3) if tokens else nn.Identity()
        self.gru = nn.GRU(3, 8, batch_first=True, bidirectional=bidirectional)
        self.read_out = nn.Linear(8 * (1 + bidirectional), 12 if tokens else 1)

    def forward(self, inputs):
        return self.read_out(self.gru(self.embed(inputs))[0])


@pytest.mark.parametrize("tokens", [False, True])
def test_a_network_that_looks_ahead_gets_a_warning(tokens):
    data = iclbayes.GincData(tiny.GINC, 8, 4, 4) if tokens else None
    fit(Recurrent(False, tokens), data=data, max_steps=1)
    with pytest.warns(InputWarning, match="not causal"):
        fit(Recurrent(True, tokens), data=data, max_steps=1)


def test_a_bare_network_gets_the_remedy_and_a_module_is_unwrapped():
    network, sizes = Recurrent(False), {"k": 2, "prompts": 4}
    with pytest.raises(InputError, match="regression_predictor"):
        iclbayes.evaluate(network, **sizes)
    wrapped = map(iclbayes.regression_predictor, (network, iclbayes.RegressionModule(network)))
    first, second = (iclbayes.evaluate(each, **sizes) for each in wrapped)
    assert first.identical(second)


def test_parameters_and_bfloat16_tensors_are_arrays():
    centres = nn.Parameter(torch.eye(2, dtype=torch.bfloat16))
    prior = iclbayes.Prior(centres, centres, sigma_w=centres[0, 0] / 2)
    assert (prior.w.tolist(), prior.sigma_w) == ([[1, 0], [0, 1]], 0.5)
    assert iclbayes.Task(centres[0], centres[1]).w.tolist() == [0, 1]
    model = iclbayes.GincModel(torch.tensor([[0, 1], [0, 2]]), centres, centres[None])
    assert model.entity_transition.tolist() == [[1, 0], [0, 1]]


def test_a_resume_names_the_settings_that_it_cannot_change(tmp_path):
    fit(max_steps=2).save_checkpoint(path := tmp_path / "half.ckpt")
    with pytest.warns(InputWarning, match="learning_rate: a resume keeps the checkpoint's 0.001"):
        resumed = fit(settings={"learning_rate": 0.5}, max_steps=3, ckpt_path=path)
    assert resumed.model.hparams.learning_rate == resumed.optimizers[0].param_groups[0]["lr"]
    with pytest.raises(InputError, match="only with adamw"):
        fit(settings={"optimizer": "muon"}, max_steps=3, ckpt_path=path)
