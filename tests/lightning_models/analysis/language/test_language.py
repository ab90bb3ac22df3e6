import json
import logging
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import normalizers

import iclbayes
from iclbayes import InputError
from lightning_models.analysis.language import tasks
from lightning_models.analysis.language.errors import with_errors
from lightning_models.analysis.language.label_counts import odd_labels
from lightning_models.analysis.language.labelled_files import read_labelled
from lightning_models.analysis.language.scoring import Scorer
from tests.lightning_models.networks import tiny
from tests.support import assert_refused, assert_within_errors

ROWS = [
    ("fine, {label} I think", "good"),
    ('a "dull" <end> film', "bad"),
    ("naïve — but\nwarm", "good"),
    ("NA", "bad"),
    ("so so", "good enough"),
    ("=1+1", "bad"),
]
CSV = 'text,label\n"fine, {label} I think",good\n"a ""dull"" <end> film",bad\n'
CSV += '"naïve — but\nwarm",good\nNA,bad\nso so,good enough\n=1+1,bad\n'


@pytest.fixture
def reviews(tmp_path):
    (tmp_path / "reviews.csv").write_text(CSV, encoding="utf-8")
    return tmp_path / "reviews.csv"


def lm(task="successor", *arguments, model=None, **options):
    sizes = {"k": [0, 1, 3], "prompts": 3, "threads": 1, "tokenizer": tiny.tokenizer()}
    return iclbayes.lm(model or tiny.language_model(), task, *arguments, **sizes | options)


def whole_log_probability(model, text, start=()):
    """Of every token after the first, from a pass of its own."""
    ids = tiny.tokenizer()(text, split_special_tokens=True).input_ids
    ids = torch.tensor([*start, *ids])
    with torch.no_grad():
        logs = model(ids[None]).logits[0, :-1].log_softmax(-1)
    return logs.gather(1, ids[1:, None]).double().sum().item()


def assert_scores_are_plain(result, model, ending="", start=(), every=1):
    """Scores leave out the tokens that all labels share, so compare their differences."""
    labels = result.label.values[::every]
    plain = [
        whole_log_probability(model, result.example_prompt + w + ending, start) for w in labels
    ]
    found = result.log_probability.values[0, -1, ::every]
    np.testing.assert_allclose(found - found[0], np.subtract(plain, plain[0]), atol=2e-4)


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_shared_work_equals_a_pass_for_each_label(kind, caplog):
    model = tiny.language_model(kind=kind)
    with caplog.at_level(logging.INFO, "iclbayes"):
        result = lm(model=model, k=[0, 2, 5], prompts=2, control=False)
    assert ("slower" in caplog.text) == (kind in ("mistral", "bloom"))
    assert_scores_are_plain(result, model, every=7)
    alone = lm(model=model, k=2, prompts=2, control=False)
    np.testing.assert_allclose(result.log_probability.sel(k=[2]), alone.log_probability, atol=2e-4)


def test_a_prompt_takes_one_pass():
    model, passes = tiny.language_model(), []
    model.register_forward_hook(lambda *_: passes.append(1))
    lm(model=model, prompts=20, control=False)
    assert len(passes) == 20 + 2  # Two check that the model is causal.


def test_labels_merge_with_the_prompt_in_this_tokenizer():
    scorer = Scorer(tiny.language_model(), tiny.tokenizer(), False)
    (bare,) = scorer.tokenize(["15 -> "])
    assert scorer.continuations("15 -> ", tasks.Endings(["16", "97"], ""))[0].start < len(bare)


@pytest.mark.parametrize("start_token", [False, True])
def test_users_text_stays_text_and_labels_that_begin_others_are_ended(reviews, start_token):
    model = tiny.language_model()
    form = {"prefix": "{input} ", "template": "<{input}>{x} {label}.", "separator": "|"}
    result = lm(reviews, model=model, k=[0, 5], start_token=start_token, **form)
    shown = [f"<{text}>{{x}} {label}.|" for text, label in ROWS if text != result["query"][0]]
    assert all(line in result.example_prompt for line in shown)
    assert result.example_prompt.startswith("{input} <")
    assert json.loads(result.config).items() >= form.items()
    assert_scores_are_plain(result, model, ".|", [0] * start_token)


def test_the_built_in_tasks_teach_one_more_than_the_truth():
    result = lm(k=32)
    first, *lines, query = result.example_prompt.split("\n")
    pairs = np.array([line.split(" -> ") for line in lines], int)
    assert (first, query) == ("", f"{result['query'].values[0]} -> ")
    assert (pairs[:, 1] == pairs[:, 0] + 2).all()
    assert len({*pairs[:, 0], int(query[:2])}) == 33
    for name, step in (("true_label", 1), ("taught_label", 2)):
        assert (result[name].astype(int) == result["query"].astype(int) + step).all()
    result = lm("biased-addition", control=False)
    a, b, c = result.example_prompt.split("\n")[1].replace("(?)", "=").split("=")
    assert int(c) == int(a) + int(b) + 1
    assert int(result.true_label[0]) == sum(map(int, result["query"].values[0].split("(?)")))


@given(st.integers(0, 999), st.sampled_from(["true", "random", "flipped"]))
def test_a_files_examples_never_hold_the_query_and_grow_by_adding(seed, kind):
    task = tasks.labelled_task(list("aabcde"), list("xxyzyz"), kind)
    few, all_ = (task.draw(np.random.default_rng(seed), n) for n in (2, task.most_examples + 1))
    assert len(all_.inputs) == 5
    assert all_.inputs[0] not in all_.inputs[1:]
    assert (few.inputs, few.shown.tolist()) == (all_.inputs[:2], all_.shown[:2].tolist())
    if kind != "random":
        assert (all_.shown == (all_.true + (kind == "flipped")) % 3).all()


def test_the_control_is_the_run_with_true_labels(reviews):
    flipped, true = (lm(reviews, labels=name, prompts=8) for name in ("flipped", "true"))
    np.testing.assert_allclose(flipped.clean_log_probability, true.log_probability, atol=1e-5)
    assert (flipped.clean_error == true.retrieval_error).all()
    assert abs(flipped.log_probability - true.log_probability).sel(k=3).min() > 0
    answers = flipped.log_probability.idxmax("label")
    assert ((answers != flipped.taught_label).mean("prompt") == flipped.learning_error).all()
    assert ((answers != flipped.true_label).mean("prompt") == flipped.retrieval_error).all()


def test_the_best_k_spans_what_paired_errors_allow():
    scores = lm(k=[0, 2, 8, 16], prompts=40, control=False)
    is_right = np.arange(40)[:, None] < [5, 30, 29, 10]
    is_true = (scores.label == scores.true_label).transpose("prompt", "label").values
    scores.log_probability.values[:] = np.where(is_right, 1, -1)[..., None] * is_true[:, None]
    found = with_errors(scores[["log_probability", "true_label", "taught_label"]])
    assert (found.best_k, found.best_k_low, found.best_k_high) == (2, 1, 15)
    assert found.retrieval_rise == 0.5
    assert found.retrieval_error_stderr[1] == pytest.approx((0.25 * 0.75 / 39) ** 0.5)


def test_an_interrupted_run_continues_and_other_weights_start_anew(tmp_path, monkeypatch):
    output, score, calls = tmp_path / "out.nc", Scorer.score, []

    def counted(self, wanted):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return score(self, wanted)

    expected = lm()
    monkeypatch.setattr(Scorer, "score", counted)
    with pytest.raises(KeyboardInterrupt) as caught:
        lm("successor", output)
    assert "out.nc.scores" in caught.value.__notes__[0]
    with open(tmp_path / "out.nc.scores", "a") as file:
        file.write('\n{"cut sho')
    assert lm("successor", output).equals(expected)
    assert len(calls) == 7
    assert iclbayes.load_result(output).equals(expected)
    lm("successor", output, model=tiny.language_model(seed=1))
    assert len(calls) == 13


def test_a_users_file_is_not_taken_for_saved_scores(tmp_path):
    (tmp_path / "out.nc.scores").write_text("mine")
    with pytest.raises(InputError, match="not a file of saved scores"):
        lm("successor", tmp_path / "out.nc")
    assert (tmp_path / "out.nc.scores").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"k": 80}, "context is 256"),
        ({"k": 88}, "87 examples"),
        ({"labels": "random"}, "applies to a file"),
        ({"template": "{label} {input}"}, "once each"),
        ({"separator": ""}, "end of a label"),
        ({"dtype": "bfloat16"}, "loaded by name"),
        ({"header": False}, "applies to a file"),
        ({"quoting": False}, "applies to a file"),
        ({"revision": "step1"}, "loaded by name"),
        ({"task": "sucessor"}, "did you mean 'successor'"),
    ],
)
def test_mistakes(options, words):
    with pytest.raises(InputError, match=words):
        lm(**options)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", CSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.csv", ("\n" + CSV.replace("text,label", " Text , LABEL") + ",\n\n").encode("utf-16")),
        ("a.tsv", CSV.replace(",g", "\tg").replace(",b", "\tb").replace(",l", "\tl").encode()),
        ("a.jsonl", "\n".join(json.dumps({"label": y, "text": x}) for x, y in ROWS).encode()),
    ],
)
def test_a_file_as_people_save_it(name, data, tmp_path):
    (tmp_path / name).write_bytes(data)
    assert list(zip(*read_labelled(tmp_path / name, ("text", "label"), {}), strict=True)) == ROWS


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"text,label\na, b,good\n", "line 2: has 3 fields"),
        (b'text,label\n"a,good\nb,bad\n', "Close each quoted text"),
        (b"text,label\na,\n", "line 2: has no label"),
        (b"sentence,label\na,good\n", "text_column names another"),
        (b"text,label\nna\xefve,good\n", "save the file as UTF-8"),
        (b"text,label\na,good\nb,Good\n", "spelled almost alike"),
        (b"text,label\na,1\nb,1.0\n", "spelled almost alike"),
        (b"text,label\na,good\ntext,label\nb,bad\n", "repeats the header"),
    ],
)
def test_a_misread_file_is_refused(data, words, tmp_path):
    (tmp_path / "a.csv").write_bytes(data)
    with pytest.raises(InputError, match=words):
        lm(tmp_path / "a.csv")


def test_a_label_that_may_be_missing_gets_a_warning(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\na,good\nb,NA")
    with pytest.warns(iclbayes.InputWarning, match="missing value"):
        read_labelled(tmp_path / "a.csv", ("text", "label"), {})


def test_labels_are_counted_and_strays_are_reported(tmp_path, caplog):
    (tmp_path / "a.csv").write_text("text,label\na,0\nb,1\nc,2\nd,-1\ne,1\nTotal,3")
    with caplog.at_level(logging.INFO, "iclbayes"), pytest.warns(iclbayes.InputWarning) as caught:
        result = lm(tmp_path / "a.csv", separator=";")
    assert "6 examples with 5 labels: '-1' (1), '0' (1), '1' (2), '2' (1), '3' (1)" in caplog.text
    assert json.loads(result.config)["label_counts"] == {"-1": 1, "0": 1, "1": 2, "2": 1, "3": 1}
    last_row, label = (str(each.message) for each in caught)
    assert "the last row, 'Total'" in last_row
    assert "the label '-1' is unlike the others" in label


@pytest.mark.parametrize(
    ("labels", "odd"),
    [
        ("-1 0 1 2", "-1"),
        ("-100 0 1", "-100"),
        ("-1.0 0.0 1.0 2.0 99.0", "-1.0 99.0"),
        ("0 1 ?", "?"),
        ("0 1 unknown", "unknown"),
        ("- contradiction entailment neutral", "-"),
        ("bad good 57", "57"),
        ("-1 1", ""),
        ("-1 0 1", ""),
        ("-2 -1 1 2", ""),
        ("0 2 4", ""),
        ("1 2 3 4 7 8 9 10", ""),
        ("bad good neutral", ""),
    ],
)
def test_labels_that_look_like_codes_for_no_label(labels, odd):
    assert odd_labels(labels.split()) == odd.split()


@pytest.mark.parametrize(
    ("template", "start_token", "start"),
    [
        ("<end> $A", None, [0]),
        ("<end> $A", True, [0]),
        ("<end> $A", False, []),
        ("<end> $A <also>", None, [0]),
        ("<also> <end> $A", None, [1, 0]),
        ("$A <end>", None, []),
        ("$A", None, []),
        ("$A", True, [0]),
    ],
)
def test_prompts_start_as_the_tokenizer_starts_them(template, start_token, start):
    model, tokenizer = tiny.model(258), tiny.byte_tokenizer(template)
    result = lm(model=model, tokenizer=tokenizer, start_token=start_token, k=1, control=False)
    assert json.loads(result.config)["start_token"] == bool(start)
    ids = torch.tensor(start + tiny.byte_tokenizer()(result.example_prompt + "10").input_ids)
    logs = model(ids[None]).logits[0, -3:-1].log_softmax(-1).gather(1, ids[-2:, None])
    assert result.log_probability[0, 0, 0] == pytest.approx(logs.sum().item(), abs=1e-5)


@pytest.mark.parametrize(
    ("normalizer", "labels"),
    [
        (normalizers.Replace("\n", ""), ["good", "good enough"]),
        (normalizers.Lowercase(), ["Good", "good enough"]),
        (normalizers.Replace("?", ""), ["?", "good"]),
    ],
)
def test_a_label_whose_tokens_begin_anothers_is_refused(normalizer, labels, tmp_path):
    (tmp_path / "a.csv").write_text("text,label\na,{}\nb,{}".format(*labels))
    with pytest.raises(InputError, match="would always win"):
        lm(tmp_path / "a.csv", k=1, tokenizer=tiny.byte_tokenizer(normalizer=normalizer))


def test_a_tokenizer_that_refuses_to_split_special_tokens():
    class MistralCommonBackend:
        name_or_path, unk_token_id = "", None

        def __call__(self, texts, split_special_tokens=False, **options):
            assert not split_special_tokens
            return tiny.tokenizer()(texts, **options)

    assert lm(tokenizer=MistralCommonBackend()).equals(lm())


def test_a_k_past_the_context_is_refused_after_one_prompt(monkeypatch):
    built, prompt = [], tasks.Format.prompt
    monkeypatch.setattr(tasks.Format, "prompt", lambda *given: built.append(1) or prompt(*given))
    with pytest.raises(InputError, match="at 2000, a prompt"):
        lm("biased-addition", k="0..2000", prompts=20, control=False)
    assert len(built) == 1


@pytest.mark.parametrize("method", ["to", "forward"])
def test_running_out_of_gpu_memory_gets_one_line(method, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory")

    model = tiny.language_model()
    tiny.saved(model, tmp_path)
    monkeypatch.setattr(type(model), method, fail)
    with pytest.raises(InputError, match="out of memory"):
        lm(model=tmp_path)


def test_a_separator_is_scored_as_it_stands_between_examples():
    scorer = Scorer(tiny.language_model(), tiny.tokenizer(), False)
    # As in GPT-2, two newlines are one token only at the end of a text.
    scorer.tokenize = lambda texts: [[*re.sub(r"\n\n\Z", "+", t).encode()] for t in texts]
    endings = tasks.labelled_task(["x", "y"], ["a", "ab"], "true").endings()
    found = [bytes(tokens[start:]) for tokens, start in scorer.continuations("Label: ", endings)]
    assert found == [b"a\n", b"ab\n"]


def test_columns_and_labels_can_be_named(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"s": "x", "y": 0}\n{"s": "z", "y": 1}')
    options = {"text_column": "s", "label_column": "y", "label_names": {0: "bad", 1: "good"}}
    result = lm(tmp_path / "a.jsonl", k=1, **options)
    assert result.example_prompt in (
        "Input: x\nLabel: bad\n\nInput: z\nLabel: ",
        "Input: z\nLabel: good\n\nInput: x\nLabel: ",
    )


@pytest.mark.slow
def test_a_missing_extra_gets_one_line():
    code = "import sys; sys.modules['transformers'] = None; import iclbayes.cli as c; c.main()"
    command = [sys.executable, "-c", code, "lm", "folder", "--task", "successor"]
    assert_refused(subprocess.run(command, capture_output=True, text=True), "iclbayes[hf]")


@pytest.mark.slow
def test_a_real_model_by_name_shows_the_published_dip():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        result = iclbayes.lm(name, "successor", k=[0, 1, 4], prompts=32, control=False, threads=1)
    except InputError as error:
        if "from the hub" not in str(error):
            raise
        pytest.skip(f"needs the hub: {error}")
    assert_within_errors(result, "retrieval_error", np.array([0.80, 0.33, 0.58]), 0.03, limit=3)
    assert result.best_k == 1
