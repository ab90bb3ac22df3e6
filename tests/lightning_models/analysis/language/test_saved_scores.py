"""The file `OUT.nc.scores`: damage, and the files that earlier releases wrote."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import iclbayes
from iclbayes import InputError
from lightning_models.analysis.language.saved_scores import SavedScores
from lightning_models.analysis.language.scoring import Continuation, Scorer
from tests.lightning_models.networks import tiny
from tests.support import DATA

MODEL = SimpleNamespace(
    state_dict=lambda: {"w": torch.arange(3.0)}, config=SimpleNamespace(to_dict=dict)
)
WANTED = [Continuation([1, 2], 1), Continuation([1, 3], 1)]
SCORES = np.float32([-0.7, -12.3]).astype(float)


def lm(folder, model, output=None, template="$A", **options):
    """With `start_token=False`, the call that wrote `lm-run-v1.nc.scores` at cd42ee7."""
    (folder / "a.csv").write_text("text,label\na,no\nb,yes\nc,no\nd,yes\n")
    sizes = {"k": [0, 2], "prompts": 2, "threads": 1, "labels": "flipped"}
    tokenizer = tiny.byte_tokenizer(template)
    return iclbayes.lm(model, folder / "a.csv", output, tokenizer=tokenizer, **sizes | options)


@pytest.fixture
def scored(monkeypatch):
    """Grows by one whenever a prompt is scored."""
    calls, score = [], Scorer.score
    monkeypatch.setattr(Scorer, "score", lambda *given: calls.append(1) or score(*given))
    return calls


def flips(data, start=0):
    for place in range(start, len(data)):
        for bit in range(8):
            yield place, data[:place] + bytes([data[place] ^ 1 << bit]) + data[place + 1 :]


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_is_reused(version):
    saved = SavedScores(DATA / f"lm-v{version}.nc.scores", MODEL)
    assert saved.scores(None, WANTED[:1]) == [-0.5]


def test_no_flipped_bit_changes_a_score(tmp_path):
    path = tmp_path / "out.nc.scores"
    SavedScores(path, MODEL).scores(lambda _: SCORES, WANTED)
    intact = path.read_bytes()
    for place, damaged in flips(intact):
        path.write_bytes(damaged)
        try:
            saved = SavedScores(path, MODEL)
        except InputError:
            assert place <= intact.index(b"\n")
            continue
        assert (saved.scores(lambda _: SCORES, WANTED) == SCORES).all()


def test_in_format_1_only_a_flip_before_the_point_goes_unseen(tmp_path):
    path = tmp_path / "out.nc.scores"
    SavedScores(path, MODEL).scores(lambda _: SCORES, WANTED)
    key = path.read_text().split('"')[1]
    intact = f'iclbayes scores, format 1\n{{"{key}": {SCORES.tolist()}}}'.encode()
    path.write_bytes(intact)
    assert (SavedScores(path, MODEL).scores(None, WANTED) == SCORES).all()
    for _, damaged in flips(intact, intact.index(b"[")):
        path.write_bytes(damaged)
        change = SavedScores(path, MODEL).scores(lambda _: SCORES, WANTED) - SCORES
        assert (change == change.round()).all()


def test_a_released_run_is_reused_whole_and_continued(tmp_path, scored):
    model, output = tiny.portable_model("llama"), tmp_path / "out.nc"
    path = shutil.copy(DATA / "lm-run-v1.nc.scores", tmp_path / "out.nc.scores")
    released = path.read_bytes()
    reused = lm(tmp_path, model, output)
    assert not scored
    assert path.read_bytes() == released
    more = lm(tmp_path, model, output, prompts=3)
    assert len(scored) == 2
    assert path.read_bytes().startswith(released.replace(b"format 1", b"format 2"))
    assert lm(tmp_path, model, output, prompts=3).equals(more)
    assert len(scored) == 2
    fresh = lm(tmp_path, model)
    np.testing.assert_allclose(reused.log_probability, fresh.log_probability, atol=1e-4)


def test_released_scores_without_the_start_token_serve_only_runs_without_it(tmp_path, scored):
    model, output = tiny.portable_model("llama"), tmp_path / "out.nc"
    shutil.copy(DATA / "lm-run-v1.nc.scores", tmp_path / "out.nc.scores")
    without = lm(tmp_path, model, output, "<end> $A", start_token=False)
    assert not scored
    found = lm(tmp_path, model, output, "<end> $A")
    assert found.equals(lm(tmp_path, model, start_token=True))
    assert not found.equals(without)


def test_released_scores_from_a_tree_past_the_window_are_replaced(tmp_path, scored):
    model = tiny.portable_model("mistral").to(torch.bfloat16)
    path = shutil.copy(DATA / "lm-run-v1.nc.scores", tmp_path / "out.nc.scores")
    fresh = lm(tmp_path, model)
    assert lm(tmp_path, model, tmp_path / "out.nc").equals(fresh)
    # The file did hold this run's keys.
    keys = [line.split('"')[1] for line in path.read_text().splitlines()[1:]]
    assert set(keys[-4:]) <= set(keys[:-4])
