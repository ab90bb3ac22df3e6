"""What the commands print and write, run inside this process."""

import logging

import numpy as np
import pandas as pd
import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st

import iclbayes
from engine.core import progress
from iclbayes import InputError
from iclbayes.cli import app
from tests.support import command, saved

QUICK = ["--k", "0..3", "--prompts", "50"]


pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")


@pytest.mark.parametrize(
    "flags", [[], ["--delta", "0", "--bounds", "--k", "0..999"], ["--k", "0..39"]]
)
def test_risk_prints_at_most_40_lines_with_its_landmarks(flags):
    outcome = command("risk", "--prompts", 300, "-o", "r.nc", *flags)
    result = iclbayes.load_result("r.nc")
    rows = dict(line.split()[:2] for line in outcome.stdout.splitlines()[1:])
    assert len(outcome.output.splitlines()) == 40
    assert f"{len(rows)} of {result.k.size:,} rows" in outcome.stderr
    assert {0, iclbayes.summarize(result).best_k.item(), result.k.values[-1]} <= set(map(int, rows))
    expected = result.learning_risk.sel(k=list(map(int, rows)))
    np.testing.assert_allclose(list(map(float, rows.values())), expected, rtol=1e-5)
    everything = command("risk", "--prompts", 300, "--all", *flags)
    assert len(everything.stdout.splitlines()) == 1 + result.k.size


def test_set_replaces_a_key_however_the_file_spelled_it(tmp_path):
    (tmp_path / "c.yaml").write_text("prior: {delta: 1}\ntask: {label_noise: 2}\nprecision: 0.1")
    changes = "prior.sigma_w=1/2", "task.label_noise=", "prompts=50", "k=[0, 3]", "task.w=[1,0,0]"
    found = saved("risk", "c.yaml", *(f"--set={change}" for change in changes))
    config = {"prior": {"delta_mu": 1, "sigma_w": 0.5}, "task": {"w": [1, 0, 0]}}
    assert found.equals(iclbayes.risk(config, k=[0, 3], prompts=50))
    found = saved("risk", "basis", "--set", "prior.dim=5", *QUICK)
    assert found.equals(
        iclbayes.risk({"prior": {"preset": "basis", "dim": 5}}, k="0..3", prompts=50)
    )


def test_set_comes_after_a_preset_or_a_shift_that_a_flag_names():
    sizes = {"k": "0..3", "prompts": 50}
    found = saved(
        "risk", "basis", "--preset", "tetrahedron", "--set=prior.weights=[1,9,1,1]", *QUICK
    )
    assert found.equals(iclbayes.risk({"prior.weights": [1, 9, 1, 1]}, **sizes))
    found = saved("evaluate", "gaussian", "--shift", "scaled-x", "--set=task.scale=3", *QUICK)
    config = {"prior.preset": "gaussian", "task": {"shift": "scaled-x", "scale": 3}}
    assert found.equals(iclbayes.evaluate_references(config, **sizes))


def test_set_serves_the_other_commands(tmp_path):
    sizes = {"length": 4, "prompts": 9}
    found = saved("evaluate", "urns", "--set", "urns.urns=3", "--length", 4, "--prompts", 9)
    assert found.equals(iclbayes.evaluate_references({"urns": {"urns": 3}}, **sizes))
    (tmp_path / "g.yaml").write_text("sweep:\n  prior.delta: [1, 2]\n  seed: [0, 1]")
    changes = "--set=sweep.prior.delta=[3, 4]", "--set=task.labels=zero"
    expected = {"task.labels": "zero", "sweep": {"prior.delta": [3, 4], "seed": [0, 1]}}
    assert saved("sweep", "g.yaml", *changes, *QUICK).equals(
        iclbayes.sweep(expected, k="0..3", prompts=50)
    )
    changes = "--set=training.steps=2", "--set=network.width=8", "--set=data.validation_size=4"
    command("train", "--preset", "regression-lstm", *changes, "--threads", 1, "-o", "run")
    run = iclbayes.load_run("run")
    assert (run.step, run.network.lstm.hidden_size) == (2, 8)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["risk", "--set", "prior.dleta=1"], "did you mean 'prior.delta'"),
        (["risk", "--set", "prior.delta="], "no such key to remove"),
        (["risk", "basis", "--preset", "octahedron", "--set", "prior.dim=5"], "prior.dim"),
        (["sweep", "g.yaml", "--set", "sweep.seed=0..2", "--seed", "5"], "--seed sets it too"),
        (["predict", "basis", "p.csv", "--set", "k=7"], "only the keys under prior"),
        (["risk", "--set", "seed"], "NAME=VALUE"),
        (["risk", "--set", "seed=1", "--set", "seed=2"], "twice"),
        (["risk", "--set", "prior.sigma_w=1", "--delta", "1"], "--delta sets it too"),
        (["sweep", "g.yaml", "--dry-run", "--set", "prior.delta_w=1"], "is swept"),
        (["sweep", "g.yaml", "--set", "seed=1", "-o", "g.yaml"], "also uses"),
    ],
)
def test_a_change_is_never_dropped(arguments, words, tmp_path):
    (tmp_path / "g.yaml").write_text("sweep:\n  prior.delta: [1, 2]")
    with pytest.raises(InputError, match=words):
        command(*arguments)


@given(st.integers(1, 10**6), st.integers(0, 10**9), st.integers(2, 200))
def test_k_takes_a_geometric_spacing(first, more, count):
    k = iclbayes.load_config(k=f"0, geomspace({first}, {first + more}, {count})").k
    assert k.tolist() == sorted({0, *(round(v) for v in np.geomspace(first, first + more, count))})


@pytest.mark.parametrize("text", ["geomspace(0, 9, 3)", "geomspace(1, 9)", "geomspace(9, 1, 3)"])
def test_a_bad_spacing_is_explained(text):
    with pytest.raises(InputError, match="geomspace"):
        iclbayes.load_config(k=text)


def test_a_risks_table_has_a_row_for_each_k():
    result = saved("risk", *QUICK, "--diagnostics", "--bounds")
    command("export", "out.nc", "-o", "out.csv")
    table = pd.read_csv("out.csv")
    assert table.k.tolist() == [0, 1, 2, 3]
    np.testing.assert_allclose(table.learning_risk, result.learning_risk)
    np.testing.assert_allclose(table["posterior_weight[2]"], result.posterior_weight[:, 2])


def test_a_sweeps_summary_gives_each_best_k_and_peak():
    config = {"prior.preset": "early-ascent", "sweep": {"prior.dim": [2, 3]}}
    summary = iclbayes.summarize(iclbayes.sweep(config, "s.nc", prompts=20_000))
    rows = [line.split() for line in command("summarize", "s.nc").stdout.splitlines()[-2:]]
    found = [[int(row[0]), int(row[1]), int(row[8]), row[-1]] for row in rows]
    assert found == [
        [d, summary.best_k.sel(dim=d), summary.peak_k.sel(dim=d), "yes"] for d in (2, 3)
    ]


@pytest.mark.parametrize("group", [[], ["ginc"]])
def test_help_cuts_no_summary_short(group):
    assert "..." not in command(*group, "--help").stdout.partition("Options:")[2]


def test_help_lists_every_command_once_under_a_question():
    text = command("--help").stdout.partition("What would Bayes do:")[2]
    listed = [line.split()[0] for line in text.splitlines() if line[2:3].strip() and line[0] == " "]
    assert sorted(listed) == sorted(typer.main.get_command(app).commands)


def test_without_a_terminal_a_long_run_logs_lines(monkeypatch, caplog):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    with caplog.at_level(logging.INFO, "iclbayes"):
        iclbayes.risk(k=0, prompts=50, progress=False)
        assert not caplog.text
        iclbayes.risk(k=0, prompts=50)
    assert "100% after" in caplog.text
