"""Loading from folders, and from a hub that is a cache of our own making, used offline."""

import json
import logging
import os
from pathlib import PureWindowsPath

import huggingface_hub.constants
import pytest
from typer.testing import CliRunner

import iclbayes
from iclbayes import InputError, InputWarning
from iclbayes.cli import app
from lightning_models.networks import hugging_face
from tests.lightning_models.networks import tiny

NAME = "someone/tiny"
COMMITS = {"main": "a" * 40, "step1": "b" * 40, "tuned": "c" * 40, "adapter": "d" * 40}
SIZES = {"k": 1, "prompts": 2, "threads": 1}
MARKOV = {"markov": {"states": 4, "chains": 3}, "length": 12, "prompts": 40}


def add_adapter(folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    return folder


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    root = tmp_path_factory.mktemp("hub")
    repository = root / "models--someone--tiny"
    (repository / "refs").mkdir(parents=True)
    for seed, (branch, commit) in enumerate(COMMITS.items()):
        (repository / "refs" / branch).write_text(commit)
        folder = repository / "snapshots" / commit
        if branch != "adapter":
            tiny.model(258, seed=seed).save_pretrained(folder)
            tiny.byte_tokenizer("<end> $A" if branch == "step1" else "$A").save_pretrained(folder)
        if branch in ("tuned", "adapter"):
            add_adapter(folder)
    return root


@pytest.fixture
def hub(cache, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return cache / "models--someone--tiny/snapshots"


def test_a_revision_chooses_weights_and_tokenizer_and_its_commit_is_recorded(hub, tmp_path):
    for seed, revision in enumerate((None, "step1")):
        found = iclbayes.lm(NAME, "successor", tmp_path / "out.nc", revision=revision, **SIZES)
        model, tokenizer = tiny.model(258, seed=seed), tiny.byte_tokenizer()
        options = {"tokenizer": tokenizer, "start_token": revision == "step1"}
        assert found.equals(iclbayes.lm(model, "successor", **options, **SIZES))
        config = json.loads(found.config)
        assert config["revision"] == config["tokenizer_revision"] == COMMITS[revision or "main"]


@pytest.mark.parametrize(
    ("flags", "start_token"),
    [
        (["--revision", "step1"], True),
        (["--revision", "step1", "--no-start-token"], False),
        (["--start-token"], True),
    ],
)
def test_the_commands_revision_and_start_token(hub, tmp_path, flags, start_token):
    command = ["lm", NAME, "--task", "successor", "--k", "1", "--prompts", "2", "--threads", "1"]
    assert CliRunner().invoke(app, [*command, *flags, "-o", f"{tmp_path}/a.nc"]).exit_code == 0
    model = tiny.model(258, seed=int("step1" in flags))
    options = {"tokenizer": tiny.byte_tokenizer(), "start_token": start_token}
    expected = iclbayes.lm(model, "successor", **options, **SIZES)
    assert iclbayes.load_result(tmp_path / "a.nc").equals(expected)


def test_the_command_reads_a_table_without_a_header_or_quoting(hub, tmp_path):
    (tmp_path / "a.tsv").write_text('1\t"Jaws" is great\n0\t"dull\n')
    command = ["lm", NAME, "--task", f"{tmp_path}/a.tsv", "--k", "1", "--prompts", "8"]
    command += ["--text-column", "2", "--label-column", "1", "--no-header", "--no-quoting"]
    assert CliRunner().invoke(app, [*command, "-o", f"{tmp_path}/a.nc"]).exit_code == 0
    result = iclbayes.load_result(tmp_path / "a.nc")
    rows = zip(result["query"].values, result.true_label.values, strict=True)
    assert set(rows) == {('"Jaws" is great', "1"), ('"dull', "0")}
    assert json.loads(result.config).items() >= {"header": False, "quoting": False}.items()


def test_a_revision_that_cannot_apply_is_refused(hub):
    with pytest.raises(InputError, match="is a folder"):
        iclbayes.lm(hub / COMMITS["main"], "successor", revision="step1")
    with pytest.raises(InputError, match="step2"):
        iclbayes.lm(NAME, "successor", revision="step2")


@pytest.mark.parametrize("branch", ["tuned", "adapter"])
def test_an_adapter_is_refused_with_base_weights_or_alone(hub, branch):
    with pytest.raises(InputError, match=r"adapter_config\.json"):
        iclbayes.lm(NAME, "successor", revision=branch)
    with pytest.raises(InputError, match=r"adapter_config\.json"):
        iclbayes.lm(hub / COMMITS[branch], "successor")
    for function in (iclbayes.compare, iclbayes.probe):
        with pytest.raises(InputError, match=r"adapter_config\.json"):
            function(hub / COMMITS[branch], problem=MARKOV)


@pytest.mark.filterwarnings("ignore:.*uses its checkpoints")
def test_a_trainers_adapters_are_not_passed_over_for_the_base_model(tmp_path):
    tiny.model(5).save_pretrained(tmp_path)
    add_adapter(tmp_path / "checkpoint-10")
    with pytest.raises(InputError, match="checkpoint-10: has an adapter"):
        iclbayes.compare(tmp_path, problem=MARKOV)


def test_a_hub_name_keeps_its_slash_on_windows(hub, monkeypatch):
    monkeypatch.setattr(hugging_face, "user_path", PureWindowsPath)
    assert os.fspath(hugging_face.user_path(NAME)) == "someone\\tiny"
    assert hugging_face.commit_of(hugging_face.load_model(NAME)) == COMMITS["main"]
    with pytest.raises(InputError, match="no such folder"):
        hugging_face.load_model("C:\\models\\tiny")


def test_the_librarys_warnings_reach_the_user(tmp_path):
    tiny.byte_tokenizer().save_pretrained(tmp_path)
    # The library looks for its faulty pattern only in large vocabularies.
    stored = json.loads((tmp_path / "tokenizer.json").read_text())
    stored["model"]["vocab"] |= {f"w{i}": i for i in range(258, 100_300)}
    (tmp_path / "tokenizer.json").write_text(json.dumps(stored))
    config = {"model_type": "mistral", "transformers_version": "4.50.0"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    handlers = list(logging.getLogger("transformers").handlers)
    with pytest.warns(InputWarning, match="incorrect tokenization"):
        hugging_face.load_tokenizer(tmp_path)
    assert logging.getLogger("transformers").handlers == handlers
