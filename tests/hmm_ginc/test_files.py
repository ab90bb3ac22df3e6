"""GINC's configs, datasets and commands."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import iclbayes
from hmm_ginc import generate
from iclbayes import InputError, ginc_generate, ginc_score, load_ginc
from tests.hmm_ginc import naive
from tests.support import DATA, assert_refused, command, run

SMALL = {
    "documents": {"train": 3, "train_length": 40, "val": 2, "val_length": 30},
    "prompts": {"example_length": [3, 5], "n_examples": [0, 2], "count": 4},
}
LINES = '{"text": "ar am ak"}\n{"text": "k ak \\/ ak h", "hmm_idx": 2}\n'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    ginc_generate(SMALL, path := tmp_path_factory.mktemp("ginc") / "data")
    return path


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_the_files_have_the_published_formats(folder):
    model = load_ginc(folder).model
    names, documents = np.array(model.token_names), records(folder / "train.json")
    assert list(documents[0]) == ["text", "hmm_idx", "hmm_type", "hiddens"]
    assert documents[2]["hiddens"] == iclbayes.ginc_documents(folder, 3, 40).states[2].tolist()
    assert (
        documents[2]["text"].split()
        == names[model.memory.ravel()[documents[2]["hiddens"]]].tolist()
    )
    for path in folder.glob("*.txt"):
        assert path.read_text() == "".join(
            r["text"] + " / " for r in records(path.with_suffix(".json"))
        )
    for prefix, kind in (("id", "seen"), ("ood", "ood")):
        prompts = records(folder / f"{prefix}_prompts_randomsample_5.json")
        assert [prompt["n_examples"] for prompt in prompts] == [0] * 4 + [2] * 4
        last, drawn = prompts[-1], iclbayes.ginc_prompts(folder, 4, 5, 2, kind=kind)
        assert last["text"].split() == names[drawn.tokens[3]].tolist()
        assert (last["x"], last["label"]) == (last["text"].split()[-4:], names[drawn.label[3]])
        assert (last["hmm_type"], last["hmm_id"]) == (
            f"{prefix.upper()}_sample",
            drawn.concept[3] % 5,
        )
        assert last["slot_pattern"] == [*drawn.states[3, -1] % 10, 0]
        assert last["test_value"] == drawn.states[3, -1, -1] // 10


def test_a_dataset_of_your_own_matrices_comes_back(tmp_path):
    model = naive.tiny_model(0)
    parameters = ginc_generate({**SMALL, "model": model}, tmp_path)
    assert load_ginc(tmp_path).parameters().identical(parameters)
    assert load_ginc(json.loads(parameters.attrs["config"])).parameters().identical(parameters)
    assert not list(tmp_path.glob("ood*"))


def test_format_1_opens():
    assert ginc_score(DATA / "ginc-v1", DATA / "ginc-v1" / "val.json").impossible_documents == 0


def test_nothing_is_lost_or_looks_complete(folder, tmp_path, monkeypatch):
    before = {path: path.read_bytes() for path in folder.glob("*.json")}
    with pytest.raises(InputError, match="another config"):
        ginc_generate(SMALL, folder, seed=1)
    with pytest.raises(InputError, match="not empty"):
        ginc_generate(SMALL, folder.parent)
    ginc_generate(SMALL, folder)

    def interrupt(model):
        assert not list((tmp_path / "new").glob("[!.]*"))
        raise KeyboardInterrupt

    monkeypatch.setattr(generate, "_tokenizer", interrupt)
    for target in (folder, tmp_path / "new"):
        with pytest.raises(KeyboardInterrupt):
            ginc_generate(SMALL, target)
    assert not list(tmp_path.iterdir())
    assert {path: path.read_bytes() for path in folder.glob("*.json")} == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "  \n\n \n"])
def test_a_file_scores_the_same_however_it_was_saved(tmp_path, encoding, ending):
    (tmp_path / "d.json").write_bytes(
        LINES.replace(" ", " \t ").replace("\n", ending).encode(encoding)
    )
    assert ginc_score(None, tmp_path / "d.json").equals(
        ginc_score(None, ["ar am ak", "k ak / ak h"])
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (" h", " hh", "line 2: unknown token 'hh'"),
        ("2}", "2", "line 2: broken JSON"),
        ('"text": "ar', '"txt": "ar', "line 1: has no text"),
        ("2}", "[" * 100_000, "line 2: nested too deeply"),
        (LINES, "\n", "holds no tokens"),
    ],
    ids=range(5),
)
def test_a_bad_line_is_named(tmp_path, old, new, message):
    (tmp_path / "d.json").write_text(LINES.replace(old, new))
    with pytest.raises(InputError, match=f"d.json.*{message}"):
        ginc_score(None, tmp_path / "d.json")


@given(place=st.integers(0, len(LINES)), noise=st.binary(max_size=6))
def test_a_mangled_file_is_scored_or_refused(folder, place, noise):
    path = folder.parent / "mangled.json"
    path.write_bytes(LINES[:place].encode() + noise + LINES[place + 1 :].encode())
    try:
        outcome = not np.isnan(ginc_score(None, path).loss)
    except InputError as error:
        outcome = "mangled.json" in str(error)
    assert outcome


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "[0.5, 0.5]",
            "[0.5, 0.6]",
            r"line 4: model.property_transition: row \[0\]\[0\] sums to 1.1",
        ),
        (
            "[0.5, 0.5]",
            "[-0.5, 0.5]",
            r"line 4: model.property_transition: entry \[0\]\[0\]\[0\] is -0.5",
        ),
        (" [0, 1]]]", "\n    [0, 0.9]]]", r"line 5: model.property_transition: row \[0\]\[1\]"),
        ("[[1]]", "[[1, 0], [0, 1]]", "line 3: model.entity_transition: has shape"),
        ("[[0, 1]]", "[[1, 1]]", "line 2: model.memory: expected a first column of 0"),
        ("model:", "model:\n  concepts: 3", "line 2: model.concepts: contradicts"),
        (
            "model:",
            "documents: {concepts: 2}\nmodel:",
            "line 1: documents.concepts: expected at most",
        ),
        ("memory", "memry", "did you mean 'model.memory'"),
    ],
)
def test_a_bad_matrix_is_named_with_its_line(tmp_path, old, new, message):
    text = "model:\n  memory: [[0, 1]]\n  entity_transition: [[1]]\n"
    text += "  property_transition: [[[0.5, 0.5], [0, 1]]]"
    (tmp_path / "c.yaml").write_text(text.replace(old, new))
    with pytest.raises(InputError, match=message):
        load_ginc(tmp_path / "c.yaml")


@pytest.mark.parametrize("name", iclbayes.presets()["ginc generate"])
def test_a_printed_preset_is_that_preset(tmp_path, name):
    (tmp_path / "c.yaml").write_text(iclbayes.preset_config(name))
    assert (
        load_ginc(tmp_path / "c.yaml").parameters().identical(load_ginc(preset=name).parameters())
    )


@pytest.mark.slow
@pytest.mark.usefixtures("in_a_folder_of_its_own")
def test_the_commands(tmp_path):
    (tmp_path / "c.json").write_text(json.dumps(SMALL))

    def ginc(*arguments):
        return command("ginc", *arguments, "--plot", f"{arguments[0]}.png").stdout

    ginc("generate", "c.json", "-o", "d")
    printed = json.loads(ginc("score", "d", "d/val.json", "--json"))
    loss = ginc_score(tmp_path / "d", tmp_path / "d/val.json").loss.item()
    assert printed == {"loss": loss, "tokens": 60, "documents": 2, "impossible_documents": 0}
    ginc("evaluate", "d", "-o", "e.nc")
    assert iclbayes.load_result(tmp_path / "e.nc").identical(iclbayes.ginc_evaluate(SMALL))
    assert "smoothed" in ginc("orderings", "d", "--n-examples", 2, "--prompts", 5)
    assert "inf" in ginc("theory", "d", "--prompts", 5)
    assert len(list(tmp_path.glob("*.png"))) == 5
    assert_refused(run("ginc", "evaluate", ".", cwd=tmp_path), "not a complete GINC dataset")


def test_a_joined_text_file_is_not_scored_as_one_document(folder):
    with pytest.raises(InputError, match="joins all documents"):
        ginc_score(folder, folder / "val.txt")
