"""The logic of `make gpu-check`, at toy sizes on a CPU."""

import sys

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import gpu_check
from iclbayes.training_configs import load_train_config
from lightning_models.training.fit import build_data, build_module


def test_the_count_of_operations_is_torchs():
    config = load_train_config({"preset": "paper-raventos", "data": {"batch_size": 2}})
    with FlopCounterMode(display=False) as counter:
        build_module(config, 1).loss(next(build_data(config).batches())).backward()
    expected = 2 * 31 * gpu_check.flops_per_token(config)
    assert counter.get_total_flops() == pytest.approx(expected, rel=0.05)


@pytest.mark.slow
def test_the_stages_report_their_numbers(tmp_path, capsys, monkeypatch):
    compiled = []
    monkeypatch.setattr(torch.nn.Module, "compile", lambda network: compiled.append(network))
    for stage in gpu_check.STAGES.values():
        stage(tmp_path, True)
    output = capsys.readouterr().out
    assert "FAILED" not in output
    assert (output.count("| False |"), output.count("| True |"), len(compiled)) == (7, 6, 6)
    assert "| resumed | 0 |" in output
    assert "| 500 |" in output


def test_a_late_or_failed_stage_costs_only_itself(tmp_path, monkeypatch):
    scripts = {
        "late": "import time; print('begun', flush=True); time.sleep(99)",
        "failed": "exit('broken')",
        "sound": "print('a number')",
    }
    monkeypatch.setattr(
        gpu_check, "command_of", lambda name, *_: [sys.executable, "-c", scripts[name]]
    )
    assert not gpu_check.write_report(tmp_path / "r.md", True, {"late": 2, "failed": 9, "sound": 9})
    _, late, failed, sound = (tmp_path / "r.md").read_text().split("## ")
    assert all(words in late for words in ("DID NOT PASS", "begun", "Interrupted after 2 s"))
    assert all(words in failed for words in ("DID NOT PASS", "broken"))
    assert all(words in sound for words in ("passed", "a number"))
