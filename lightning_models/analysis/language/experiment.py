"""A language model's retrieval and learning errors, against the number of examples."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import xarray as xr
from pydantic import Field

from engine.core.config.schema import check_arguments, checked
from engine.core.config.value_types import Choice, Integer, IntegerSet, Seed, Switch
from engine.core.errors import InputError, quoted, unknown, warn
from engine.core.io.paths import PathLike, check_not_an_input, check_writable, user_path
from engine.core.io.results import check_result_path, labelled, save_result
from engine.core.io.table_layout import TableLayout
from engine.core.progress import LOG, kept_if_interrupted, progress_bar
from engine.core.resources import check_memory
from engine.core.seeds import TEST, generator
from lightning_models.analysis.language.errors import LONG_NAMES, with_errors
from lightning_models.analysis.language.label_counts import report_labels
from lightning_models.analysis.language.labelled_files import read_labelled
from lightning_models.analysis.language.loading import Dtype, load_scorer
from lightning_models.analysis.language.saved_scores import SavedScores
from lightning_models.analysis.language.scoring import Continuation, Scorer
from lightning_models.analysis.language.tasks import BUILT_IN, Examples, Task, labelled_task
from lightning_models.devices.torch_settings import torch_settings
from lightning_models.networks.hugging_face import (
    soft_cap_applied,
)
from lightning_models.networks.parts import evaluation_mode

_Counts = Annotated[np.ndarray, IntegerSet(0, 10_000)]
_Labels = Choice[Literal["true", "random", "flipped"]]


@check_arguments
def lm(
    model: Any,
    task: PathLike,
    output: PathLike | None = None,
    *,
    tokenizer: Any = None,
    revision: Annotated[str, Field(min_length=1)] | None = None,
    k: int | str | Sequence[int] = "0,1,2,4,8,16,32",
    prompts: Annotated[Integer, Field(ge=2, le=10**6)] = 200,
    seed: Seed = 0,
    labels: _Labels | None = None,
    text_column: str | int | None = None,
    label_column: str | int | None = None,
    header: Switch | None = None,
    quoting: Switch = True,
    label_names: Mapping[Any, str] | None = None,
    prefix: str | None = None,
    template: str | None = None,
    separator: str | None = None,
    chat: Switch = False,
    start_token: Switch | None = None,
    control: Switch = True,
    dtype: Dtype | None = None,
    accelerator: str = "auto",
    threads: int | str | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Measure how a language model's answers move from the task it knows to the one it is shown.

    Parameters
    ----------
    model : str, path or transformers.PreTrainedModel
        A causal model's hub name or folder, or the model itself. Its own code is never run.
    task : str or path
        "successor", "biased-addition", or a CSV, JSON or JSON Lines file of labelled texts.
    output : str or path, optional
        Where to save the result. Finished prompts are then kept in `OUTPUT.scores`, and the same
        call continues from them.
    tokenizer : str, path or transformers.PreTrainedTokenizerBase, optional
        The default is the one under the model's name. A model in memory needs it.
    revision : str, optional
        For a model on the hub: a branch, tag or commit, such as Pythia's "step1000". The result
        records the commit.
    k : int, str or sequence of int, default "0,1,2,4,8,16,32"
        The numbers of examples.
    prompts : int, default 200
        The number of queries. Each is asked at every k, after the first k of its own examples.
    seed : int, default 0
        The seed of the prompts.
    labels : {"true", "random", "flipped"}, optional
        For a file: the labels that the examples show. The default is "true". "flipped" moves each
        label to the next in sorted order, and "random" draws them uniformly.
    text_column, label_column : str or int, optional
        For a file: its columns or keys, by name or by number from 1. The defaults are "text" and
        "label".
    header : bool, optional
        For a table: whether its first row names the columns. It does if they are given by name.
    quoting : bool, default True
        For a table: whether double quotes enclose a field. With False they are part of the text.
    label_names : mapping, optional
        For a file: the word to use for each of its labels, such as `{0: "bad", 1: "good"}`.
    prefix, template, separator : str, optional
        The text before the examples; one example, with `{input}` and `{label}`; and the text after
        each example. The defaults are the task's, as docs/language-models.md lists them.
    chat : bool, default False
        Whether to use the model's chat template. The prefix is then the user's message, and the
        examples begin the assistant's reply.
    start_token : bool, optional
        Whether prompts begin with the tokenizer's start token. By default they do if the tokenizer
        adds one by itself, as Llama's and Gemma's do.
    control : bool, default True
        Whether to ask again with true labels in the examples, which doubles the time.
    dtype : {"float32", "bfloat16", "float16"}, optional
        The precision of a model that is loaded by name. The default is "float32".
    accelerator : {"auto", "cpu", "cuda", "mps"}, default "auto"
        Where to run a model that is loaded by name. "auto" is CUDA if available, or else the CPU.
    threads : int, optional
        The number of CPU threads. The default is `OMP_NUM_THREADS`, or every available core.
    progress : bool, default True
        Whether to report progress on standard error.

    Returns
    -------
    xarray.Dataset
        `retrieval_error`, `learning_error` and the control's `clean_error` (k,), each with a
        `_stderr`; `best_k`; and `log_probability` (prompt, k, label). The `config` attribute holds
        every setting, and `example_prompt` the first prompt at the largest k.
    """
    counts = checked("k", _Counts, k).tolist()
    of_a_file = {"labels": labels, "text_column": text_column, "label_column": label_column}
    of_a_table = {"header": header, "quoting": None if quoting else False}
    chosen, settings = _load_task(task, of_a_file | of_a_table | {"label_names": label_names})
    texts = {"prefix": prefix, "template": template, "separator": separator}
    given = {name: text for name, text in texts.items() if text is not None}
    chosen = chosen._replace(format=replace(chosen.format, **given))
    if counts[-1] > chosen.most_examples:
        raise InputError(
            f"k: goes to {counts[-1]}; {task} has enough for {chosen.most_examples:,} examples"
        )
    chosen.endings()  # Refuses an unusable separator before the model is loaded.
    check_memory(
        48 * prompts * len(counts) * len(chosen.labels), f"the scores of {prompts:,} prompts"
    )
    if output is not None:
        check_not_an_input(output, (task,))
        check_result_path(output)
        check_writable(f"{os.fspath(output)}.scores")
    with torch_settings(threads):
        loading = tokenizer, revision, start_token, dtype, accelerator
        scorer, loaded = load_scorer(model, *loading, chosen.format.prefix if chat else None)
        settings |= asdict(chosen.format) | {"control": control} | ({"chat": True} if chat else {})
        if chat:  # The prefix is now among the tokens that start every prompt.
            chosen = chosen._replace(format=replace(chosen.format, prefix=""))
        drawn = _draw_prompts(scorer, chosen, counts[-1], prompts, seed, control)
        with evaluation_mode(scorer.model), soft_cap_applied(scorer.model):
            scores = _score_all(scorer, chosen, drawn, counts, control, output, progress)
    words = np.array(chosen.labels, object)
    scores = scores.assign(
        query=("prompt", np.array([each.inputs[0] for each in drawn], object)),
        true_label=("prompt", words[[each.true[0] for each in drawn]]),
        taught_label=("prompt", words[[each.shown[0] for each in drawn]]),
    ).assign_coords(k=counts, label=words)
    settings |= {"k": counts, "prompts": prompts, "seed": seed} | loaded
    result = labelled(with_errors(scores), "language-model", settings, LONG_NAMES)
    (example,) = chosen.prompts(drawn[0], drawn[0].shown, counts[-1:])
    result.attrs["example_prompt"] = scorer.chat_text + example
    if output is not None:
        save_result(result, output, TableLayout(left_out=("prompt", "label")))
    return result


def _load_task(task: PathLike, options: dict[str, Any]) -> tuple[Task, dict[str, Any]]:
    given = {name: value for name, value in options.items() if value is not None}
    if (name := str(task).strip().lower().replace("_", "-")) in BUILT_IN:
        if given:
            raise InputError(f"{next(iter(given))}: applies to a file, and {name} is built in")
        return BUILT_IN[name], {"task": name}
    if not user_path(task).exists():
        raise InputError(f"task: is not a file, and is an {unknown('task', task, BUILT_IN)}")
    names = given.get("label_names", {})
    if not isinstance(names, Mapping) or not all(
        isinstance(w, str) and w.strip() for w in names.values()
    ):
        raise InputError(f"label_names: expected a word for each label, got {quoted(names)}")
    settings: dict[str, Any] = {"labels": "true", "text_column": "text", "label_column": "label"}
    settings |= {"header": None, "quoting": True} | given
    names = {key if isinstance(key, str) else json.dumps(key): word for key, word in names.items()}
    columns = settings["text_column"], settings["label_column"]
    rows = read_labelled(
        task, columns, names, header=settings["header"], quoting=settings["quoting"]
    )
    digest = hashlib.sha256(json.dumps(rows).encode()).hexdigest()
    settings |= {
        "task": os.fspath(task),
        "label_names": names,
        "rows": len(rows[0]),
        "label_counts": report_labels(task, *rows),
        "sha256": digest,
    }
    return labelled_task(*rows, settings["labels"]), settings


def _draw_prompts(
    scorer: Scorer, task: Task, largest_k: int, prompts: int, seed: int, control: bool
) -> list[Examples]:
    """Refuse a prompt that is too long as soon as it is drawn, and not hours into the work."""
    longest = max(task.endings().texts, key=lambda ending: len(scorer.tokenize([ending])[0]))
    drawn = []
    for index in range(prompts):
        examples = task.draw(generator((seed, TEST, index)), largest_k + 1)
        for (text,) in _versions(task, examples, [largest_k], control):
            scorer.check_fits(len(scorer.tokenize([text + longest])[0]), largest_k)
        drawn.append(examples)
    return drawn


def _versions(
    task: Task, examples: Examples, counts: list[int], control: bool
) -> list[tuple[str, ...]]:
    """A query's prompts at each k, and then the control's."""
    shown = (examples.shown, examples.true)[: 1 + control]
    return [tuple(task.prompts(examples, labels, counts)) for labels in shown]


def _score_all(
    scorer: Scorer,
    task: Task,
    drawn: list[Examples],
    counts: list[int],
    control: bool,
    output: PathLike | None,
    progress: bool,
) -> xr.Dataset:
    endings = task.endings()
    (first,) = task.prompts(drawn[0], drawn[0].shown, counts[-1:])
    followed = [label + task.format.after_label + task.next_example for label in task.labels]
    if not scorer.scores_what_is_written(first, endings, followed):
        warn(
            "a label shares a token with the separator, so it is scored in other tokens than the "
            "examples show; choose another separator or label"
        )
    score: Callable[[Sequence[Continuation]], np.ndarray] = scorer.score
    saved = None
    if output is not None:
        path = user_path(f"{os.fspath(output)}.scores")
        saved = SavedScores(path, scorer.model, scorer.is_safe_as_one_tree)
        score = partial(saved.scores, scorer.score)

    def scores_of(texts: tuple[str, ...]) -> np.ndarray:
        wanted = [each for text in texts for each in scorer.continuations(text, endings)]
        scorer.check_fits(max(len(each.tokens) for each in wanted), counts[-1])
        return score(wanted).reshape(len(counts), -1)

    rows = []
    with (
        kept_if_interrupted(lambda: f"the finished prompts are in {saved.path}" if saved else None),
        progress_bar("prompts", len(drawn), progress) as advance,
    ):
        for examples in drawn:
            keys = _versions(task, examples, counts, control)
            distinct = {key: scores_of(key) for key in dict.fromkeys(keys)}
            rows.append([distinct[key] for key in keys])
            advance(1)
    if saved and saved.reused:
        LOG.info("used the scores that were saved in %s", saved.path)
    if saved and saved.reused_unchecked:
        LOG.info("Some are of format 1, which has no checksums. Delete that file to score anew.")
    names = "log_probability", "clean_log_probability"
    by_version = zip(names, np.swapaxes(rows, 0, 1), strict=False)
    return xr.Dataset({name: (("prompt", "k", "label"), values) for name, values in by_version})
