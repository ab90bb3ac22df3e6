"""A user's problem, network and predictors get all that ours get."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from pytorch_lightning.loggers import CSVLogger
from torch import nn

import iclbayes
from iclbayes import InputError, InputWarning, compare, load_run, train
from tests.support import ROOT, command, saved
from tests.tiny_results import OWN_DATA_RUN, Coin

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")

CODE = (ROOT / "examples/own_code.py").read_text()
CONFIG = {
    "problem": {"name": "DriftingCoin", "options": {"rate": 0.1}},
    "network": {"architecture": "GatedConv", "width": 4, "options": {"kernel": 2}},
    "data": {"length": 6, "batch_size": 8, "validation_size": 8},
    "training": {"steps": 4, "snapshots": 1, "validate_every": 2, "warmup_steps": 0},
    "device": {"accelerator": "cpu", "threads": 1},
}
GRID = {"run": "train", **CONFIG, "compare": {"prompts": 8}, "predictors": ["laplace"]}


def code(old="", new=""):
    assert old in CODE
    Path("mine.py").write_text(CODE.replace(old, new) if old else CODE)
    return "mine.py"


def weights(folder, **options):
    return load_run(folder, **options).network.state_dict()


def test_own_code_trains_resumes_compares_and_is_probed():
    Path("c.json").write_text(json.dumps(CONFIG))
    command("train", "c.json", "--code", code(), "--max-steps", 2, "-o", "run")
    for arguments in (["train", "-o", "run"], ["compare", "run"], ["probe", "run"]):
        with pytest.raises(InputError, match=r"--code FILE\.py"):
            command(*arguments)
    command("train", "-o", "run", "--code", code("class GatedConv", "# Mine.\nclass GatedConv"))
    train(CONFIG, "whole", code="mine.py")
    torch.testing.assert_close(
        *(weights(f, code="mine.py") for f in ("run", "whole")), rtol=0, atol=0
    )

    run = load_run("run", code="mine.py")
    assert run.network.convolution.weight.shape == (8, 4, 2)
    result = saved("compare", "run", "--code", "mine.py", "--predictors=laplace", "--prompts=9")
    problem = iclbayes.load_problem(CONFIG, code="mine.py")
    alone = iclbayes.evaluate(iclbayes.token_predictor(run.network), problem, length=6, prompts=9)
    assert result.kl.sel(predictor=["model", "bayes"]).equals(alone.kl)
    assert result.reference.values.tolist() == ["bayes", "laplace"]
    assert (result.parameters, result.step.values.tolist()) == (8 + 64 + 8 + 8 + 2, [2, 4])
    assert compare("run", problem=problem, code="mine.py", prompts=9).kl.equals(alone.kl)
    assert saved("probe", "run", "--code", "mine.py", "--prompts=40").target == "bias"


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [("[0.2, 0.8]", "[0.1, 0.9]", "problem"), ("- 1, 0)", "- 1, -0.0)", "network")],
)
def test_a_run_is_not_used_with_other_code(old, new, name):
    train(CONFIG, "run", code=code(), max_steps=2)
    with pytest.raises(InputError, match=f"another version of the code of its {name}"):
        train(CONFIG, "run", code=code(old, new))
    with pytest.raises(InputError, match="has changed since this run was trained"):
        compare("run", code="mine.py")


def test_a_problem_that_was_passed_as_an_object_warns_of_other_code():
    train(OWN_DATA_RUN, "run", problem=Coin(), max_steps=1)
    assert compare("run", code={"Coin": Coin}, prompts=4).equals(
        compare("run", problem=Coin(), prompts=4)
    )
    edited = type("Coin", (Coin,), {"draw": lambda self, *sizes: 1 - Coin.draw(self, *sizes)})
    with pytest.warns(InputWarning, match="code of its problem is not that"):
        train(None, "run", problem=edited())


class Recorder(nn.Module):
    """It has a tensor that no checkpoint holds, and a weight that it never uses."""

    def __init__(self, dim, context, heads, scale: float, layers=None):
        super().__init__()
        self.given = {"dim": dim, "context": context, "heads": heads, "scale": scale}
        self.given["layers"] = layers
        self.register_buffer("features", torch.randn(dim, 3), persistent=False)
        self.read_out, self.unused = nn.Linear(3, 1), nn.Linear(1, 1)

    def forward(self, tokens):
        return self.read_out(tokens @ self.features)


@pytest.mark.parametrize(("tokens", "dim", "context"), [("interleaved", 3, 7), ("paired", 7, 4)])
def test_a_network_gets_its_tokens_sizes_and_the_standard_ones_that_it_names(tokens, dim, context):
    network = {"architecture": "Recorder", "tokens": tokens, "options": {"scale": 2, "layers": [1]}}
    config, mine = {**OWN_DATA_RUN, "network": {**network, "heads": 5}}, {"Recorder": Recorder}
    metrics = train(config, "run", code=mine)
    run = load_run("run", code=mine)
    assert run.network.given == {
        "dim": dim,
        "context": context,
        "heads": 5,
        "scale": 2,
        "layers": [1],
    }
    batch = run.config.problem.validation_set(seed=0, size=4, length=4, context=None)
    errors = iclbayes.regression_predictor(run)(batch["x"], batch["y"]) - batch["y"]
    np.testing.assert_allclose(metrics.val_loss[-1], np.square(errors).mean(), rtol=1e-5)
    assert compare("run", code=mine, prompts=4).k.values.tolist() == [0, 1, 2, 3]
    assert train(json.loads(metrics.config), "again", code=mine).identical(metrics)


@pytest.mark.parametrize(
    ("network", "words"),
    [
        ({"architecture": "GatedConv", "options": {"kernal": 3}}, "did you mean 'kernel'"),
        ({"architecture": "GatedConv", "heads": 2}, "heads: does not apply"),
        ({"architecture": "GatedConv", "width": 2, "options": {"width": 3}}, "does not apply"),
        ({"architecture": "GatedConv", "options": {"vocabulary": 3}}, "cannot be an option"),
        ({"architecture": "GatedCon"}, "did you mean 'GatedConv'"),
        ({"options": {"kernel": 3}}, "takes no options"),
        ({"tokens": "paired"}, "is for vectors"),
    ],
)
def test_a_bad_network_is_refused_before_anything_is_written(network, words):
    with pytest.raises(InputError, match=words):
        train({**CONFIG, "network": network}, "run", code=code())
    assert not Path("run").exists()


def test_a_grid_trains_again_only_what_changed_code_made():
    grid = {**GRID, "sweep": {"problem.options.rate": [0.1, 0.2], "network.options.kernel": [3]}}
    first = iclbayes.sweep(grid, "s.nc", code=code())
    assert first.mean_gap.dims == ("rate", "kernel", "predictor")
    alone = {**CONFIG, "problem": {"name": "DriftingCoin", "options": {"rate": 0.2}}}
    train({**alone, "network": {"architecture": "GatedConv", "width": 4}}, "run", code="mine.py")
    expected = compare("run", code="mine.py", prompts=8, predictors="laplace")
    np.testing.assert_array_equal(first.loss.sel(rate=0.2, kernel=3), expected.loss)
    assert iclbayes.plan_sweep(json.loads(first.config), "s.nc", code="mine.py").saved_points == 2

    rescored = iclbayes.sweep(grid, "s.nc", code=code("[1]) + 3))", "[1]) + 4))"))
    assert rescored.run_directory.equals(first.run_directory)
    assert (rescored.mean_loss != first.mean_loss).values[0, 0].tolist() == [False, False, True]
    retrained = iclbayes.sweep(grid, "s.nc", code=code("[0.2, 0.8]", "[0.1, 0.9]"))
    assert (retrained.run_directory != first.run_directory).all()


def test_a_grid_over_architectures_says_what_else_differs_and_stores_it():
    names = ["GatedConv", "lstm"]
    grid = {**GRID, "sweep": {"network.architecture": names}, "urns": {"colours": 2}}
    del grid["problem"], grid["predictors"]
    with pytest.warns(InputWarning) as notes:
        result = iclbayes.sweep(grid, "s.nc", code=code())
    assert any("network.options.kernel" in str(note.message) for note in notes)
    assert result.parameters[0] == 90
    regression = {"run": "train", **OWN_DATA_RUN, "compare": {"prompts": 4}}
    regression["sweep"] = {"network.architecture": ["transformer", "lstm"]}
    with pytest.warns(InputWarning, match="also differ in training.learning_rate"):
        result = iclbayes.sweep(regression, "r.nc")
    assert result.learning_rate.values.tolist() == [5e-3, 4e-3]
    with pytest.raises(InputError, match="did you mean 'kernel'"):
        iclbayes.sweep({**grid, "network": {"options": {"kernal": 2}}}, "t.nc", code="mine.py")


@pytest.mark.slow
def test_workers_and_ranks_need_no_file(monkeypatch):
    """The code is gone before any other process starts."""
    monkeypatch.syspath_prepend(".")
    shutil.copy(code(), "coin_module.py")
    import coin_module

    for name in ("mine.py", "coin_module.py"):
        Path(name).unlink()
    shutil.rmtree("__pycache__", ignore_errors=True)
    grid = {**GRID, "sweep": {"seed": [1]}}
    spread = {**grid, "device": {"accelerator": "cpu", "count": 2}}
    result = iclbayes.sweep(spread, "s.nc", code=coin_module, workers=1)
    expected = iclbayes.sweep(grid, "here.nc", code=coin_module)
    np.testing.assert_allclose(result.loss, expected.loss, rtol=1e-4)


def test_networks_of_any_origin_get_the_same_prompts():
    train(OWN_DATA_RUN, "short")
    longer = {"length": 6, "batch_size": 4, "validation_size": 4}
    train({**OWN_DATA_RUN, "data": longer, "network": {"architecture": "lstm"}}, "long")
    mine = iclbayes.LSTM(dim=3, width=2)
    networks = {"a": "short", "b": "long", "loaded": load_run("long"), "mine": mine}
    result = compare(networks=networks, prompts=9)
    assert result.mean_gap.dims == ("network", "predictor")
    assert result.parameters.dims == ("network",)
    assert result.parameters.sel(network="mine") == sum(w.numel() for w in mine.parameters())
    for name, network in networks.items():
        alone = compare(network, problem=None if name != "mine" else {}, k="0..3", prompts=9)
        np.testing.assert_array_equal(result.loss.sel(network=name), alone.loss)
    assert not result.beyond_training.any()
    train({**OWN_DATA_RUN, "prior": {"delta": 1}}, "other")
    with pytest.raises(InputError, match="a and b have different problems"):
        compare(networks={"a": "short", "b": "other"})
    with pytest.warns(InputWarning, match="b was trained on another problem"):
        compare(networks={"a": "short", "b": "other"}, problem="tetrahedron", prompts=4)


def test_a_logger_gets_every_row_once():
    config = {**OWN_DATA_RUN, "training": {"steps": 3, "validate_every": 1}}
    loggers = [CSVLogger("logs", version=index) for index in range(2)]
    train(config, "run", logger=loggers[0], max_steps=1)
    metrics = train(config, "run", logger=[loggers[1]])
    rows = [
        np.genfromtxt(f"{each.log_dir}/metrics.csv", delimiter=",", names=True) for each in loggers
    ]
    for name in ("step", "train_loss", "val_gap"):
        np.testing.assert_array_equal(np.hstack([each[name] for each in rows]), metrics[name])
    assert "training.steps: 3" in Path(loggers[0].log_dir, "hparams.yaml").read_text()


def test_an_object_with_other_options_is_refused_even_if_its_settings_hide_them():
    mine = runpy.run_path(code('{"rate": self.rate}', "{}"))
    train(CONFIG, "run", code=mine, max_steps=2)
    with pytest.raises(InputError, match="draws other data"):
        train(None, "run", code=mine, problem=mine["DriftingCoin"](0.4))
    assert train(None, "run", code=mine, problem=mine["DriftingCoin"](0.1)).step[-1] == 4


def test_an_edited_file_beside_the_code_is_read_again():
    code("_BIASES = np.array([0.2, 0.8])", "from biases_beside import _BIASES")
    losses = []
    for biases in ("0.2, 0.8", "0.01, 0.99"):
        Path("biases_beside.py").write_text(f"import numpy\n_BIASES = numpy.array([{biases}])")
        config = {"problem": CONFIG["problem"], "prompts": 200}
        losses.append(iclbayes.evaluate_references(config, code="mine.py").mean_loss.item())
    assert losses[1] < losses[0] - 0.1
