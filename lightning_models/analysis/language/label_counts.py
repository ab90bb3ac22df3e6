"""Reporting a labelled file's classes, and warning of rows that are probably not examples."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from engine.core.errors import quoted, warn
from engine.core.io.paths import PathLike
from engine.core.progress import LOG

_MOST_LISTED = 20
_INTEGER = re.compile(r"[-+]?\d{1,18}(\.0*)?")
_SUMMARY = re.compile(r"((grand|sub) ?)?(totals?|sum|all|count|mean|average) ?:?", re.IGNORECASE)
_LARGE_GAP = 5


def report_labels(path: PathLike, texts: Sequence[str], labels: Sequence[str]) -> dict[str, int]:
    """Log and return the number of examples of each label."""
    counts = dict(sorted(Counter(labels).items()))
    listed = [f"{quoted(label)} ({count:,})" for label, count in counts.items()]
    if len(listed) > _MOST_LISTED:
        listed[_MOST_LISTED:] = [f"and {len(listed) - _MOST_LISTED:,} more"]
    LOG.info(
        "%s: read %s examples with %s labels: %s",
        *(path, f"{len(labels):,}", f"{len(counts):,}", ", ".join(listed)),
    )
    is_new_summary = counts[labels[-1]] == 1 and _SUMMARY.fullmatch(labels[-1])
    if _SUMMARY.fullmatch(texts[-1]) or is_new_summary:
        warn(
            f"{path}: the last row, {quoted(texts[-1])} with the label {quoted(labels[-1])}, is "
            "read as an example. If it sums up the others, remove it"
        )
    for label in odd_labels(list(counts)):
        warn(
            f"{path}: the label {quoted(label)} is unlike the others, and is read as a class. If "
            "it marks rows that have no label, remove them"
        )
    return counts


def odd_labels(labels: Sequence[str]) -> list[str]:
    """Find labels that look like a code for "no label".

    Examples are -1 or 99 among 0, 1 and 2, and "-" among words.
    """
    if len(labels) < 3:
        return []
    by_kind: dict[str, list[str]] = {}
    for label in labels:
        by_kind.setdefault(_kind(label), []).append(label)
    *rare, usual = sorted(by_kind.values(), key=len)
    odd = [each[0] for each in rare if len(each) == 1] if len(usual) > 1 else []
    if all(map(_INTEGER.fullmatch, usual)):
        integers = {float(label): label for label in usual}
        odd += [integers[value] for value in _odd_integers(sorted(integers))]
    return odd


def _kind(label: str) -> str:
    if any(map(str.isalpha, label)):
        return "word"
    return "number" if any(map(str.isdigit, label)) else "symbol"


def _odd_integers(values: list[float]) -> list[float]:
    """Find a lone negative value, and a value far above otherwise consecutive integers.

    Symmetric values, such as -1, 0 and 1, are an ordinary scale.
    """
    if len(values) < 3 or values == [-value for value in reversed(values)]:
        return []
    odd = values[:1] if values[0] < 0 <= values[1] else []
    *run, last = values[len(odd) :]
    if len(run) > 1 and all(b - a == 1 for a, b in pairwise(run)) and last - run[-1] >= _LARGE_GAP:
        odd.append(last)
    return odd
