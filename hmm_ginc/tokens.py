"""Token sequences from text, from arrays and from files in the published formats."""

import json
import os
from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np

from engine.errors import InputError, quoted
from engine.io.text import PathLike, open_text, plain
from hmm_ginc.model import GincModel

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
            values = np.asarray(words.cpu() if hasattr(words, "cpu") else words)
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

    def sequences(self, given: Any) -> tuple[np.ndarray | list[np.ndarray], bool]:
        """One sequence or several, and whether it was one. A list of single tokens is one."""
        if not hasattr(given, "__len__") or isinstance(given, Mapping | Set):
            raise InputError(f"sequences: expected text or token ids, got {quoted(given)}")

        def is_token(item: Any) -> bool:
            return (
                len(item.split()) == 1
                if isinstance(item, str)
                else not hasattr(item, "__len__") or getattr(item, "ndim", 1) == 0
            )

        if isinstance(given, str) or all(map(is_token, given)):
            return [self.ids(given, "sequences")], True
        rows = [self.ids(one, f"sequences[{index}]") for index, one in enumerate(given)]
        is_ready = isinstance(given, np.ndarray) and given.dtype == np.int64
        return given if is_ready else rows, False  # An array as it is spares a copy.

    def read(self, path: PathLike) -> Iterator[np.ndarray]:
        """The documents of a JSON Lines file, or of a `.txt` file with one on each line."""
        is_json, limit = not os.fspath(path).lower().endswith(".txt"), MAX_LINE_MEGABYTES * 10**6
        with open_text(path) as stream:
            for number, line in enumerate(iter(lambda: stream.readline(limit), ""), 1):
                place = f"{path}, line {number}"
                if len(line) == limit:
                    raise InputError(f"{place}: too long; the limit is {MAX_LINE_MEGABYTES} MB")
                if not is_json and line.endswith(" / "):
                    raise InputError(
                        f"{place}: joins many texts, as a .json file's twin does; score that"
                    )
                if line := plain(line).strip():
                    yield self.ids(_text_field(line, place) if is_json else line, place)


def _text_field(line: str, place: str) -> str:
    expected = 'expected one object such as {"text": "a b /"} on each line'
    try:
        record = json.loads(line, strict=False)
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
