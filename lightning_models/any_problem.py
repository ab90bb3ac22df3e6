"""Any of our configs or presets as a problem. Nothing here imports torch."""

from typing import Any

from engine.core.config.documents import Document
from engine.core.config.schema import declared_keys
from engine.core.config.stack import ChangedConfig, Stack, load_stack, preset_named, stack_of
from engine.core.errors import unknown
from engine.problems.protocol import BuiltInProblem, Problem
from lightning_models.config import KEYS, load_train_config
from lightning_models.problems import BUILT_IN, PRESETS, check_problem


def preset_names() -> list[str]:
    return [*(name for each in BUILT_IN for name in each.presets), *PRESETS]


def load_problem(config: Any = None, *, preset: str | None = None) -> Problem:
    """Load the problem that a config or a preset describes.

    Parameters
    ----------
    config : str, path, mapping or object, optional
        Any preset's name; any problem's config, a training config, or its file; a GINC dataset's
        folder; or a `Prior`, `RiskConfig`, `GincModel` or `GincConfig`. A `Problem` is checked and
        returned. The default is regression on the tetrahedron.
    preset : str, optional
        The preset to start from: any name that `presets` lists.

    Returns
    -------
    Problem
        The problem. It also serves as a config for `evaluate`, and for its own kind's functions.
    """
    if hasattr(config, "training_batch") and preset is None:
        return check_problem(config)
    return load_identified(*identify(config, preset))


def load_identified(built_in: BuiltInProblem | None, source: Any, preset: str | None) -> Any:
    return built_in.load(source, preset) if built_in else load_train_config(source, preset).problem


def identify(config: Any, preset: str | None) -> tuple[BuiltInProblem | None, Any, str | None]:
    """Whose config this is (None for training's), the config once read, and its preset."""
    names = preset_names()
    inner = config.config if isinstance(config, ChangedConfig) else config
    for candidate in BUILT_IN:
        if candidate.recognises(inner, names):
            return candidate, config, preset
    named = preset_named(config, names)
    owner = _owner_of(named)
    stack = load_stack(config, names, owner.flag_keys["preset"] if owner else "preset")
    return problem_of(stack, preset or named), stack, preset


def problem_of(stack: Stack, preset: str | None = None) -> BuiltInProblem | None:
    """The problem that has the preset, or else the one that declares most of the keys.

    It is None for a training config.
    """
    if name := str(preset or stack.get("preset") or "").strip().lower():
        if name not in preset_names():
            source = stack_of(Document({})) if preset else stack
            raise source.error("preset", unknown("preset", name, preset_names()))
        return _owner_of(name)
    keys = stack.keys()
    built_in = max(BUILT_IN, key=lambda each: len(keys & declared_keys(each.schema).keys()))
    only_for_training = KEYS.keys() - declared_keys(built_in.schema).keys()
    return None if any("." not in key for key in keys & only_for_training) else built_in


def _owner_of(preset: str | None) -> BuiltInProblem | None:
    return next((each for each in BUILT_IN if preset in each.presets), None)
