"""A run's record of the devices and the precision that trained it."""

import json

import pytest
import torch

import iclbayes
from iclbayes import InputError, InputWarning
from lightning_models.devices.choice import device_name, device_record
from lightning_models.runs.directory import RunDirectory
from lightning_models.training import callbacks, fit
from tests.lightning_models.training import tiny

CONFIG = tiny.config(training={"precision": "auto"})
ON_THE_CPU = {"device": "cpu", "precision": "float32"}


def edit(folder, change):
    record = json.loads((folder / "run.json").read_text())
    change(record)
    (folder / "run.json").write_text(json.dumps(record))


def test_auto_is_resolved_beside_the_config(tmp_path):
    for step in (1, 2):
        iclbayes.train(CONFIG, tmp_path, max_steps=step)
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["config"]["training"]["precision"] == "auto"
    assert record["stages"] == [{"from_step": 0, **ON_THE_CPU, "processes": 1, "threads": 1}]
    assert RunDirectory(tmp_path).device_record() == ON_THE_CPU


def test_a_resume_on_another_device_adds_a_stage(tmp_path, monkeypatch):
    with monkeypatch.context() as on_a_gpu:
        on_a_gpu.setattr(fit, "choose_precision", lambda *_: "bf16-mixed")
        on_a_gpu.setattr(callbacks, "device_name", lambda _: "cuda (A)")
        iclbayes.train(CONFIG, tmp_path, max_steps=2)
    with pytest.warns(InputWarning, match="was bf16 until step 2, and is float32"):
        iclbayes.train(CONFIG, tmp_path, max_steps=3)
    assert RunDirectory(tmp_path).device_record() == {
        "device": "cuda (A) from step 0, cpu from step 2",
        "precision": "bf16 from step 0, float32 from step 2",
    }


def test_only_what_is_known_and_was_kept_is_recorded(tmp_path):
    directory = RunDirectory(tmp_path)
    iclbayes.train(CONFIG, tmp_path, max_steps=2)
    edit(tmp_path, lambda record: record.pop("stages"))
    assert directory.device_record() == {}
    lost = {"from_step": 2, "device": "mps", "precision": "bf16", "processes": 1, "threads": 1}
    edit(tmp_path, lambda record: record.update(stages=[lost]))
    iclbayes.train(CONFIG, tmp_path, max_steps=3)
    assert directory.device_record() == {k: f"{v} from step 2" for k, v in ON_THE_CPU.items()}
    edit(tmp_path, lambda record: record.update(stages=[{"from_step": "x"}]))
    with pytest.raises(InputError, match=r"^.*run\.json: not a run's record.*$"):
        iclbayes.train(CONFIG, tmp_path)


def test_a_network_has_a_record_too(monkeypatch):
    assert device_record(torch.nn.Identity()) == ON_THE_CPU
    assert device_record(torch.nn.Linear(1, 1).bfloat16())["precision"] == "bfloat16"
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: f"Card {device.index}")
    assert device_name(torch.device("cuda", 1)) == "cuda (Card 1)"
