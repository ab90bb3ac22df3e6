"""Token sequences from text, from arrays and from files in the published formats."""

import json
import os
from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np

from engine.core.errors import InputError, quoted, warn
from engine.core.io.arrays import as_floats, to_numpy
from engine.core.io.paths import PathLike, user_path
from engine.core.io.text import NOT_TEXT, open_text, plain
from hmm_ginc.model import DELIMITER, GincModel

MAX_LINE_MEGABYTES = 256


class Tokenizer:
    def __init__(self, model: GincModel) -> None:
        self._names = np.array(model.token_names, object)
        self._ids = {name: index for index, name in enumerate(model.token_names)}

    def text(self, tokens: np.ndarray) -> str:
        return " ".join(self._names[tokens].tolist())

    def ids(self, sequence: Any, place: str) -> np.ndarray:
        """Token ids from text, from a list of names or from ids."""
        words = plain(sequence).split() if isinstance(sequence, str) else sequence
        if isinstance(words, list | tuple) and all(isinstance(word, str) for word in words):
            try:
                return np.fromiter(map(self._ids.__getitem__, words), np.int64, len(words))
            except KeyError as error:
                where = f"{quoted(error.args[0])} (token {words.index(error.args[0]) + 1})"
                known = f"/ and a to {self._names[-1]}"
                raise InputError(f"{place}: unknown token {where}; expected {known}") from None
        try:
            values = np.asarray(to_numpy(words))
        except ValueError:
            values = np.array(None)
        if values.ndim != 1 or values.dtype.kind not in "iufU":
            raise InputError(
                f"{place}: expected text or a list of token ids, got {quoted(sequence)}"
            )
        if values.dtype.kind == "U":
            return self.ids(values.tolist(), place)
        is_whole = values.dtype.kind != "f" or not (values % 1).any()
        ids = values.astype(np.int64, copy=False) if is_whole else None
        # As unsigned numbers the negative ones are huge, so one pass checks both ends.
        if ids is None or ids.view(np.uint64).max(initial=0) >= len(self._names):
            bad = ~np.isin(values, np.arange(len(self._names)))
            where = f"{values[bad][0]} (token {bad.argmax() + 1})"
            raise InputError(
                f"{place}: unknown token id {where}; expected 0 to {len(self._names) - 1}"
            )
        return ids

    def array(self, tokens: Any) -> np.ndarray:
        """Checked ids (prompts, length)."""
        values = as_floats("tokens", tokens)
        if values.ndim != 2 or not values.size:
            raise InputError(f"tokens: has shape {values.shape}; expected (prompts, length)")
        return self.ids(values.ravel(), "tokens").reshape(values.shape)

    def sequences(
        self, given: Any, are_continued: bool = False
    ) -> tuple[np.ndarray | list[np.ndarray], bool]:
        """Return the ids of one sequence or several, and whether there was only one.

        A list of single tokens counts as one sequence.
        """
        if (
            not hasattr(given, "__len__")
            or isinstance(given, Mapping | Set)
            or getattr(given, "ndim", 1) == 0
        ):
            raise InputError(f"sequences: expected text or token ids, got {quoted(given)}")

        def is_token(item: Any) -> bool:
            return (
                len(item.split()) == 1
                if isinstance(item, str)
                else not hasattr(item, "__len__") or getattr(item, "ndim", 1) == 0
            )

        if hasattr(given, "__array__"):
            given = to_numpy(given)
        if isinstance(given, str) or all(map(is_token, given)):
            return [self.ids(given, "sequences")], True
        rows = [self.ids(one, f"sequences[{index}]") for index, one in enumerate(given)]
        if not are_continued:  # Then their number is known.
            self._warn_if_one_sequence(rows)
        is_ready = isinstance(given, np.ndarray) and given.dtype == np.int64
        return given if is_ready else rows, False  # Returning the array avoids a copy.

    def _warn_if_one_sequence(self, rows: list[np.ndarray]) -> None:
        """Warn of shapes that are valid as many sequences, but are far more often a single one."""
        if len(rows) < 2:
            return
        reading = f"sequences: read as {len(rows):,} sequences of length {len(rows[0])}"
        if all(len(row) == 1 for row in rows):
            warn(f"{reading}. If this column is one sequence, flatten it with .ravel()")
        elif all(len(row) == len(rows[0]) and row.sum() == 1 for row in rows):
            warn(f"{reading}. If these are one-hot rows, turn them into ids with .argmax(-1)")

    def read(self, path: PathLike) -> Iterator[np.ndarray]:
        """The documents of a JSON Lines file, or of a `.txt` file with one on each line."""
        is_json = not os.fspath(path).lower().endswith(".txt")
        count = longest = 0
        for place, line in _lines(path):
            document = self.ids(_text_field(line, place) if is_json else line, place)
            count += 1
            longest = max(longest, len(document))
            yield document
        if count > 1 and longest == 1:
            warn(f"{path}: read as {count:,} documents of one token; put a document on one line")
        if count == 1 and not is_json and document[-1] == DELIMITER:
            if line.rstrip("\n").endswith(" / ") or user_path(path).with_suffix(".json").exists():
                raise InputError(
                    f"{path}: this file joins all documents on one line. "
                    "Score the matching .json file instead"
                )
            warn(f"{path}: read as one document. If it joins several, score the matching .json")


def _lines(path: PathLike) -> Iterator[tuple[str, str]]:
    """Yield (location for error messages, line) for each line that is not blank."""
    limit = MAX_LINE_MEGABYTES * 10**6
    with open_text(path) as stream:
        for number, line in enumerate(iter(lambda: stream.readline(limit), ""), 1):
            place = f"{path}, line {number}"
            if len(line) == limit:
                raise InputError(f"{place}: too long; the limit is {MAX_LINE_MEGABYTES} MB")
            if "\x00" in line:
                raise InputError(f"{path}: {NOT_TEXT}")
            if (line := plain(line)).strip():
                yield place, line


def _text_field(line: str, place: str) -> str:
    expected = 'expected one object such as {"text": "a b /"} on each line'
    try:
        record = json.loads(line.strip(), strict=False)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{place}: broken JSON at column {error.colno} ({error.msg}); {expected}"
        ) from None
    except (RecursionError, ValueError):
        raise InputError(
            f"{place}: nested too deeply, or a number is too long; {expected}"
        ) from None
    if not isinstance(record, dict) or not isinstance(record.get("text"), str):
        raise InputError(f"{place}: has no text; {expected}")
    return str(record["text"])
