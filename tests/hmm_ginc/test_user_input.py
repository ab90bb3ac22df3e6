"""Mistakes that are easy to make with GINC's inputs."""

import resource
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import iclbayes
from engine.core.io.files import atomic_directory
from hmm_ginc.baselines import Bigram
from iclbayes import InputError, InputWarning
from tests.support import COMMAND, run

TINY = {"documents": {"train": 1, "train_length": 8, "val": 3}, "prompts": {"count": 1}}
TOKENS = iclbayes.ginc_documents(None, 1, 20).tokens[0]


@pytest.mark.parametrize(
    ("ids", "remedy"), [(TOKENS[:, None], "ravel"), (np.eye(50, dtype=int)[TOKENS], "argmax")]
)
def test_a_column_or_one_hot_rows_get_a_warning(ids, remedy):
    with pytest.warns(InputWarning, match=remedy):
        iclbayes.ginc_score(None, ids)


def test_a_tilde_is_expanded_and_a_joined_file_is_refused_however_it_ends(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    iclbayes.ginc_generate(TINY, "~/ginc")
    assert iclbayes.ginc_score("~/ginc", "~/ginc/val.json").documents == 3
    text = (tmp_path / "ginc/val.txt").read_text()
    for ending in ("", "\n", "\r\n\r\n"):
        (tmp_path / "ginc/val.txt").write_text(text + ending)
        with pytest.raises(InputError, match="joins all documents"):
            iclbayes.ginc_score("~/ginc", "~/ginc/val.txt")


def test_a_second_writer_is_refused_and_harms_nothing(tmp_path):
    with atomic_directory(tmp_path, "a", "busy") as draft:
        (draft / "a").write_text("first")
        with pytest.raises(InputError, match="another process is writing"):
            iclbayes.ginc_generate(TINY, tmp_path)
    assert (tmp_path / "a").read_text() == "first"


def test_a_presets_name_is_a_dataset_and_a_foreign_folder_points_to_one(tmp_path):
    assert iclbayes.load_ginc("one-concept").pretraining.concepts == 1
    (tmp_path / "val.json").touch()
    with pytest.raises(InputError, match="'published'"):
        iclbayes.load_ginc(tmp_path)


@pytest.mark.slow
def test_ood_accuracy_is_also_given_as_published():
    grid = {"example_length": 5, "n_examples": 1, "prompts": 300}
    result = iclbayes.ginc_evaluate(None, lambda t: np.eye(50)[0 * t[:, 0]], kind="ood", **grid)
    delimiter = result.sel(predictor="model").squeeze()
    # The unanswerable prompts are labelled with the delimiter, which this always predicts.
    expected = delimiter.unanswerable + (1 - delimiter.unanswerable) * delimiter.accuracy
    assert 0.1 < delimiter.unanswerable < 0.7
    assert delimiter.accuracy_with_unanswerable == pytest.approx(expected.item())
    assert (
        "as Xie et al. do"
        in run("ginc", "evaluate", "published", "--kind=ood", "--prompts=2").stdout
    )


def test_the_bigram_equals_its_full_table():
    dataset = iclbayes.load_ginc()
    tokens, table = iclbayes.ginc_documents(dataset, 2000, 1024).tokens, np.full((50, 50), 0.1)
    np.add.at(table, (tokens[:, :-1], tokens[:, 1:]), 1)
    table /= table.sum(axis=1, keepdims=True)
    bigram = Bigram(dataset)
    np.testing.assert_allclose(bigram(TOKENS[None])[0], table[TOKENS])


@pytest.mark.slow
def test_many_properties_fit_in_little_memory(tmp_path):
    (tmp_path / "c.yaml").write_text("model: {properties: 512}")
    flags = "--example-length=3", "--n-examples=1", "--prompts=2", "--threads=1"
    process = subprocess.run(
        [*COMMAND, "ginc", "evaluate", tmp_path / "c.yaml", *flags],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (3_500_000_000,) * 2),
    )
    assert process.returncode == 0, process.stderr


def test_a_replaced_model_is_recorded_and_not_the_old_recipe():
    other = iclbayes.load_ginc({"model": {"seed": 5}}).model
    recorded = replace(iclbayes.load_ginc(), model=other).settings()
    np.testing.assert_array_equal(iclbayes.load_ginc(recorded).model.memory, other.memory)


def test_no_output_replaces_a_datasets_parameters(tmp_path):
    parameters = iclbayes.ginc_generate(TINY, tmp_path)
    with pytest.raises(InputError, match="part of a run or a dataset"):
        iclbayes.save_result(parameters, tmp_path / "parameters.nc")
