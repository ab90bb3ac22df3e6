"""The row of the table of problems for a user's own, which a config names under `problem`."""

from collections.abc import Mapping
from typing import Annotated, Any

import xarray as xr
from pydantic import Field

from engine.core.config.documents import Document
from engine.core.config.layers import ConfigLayer, merge, read_layer
from engine.core.config.options import Options
from engine.core.config.schema import Section
from engine.core.config.stack import Stack, load_stack, stack_of
from engine.core.config.value_types import Integer, Seed
from engine.problems.built_in import BuiltInProblem
from engine.problems.recorded import OWN_SECTION, NamedProblem, RecordedProblem, own_section
from engine.scoring.any_problem import USUAL_LENGTH, USUAL_PROMPTS, evaluate_by_position

_SIZES = ("length", "prompts", "seed")
_RECORDED = "Written by a run, and worked out again when the config is used"


class OwnProblemSettings(Section):
    name: str = Field(default="", description="A class, or a function, in the code of `--code`")
    options: Options | None = Field(default=None, description="Its arguments, by name")
    code: str | None = Field(default=None, description=f"The digest of its code. {_RECORDED}")
    inputs: Options | None = Field(default=None, description=_RECORDED)
    settings: Options | None = Field(default=None, description=_RECORDED)


class OwnProblemConfig(Section):
    problem: OwnProblemSettings = Field(default=OwnProblemSettings(), description="Your problem")
    length: Annotated[Integer, Field(ge=2, le=10**5)] = Field(
        default=USUAL_LENGTH, description="Pairs or tokens in a prompt"
    )
    prompts: Annotated[Integer, Field(ge=2, le=10**8)] = Field(
        default=USUAL_PROMPTS, description="Prompts to average"
    )
    seed: Seed = Field(default=0, description="Draws the prompts")


def _read(stack: Stack) -> ConfigLayer:
    return merge(read_layer(OwnProblemConfig, document) for document in stack)


def _recorded(stack: Stack) -> RecordedProblem:
    """The table builds it, since only the table has the user's code."""
    given = _read(stack)
    section = given.as_config().get(OWN_SECTION, {})
    if not section.get("name"):
        raise given.error("problem.name", "is missing; name your class")
    if "inputs" in section:  # Empty sections leave no keys in a layer.
        section = {"settings": {}, **({"options": {}} if "code" in section else {}), **section}
    return RecordedProblem(
        section, {key: given.values[key] for key in _SIZES if key in given.values}
    )


def _evaluation_settings(problem: NamedProblem) -> dict[str, Any]:
    sizes = OwnProblemConfig().model_dump(include=set(_SIZES)) | dict(problem.record.sizes)
    section = own_section(problem) | {"code": problem.supplied.digest}
    return {OWN_SECTION: section, **sizes}


def _evaluate(
    problem: NamedProblem,
    own: Any = None,
    *,
    test: Any = None,
    length: Any = None,
    prompts: Any = None,
    seed: Any = None,
    progress: bool = True,
) -> xr.Dataset:
    given = {"length": length, "prompts": prompts, "seed": seed}
    sizes = dict(problem.record.sizes) | {k: v for k, v in given.items() if v is not None}
    return evaluate_by_position(problem, own, test=test, **sizes, progress=progress)


def _changed(problem: NamedProblem, changes: Stack) -> RecordedProblem:
    section = {key: problem.section[key] for key in ("name", "options") if key in problem.section}
    return _recorded(stack_of(Document({OWN_SECTION: section}), *changes))


def _from_record(sections: Document, record: Mapping[str, Any]) -> RecordedProblem:
    # From the record itself, since a document moves the dotted keys of the user's settings.
    section = record["config"][OWN_SECTION]
    return RecordedProblem(section, object_code=record.get("problem_code"))


OWN = BuiltInProblem(
    name="own",
    inputs="",
    problem_class=NamedProblem,
    load=lambda source, preset: _recorded(load_stack(source).with_flags({}, preset=preset)),
    recognises=lambda source, presets: False,
    evaluate=_evaluate,
    evaluation_settings=_evaluation_settings,
    command="evaluate",
    schema=OwnProblemConfig,
    read=_read,
    flag_keys={name: name for name in _SIZES},
    presets={},
    preset_settings=lambda name: {},
    training_presets={},
    sections={
        OWN_SECTION: "Your own problem: its `name` in the code of `--code`, and its `options`"
    },
    read_sections=_read,
    from_sections=lambda preset, stack: _recorded(stack),
    to_sections=lambda problem: {OWN_SECTION: own_section(problem)},
    to_record=lambda problem: {},
    from_record=_from_record,
    changed=_changed,
)
