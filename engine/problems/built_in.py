"""What the table of problems knows about each of ours."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from engine.core.config.documents import Document
from engine.core.config.layers import ConfigLayer
from engine.core.config.schema import Section
from engine.core.config.stack import Stack
from engine.problems.training_presets import TrainingPresets


class BuiltInProblem(NamedTuple):
    """How a built-in problem is loaded from configs and stored in a run."""

    name: str  # Its default training presets are NAME-transformer and NAME-lstm.
    inputs: str  # "dim" or "vocabulary".
    problem_class: type
    load: Callable[[Any, str | None], Any]  # Takes the problem's config and a preset.
    # Whether an object or a folder belongs to this problem. It is also given every preset's name.
    recognises: Callable[[Any, Collection[str]], bool]
    # Scores the references, and any predictors passed as `own`. Its signature lists the options.
    evaluate: Callable[..., Any]
    evaluation_settings: Callable[[Any], Mapping[str, Any]]  # All that its default depends on.

    # Its own configs.
    command: str
    schema: type[Section]
    read: Callable[[Stack], ConfigLayer]  # Checks and merges what the user gave.
    flag_keys: Mapping[str, str]  # The key that each flag of `evaluate` sets.
    presets: Mapping[str, str]  # Summaries by name.
    preset_settings: Callable[[str], Mapping[str, Any]]  # As `iclbayes presets NAME` prints them.

    # Its part of a training config.
    training_presets: TrainingPresets
    sections: Mapping[str, str]  # Descriptions by key.
    read_sections: Callable[[Stack], ConfigLayer]
    from_sections: Callable[[Document, Stack], Any]  # Takes the preset's, then the user's.
    to_sections: Callable[[Any], Mapping[str, Any]]

    # Extra data that a run stores about the problem, and the function that restores it.
    to_record: Callable[[Any], Mapping[str, Any]]
    from_record: Callable[[Document, Mapping[str, Any]], Any]

    # The problem with the changes that a named test makes to its config.
    changed: Callable[[Any, Stack], Any]

    # If training can take its sequences from a user's callable: see `with_own_prompts`.
    with_own_data: Callable[..., tuple[Any, str]] | None = None


def as_subclass(instance: Any, subclass: type) -> Any:
    """Copy a resolved config into its problem subclass, which adds only methods."""
    copy: Any = object.__new__(subclass)
    vars(copy).update(vars(instance))
    return copy
