"""Run directories: training, stopping, resuming and comparing."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch

import iclbayes
from iclbayes import InputError, RunError, compare, load_run, train
from tests.lightning_models.training import tiny
from tests.support import COMMAND, DATA, assert_refused, command, run, started, wait_until


@pytest.mark.parametrize("architecture", ["transformer", "lstm"])
@pytest.mark.parametrize("problem", ["regression", "ginc"])
@pytest.mark.slow
def test_the_gap_to_bayes_falls(tmp_path, problem, architecture, monkeypatch):
    monkeypatch.setattr("hmm_ginc.comparison._MAX_PROMPTS_PER_ORDERING", 2)
    monkeypatch.setattr("hmm_ginc.baselines._COUNTED_DOCUMENTS", (20, 1024))
    changes = {
        "training": {"steps": 256, "validate_every": 32, "snapshots": 6},
        "data": {"batch_size": 32},
    }
    metrics = train(tiny.config(problem, architecture, **changes), tmp_path)
    assert metrics.val_gap[-1] < 0.8 * metrics.val_gap[0]
    result = compare(tmp_path, prompts=400 if problem == "regression" else 20, threads=1)
    assert result.step.values.tolist() == [4, 8, 16, 32, 64, 128, 256]
    if problem == "regression":
        gaps = result.checkpoint_gap.mean("k")
        assert (result.bayes_gap.dims, result.sizes["k"]) == (("k",), 6)
        assert {"model", "bayes", "ridge"} <= set(result.predictor.values)
    else:
        gaps = result.checkpoint_val_loss - result.val_loss.sel(predictor="strict")
        assert abs(gaps[-1] - metrics.val_gap[-1]) < 1e-4
        is_marked = result.too_long.sel(predictor="model")
        assert is_marked.sum() == (2 if architecture == "transformer" else 0)
        assert (result.accuracy.sel(predictor="model").isnull() == is_marked).all()
        assert result.ordering_accuracy.sizes["ordering"] == 24
    assert 0 < gaps[-1] < 0.5 * gaps[0]
    iclbayes.save_result(result, tmp_path / "c.nc")
    for drawn in (tmp_path / "c.nc", metrics):
        iclbayes.plot(drawn, tmp_path / "c.png")


@pytest.mark.parametrize(
    "config",
    [
        tiny.config(device={"accumulate": 2}),
        tiny.config("ginc", "lstm", training={"steps": None, "epochs": 15}),
    ],
)
def test_stops_by_max_steps_end_with_the_same_weights(tmp_path, config):
    whole = train(config, tmp_path / "whole")
    for step in (1, 7, 10, 10, 4):
        train(config, tmp_path / "parts", max_steps=step)
    assert load_run(tmp_path / "parts").step == 10
    parts = train(None, tmp_path / "parts")
    tiny.assert_same_weights(tmp_path / "whole", tmp_path / "parts")
    assert parts.step.values.tolist() == [1, 7, 10, 20, 30]
    assert parts.val_loss.sel(step=whole.step).equals(whole.val_loss)


@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.slow
@pytest.mark.usefixtures("_forked_ranks")
def test_sigterm_and_sigkill_end_with_the_same_weights(tmp_path, devices):
    total = 200 if devices == 1 else 100  # Enough time for the signals; ranks step more slowly.
    config = tiny.config(
        training={"steps": total, "validate_every": 10}, device={"count": devices, "accumulate": 2}
    )
    (tmp_path / "c.json").write_text(json.dumps(config))
    broken, steps = tmp_path / "broken", [0]

    def last_row():
        path = broken / "metrics.csv"
        return (
            int("0" + (path.read_text().split()[1:] or [""])[-1].split(",")[0])
            if path.exists()
            else 0
        )

    for number, status in ((signal.SIGTERM, 130), (signal.SIGKILL, -9)):
        with started([*COMMAND, "train", tmp_path / "c.json", "-o", broken]) as process:
            wait_until(lambda: last_row() > steps[-1] + 10)
            if number == signal.SIGTERM:
                with pytest.raises(InputError, match="another process"):
                    train(config, broken)
            process.send_signal(number)
            assert process.wait(60) == status
        steps.append(load_run(broken).step)
    assert steps[0] < steps[1] < steps[2] < total
    assert train(config, broken).equals(train(config, tmp_path / "whole"))
    tiny.assert_same_weights(tmp_path / "whole", broken)


def test_a_diverging_run_keeps_its_last_good_checkpoint(tmp_path):
    rate = {
        "steps": 1000,
        "learning_rate": 3e3,
        "warmup_steps": 10**5,
        "validate_every": 5,
        "clip": 0,
    }
    with pytest.raises(RunError, match=r"diverged by step \d+.*checkpoint of step \d+ is kept"):
        train(tiny.config(training=rate), tmp_path)
    assert all(weight.isfinite().all() for weight in load_run(tmp_path).network.parameters())


def test_another_config_is_refused_but_another_device_is_not(tmp_path):
    train(tiny.config(), tmp_path, max_steps=2)
    before = (tmp_path / "checkpoints/last.ckpt").read_bytes()
    for change, key in (({"seed": 1}, "seed"), ({"prior": {"delta": 1}}, "prior.sigma_mu")):
        with pytest.raises(InputError, match=f"another {key}"):
            train(tiny.config(**change), tmp_path)
    with pytest.raises(InputError, match="holds no run"):
        train(tiny.config(), tmp_path / "checkpoints")
    assert (tmp_path / "checkpoints/last.ckpt").read_bytes() == before
    train(tiny.config(device={"accumulate": 2}, tensorboard=True), tmp_path, max_steps=4)
    assert load_run(tmp_path).step == 4
    assert list(tmp_path.glob("tensorboard/events*"))


def test_prompts_past_the_trained_length_are_refused_or_marked(tmp_path):
    train(tiny.config(), tmp_path / "t", max_steps=1)
    with pytest.raises(InputError, match="context holds up to 5"):
        compare(tmp_path / "t", k="0..6")
    train(tiny.config(architecture="lstm"), tmp_path / "l", max_steps=1)
    result = compare(tmp_path / "l", k=[5, 6], prompts=10, task={"prior": "own"})
    assert result.beyond_training.values.tolist() == [False, True]


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_format_1_resumes_and_bad_files_are_named(tmp_path):
    folder = shutil.copytree(DATA / "run-v1", tmp_path / "run")
    assert train(None, folder).step.values.tolist() == [1, 2]
    last = folder / "checkpoints/last.ckpt"
    for damage in (
        lambda: last.write_bytes(last.read_bytes()[:900]),
        lambda: torch.save(Payload(tmp_path / "ran"), last),
    ):
        damage()
        with pytest.raises(InputError, match=r"last\.ckpt: not a checkpoint"):
            train(None, folder)
    assert not (tmp_path / "ran").exists()
    (folder / "run.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="upgrade"):
        load_run(folder)


@pytest.mark.slow
def test_the_commands(tmp_path):
    (tmp_path / "c.json").write_text(json.dumps(tiny.config(training={"precision": "bf16"})))
    trained = run("train", "c.json", "--max-steps", 3, "-o", "r", cwd=tmp_path, check=True)
    assert (trained.stdout.splitlines()[-1].split()[0], trained.stderr) == ("3", "")
    with pytest.raises(InputError, match="also uses"):
        command("compare", tmp_path / "r", "-o", tmp_path / "r/checkpoints/last.ckpt")
    command("compare", tmp_path / "r", "--prompts", 50, "-o", tmp_path / "c.nc")
    assert iclbayes.load_result(tmp_path / "c.nc").equals(compare(tmp_path / "r", prompts=50))


def test_without_torch_train_says_what_to_install(tmp_path):
    code = "import sys; sys.modules['torch'] = None; from iclbayes.cli import main; main()"

    def without_torch(*arguments):
        command = [sys.executable, "-c", code, *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    assert_refused(without_torch("train", "-o", "r"), "iclbayes[train]")
    assert "architecture: lstm" in without_torch("presets", "ginc-lstm").stdout


@pytest.mark.gpu
@pytest.mark.parametrize("architecture", ["transformer", "lstm"])
@pytest.mark.parametrize("problem", ["regression", "ginc"])
def test_a_gpu_trains_resumes_and_agrees_with_the_cpu(tmp_path, problem, architecture):
    device = {"accelerator": "cuda", "compile": architecture != "lstm", "accumulate": 2}
    config = tiny.config(problem, architecture, device=device, training={"steps": 200})
    train(config, tmp_path, max_steps=15)
    metrics = train(config, tmp_path)
    assert metrics.val_gap[-1] < metrics.val_gap[0]
    name = "bayes_gap" if problem == "regression" else "val_loss"
    on_gpu, on_cpu = (compare(tmp_path, prompts=50, accelerator=a)[name] for a in ("cuda", "cpu"))
    np.testing.assert_allclose(on_gpu, on_cpu, rtol=0.02)


def test_a_resume_may_change_the_accumulation(tmp_path):
    config = tiny.config(
        network={"dropout": 0},
        training={"validate_every": 5, "optimizer": "adamw"},
        architecture="lstm",
    )
    whole = train(config, tmp_path / "whole")
    for parts, step in ((1, 13), (2, 15), (4, 22), (1, 30)):
        config["device"]["accumulate"] = parts
        metrics = train(config, tmp_path / "parts", max_steps=step)
    assert metrics.step.values.tolist() == sorted([13, 22, *whole.step.values])
    tiny.assert_same_weights(tmp_path / "whole", tmp_path / "parts", 1e-4)


def test_sigterm_while_a_resume_sets_up_is_an_interruption(tmp_path, monkeypatch):
    def signalled(data):
        signal.raise_signal(signal.SIGTERM)
        return original(data)

    train(tiny.config(), tmp_path, max_steps=1)
    original = iclbayes.ProblemData.validation_set
    monkeypatch.setattr(iclbayes.ProblemData, "validation_set", signalled)
    with pytest.raises(KeyboardInterrupt) as caught:
        train(None, tmp_path)
    assert f"is saved at step {load_run(tmp_path).step}," in caught.value.__notes__[0]


def test_a_ginc_run_that_blows_up_is_stopped_and_its_directory_reused(tmp_path):
    wild = {"optimizer": "adamw", "learning_rate": 3, "clip": 0, "schedule": "constant"}
    with pytest.raises(RunError, match="No checkpoint was saved"):
        train(tiny.config("ginc", training=wild), tmp_path)
    metrics = train(tiny.config("ginc"), tmp_path)
    assert load_run(tmp_path / "unfinished-1", 1).config.run.training.learning_rate == 3
    (tmp_path / "metrics.csv").write_bytes(b"\xff,")
    assert train(None, tmp_path).identical(metrics)
