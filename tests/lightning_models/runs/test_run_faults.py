"""A run keeps to its own settings, files and processes."""

import json
import shutil
import zipfile

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import iclbayes
from engine.regression.predictors import bayes
from iclbayes import InputError, InputWarning, compare, load_run, train
from iclbayes.training_configs import load_train_config
from lightning_models.devices.choice import choose_accelerator, choose_precision
from lightning_models.networks.architectures import ARCHITECTURES
from lightning_models.runs.checkpoints import load_tensors
from tests.lightning_models.training import tiny
from tests.support import DATA

CENTRE_2 = iclbayes.load_prior().w[2].tolist()
QUICK = {"k": 5, "prompts": 200}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    train(tiny.config(), folder := tmp_path_factory.mktemp("run"), max_steps=20)
    return folder


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def bayes_risks(result):
    return result[["learning_risk", "retrieval_risk"]].sel(predictor="bayes").to_array()


@pytest.mark.parametrize("task", [{"mu": CENTRE_2, "w": CENTRE_2}, {"prior": "own"}])
def test_another_task_is_scored_as_evaluate_scores_it(trained, task):
    for run, preset in ((trained, "tetrahedron"), (DATA / "half-run-v1/regression", "octahedron")):
        expected = bayes_risks(
            iclbayes.evaluate({}, {"task": task}, preset=preset, k=1, prompts=200)
        )
        found = compare(run, task=task, k=1, prompts=200, checkpoints=False)
        np.testing.assert_allclose(bayes_risks(found), expected)


def test_a_target_that_the_user_gave_is_kept(tmp_path):
    train(tiny.config(task={"target": 0}), tmp_path, max_steps=1)
    result = compare(tmp_path, task={"mu": CENTRE_2, "w": CENTRE_2}, **QUICK)
    assert result.retrieval_risk.sel(predictor="bayes") > 3


def test_a_task_files_other_settings_are_never_dropped_in_silence(trained, tmp_path):
    (path := tmp_path / "t.yaml").write_text("task: {prior: own}\nprior: {delta: 1}")
    with pytest.raises(InputError, match=r"t\.yaml, line 2: prior: differs"):
        compare(trained, task=path)
    path.write_text("task: {prior: own}\nprior: {delta: 1/16}\nseed: 4")
    with pytest.warns(InputWarning, match="leaves out seed"):
        found = compare(trained, task=path, **QUICK)
    assert found.equals(compare(trained, task={"prior": "own"}, **QUICK))


@pytest.mark.parametrize("ginc", [{"preset": "vocabulary-150"}, "vocabulary-150"])
def test_a_ginc_preset_is_laid_over_the_training_presets(ginc):
    config = load_train_config({"preset": "paper-ginc-lstm-50", "ginc": ginc})
    assert config.problem.model.vocabulary == 150
    kept = load_train_config({"preset": "paper-ginc-lstm-100", "ginc": "one-concept"}).problem
    assert (kept.model.vocabulary, kept.pretraining.concepts) == (100, 1)


def test_own_centres_are_tested_on_their_own_tasks():
    problem = load_train_config({"prior": {"mu": [[1], [2]], "w": [[3], [4]]}}).problem
    assert problem.task.prior is problem.prior


def test_a_far_off_key_gets_the_valid_ones():
    with pytest.raises(InputError, match=r"expected one of .*training\.clip"):
        load_train_config({"training": {"label_smoothing": 1}})


def edit(folder, key, value):
    record = json.loads((folder / "run.json").read_text())
    section, name = key.split(".")
    record["config"][section][name] = value
    (folder / "run.json").write_text(json.dumps(record))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("training.learning_rate", 1),
        ("network.heads", 4),
        ("training.steps", 99),
        ("prior.sigma_y", 2),
    ],
)
def test_an_edited_record_is_refused_by_name(folder, key, value):
    edit(folder, key, value)
    for use in (lambda: train(None, folder), lambda: load_run(folder, 15)):
        with pytest.raises(InputError, match=f"run.json: {key} is"):
            use()


def test_an_edited_record_of_the_first_release_is_refused(tmp_path):
    folder = shutil.copytree(DATA / "half-run-v1/ginc", tmp_path / "run")
    edit(folder, "training.learning_rate", 1)
    with pytest.raises(InputError, match=r"training\.learning_rate is"):
        train(None, folder)


def test_edited_documents_are_refused(tmp_path):
    iclbayes.ginc_generate(tiny.GINC, tmp_path / "data")
    config = tiny.config(ginc=str(tmp_path / "data"), training={"steps": None, "epochs": 2})
    train(config, tmp_path / "run", max_steps=1)
    lines = (tmp_path / "data/train.json").read_text().splitlines()
    (tmp_path / "data/train.json").write_text("\n".join(reversed(lines)))
    with pytest.raises(InputError, match="other documents"):
        train(None, tmp_path / "run")


def test_a_flipped_bit_never_loads_as_other_weights(folder):
    path, rng = folder / "checkpoints/step-15.pt", np.random.default_rng(0)
    content, expected = path.read_bytes(), load_tensors(path)["state_dict"]
    index = range(zipfile.ZipFile(path).start_dir, len(content))
    for place in (*rng.integers(len(content), size=200), *rng.choice(index, 300)):
        damaged = bytearray(content)
        damaged[place] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:
            found = load_tensors(path)["state_dict"]
        except InputError:
            continue
        torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_no_snapshot_is_deleted(folder, tmp_path):
    (mine := tmp_path / "mine/checkpoints/step-5000.pt").parent.mkdir(parents=True)
    mine.write_text("mine")
    with pytest.raises(InputError, match="holds no run"):
        train(tiny.config(), tmp_path / "mine")
    (folder / "checkpoints/last.ckpt").unlink()
    with pytest.raises(InputError, match=r"last\.ckpt: is missing"):
        train(tiny.config(), folder)
    assert (mine.read_text(), load_run(folder, 15).step) == ("mine", 15)


@pytest.mark.slow
def test_two_ranks_match_one_whatever_a_launcher_left_behind(trained, tmp_path, monkeypatch):
    """Had the ranks seen the same rows, or kept their own metrics, the runs would differ."""
    (scratch := tmp_path / "a space").mkdir()
    variables = {"SLURM_NTASKS": 1, "SLURM_PROCID": 1, "NODE_RANK": 1, "TMPDIR": scratch}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr("tempfile.tempdir", None)
    monkeypatch.chdir(tmp_path)
    shutil.copy(trained / "checkpoints/last.ckpt", "hpc_ckpt_1.ckpt")
    config = tiny.config("ginc", "lstm", network={"dropout": 0}, tensorboard=True)
    one, two = (train(config, f"on-{devices}", devices=devices) for devices in (1, 2))
    assert one.step.values.tolist() == [10, 20, 30]
    tiny.assert_same_weights("on-1", "on-2", 1e-4)
    np.testing.assert_allclose(two.to_array(), one.to_array(), rtol=1e-4)
    assert len(list(tmp_path.glob("on-*/tensorboard/events*"))) == 2


def test_tensorboard_has_the_rows_of_the_csv(tmp_path):
    train(tiny.config(tensorboard=True), tmp_path, max_steps=15)
    metrics = train(None, tmp_path)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for name in metrics:
        assert [event.step for event in events.Scalars(name)] == [10, 15, 20, 30]
        np.testing.assert_allclose([e.value for e in events.Scalars(name)], metrics[name], 1e-6)


def test_auto_takes_neither_mps_nor_a_broken_cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert (choose_accelerator("auto"), choose_accelerator("mps")) == ("cpu", "mps")
    with pytest.raises(InputError, match="float16"):
        choose_precision("bf16", "cuda", ARCHITECTURES["lstm"])


def test_compare_keeps_to_its_threads(trained, monkeypatch):
    counts, original = set(), bayes.ordered_map

    def counting(function, items, threads):
        counts.add(threads)
        return original(function, items, threads)

    monkeypatch.setattr(bayes, "ordered_map", counting)
    compare(trained, threads=1, **QUICK)
    assert counts == {1}


def test_a_name_that_is_too_long_is_refused_first(tmp_path):
    with pytest.raises(InputError, match="too long"):
        train(tiny.config(), tmp_path / ("a" * 300))
