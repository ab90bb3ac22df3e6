"""Arguments that change a result and that no config key holds, such as a user's own predictors.

A result's `config` lists them under `made_with`, so that a rerun without them is refused.
"""

import inspect
import json
import os
from collections.abc import Callable, Collection, Mapping
from functools import wraps
from typing import Any, ParamSpec

import xarray as xr

from engine.core.config.documents import to_json
from engine.core.config.stack import MADE_WITH, ChangedConfig, Stack, load_stack
from engine.core.io.paths import is_folder, user_path

Arguments = ParamSpec("Arguments")
_Function = Callable[Arguments, xr.Dataset]


def require_arguments(stack: Stack, passed: Collection[str]) -> None:
    """Refuse a stored config if an argument that made its result is not passed again."""
    for name, value in stack.made_with.items():
        if name == "problem":
            message = f"its problem was an object, a {value}. Pass that in place of this config"
            raise stack.file.error(MADE_WITH, message)
        if name != "function" and name not in passed:
            function = stack.made_with.get("function")
            raise stack.file.error(
                MADE_WITH,
                f"its result was made by iclbayes.{function} with {name}={value!r}. Pass {name} to "
                f"that function again, or remove {MADE_WITH} to run without it",
            )


def records_arguments(
    config: str, *names: str
) -> Callable[[_Function[Arguments]], _Function[Arguments]]:
    """Store the named arguments in a function's result, and require them for a rerun.

    `config` names the parameter that takes the stored config.
    """

    def decorate(function: _Function[Arguments]) -> _Function[Arguments]:
        signature = inspect.signature(function)

        @wraps(function)
        def recording(*args: Arguments.args, **kwargs: Arguments.kwargs) -> xr.Dataset:
            call = signature.bind(*args, **kwargs)
            passed = {n: v for n in names if (v := call.arguments.get(n)) is not None}
            if _may_be_stored(given := call.arguments.get(config)):
                call.arguments[config] = stack = load_stack(given)
                require_arguments(stack, [n for n, v in call.arguments.items() if v is not None])
            result = function(*call.args, **call.kwargs)
            described = {name: _described(value) for name, value in passed.items()}
            changed = {n: v for n, v in described.items() if v != signature.parameters[n].default}
            settings = json.loads(result.attrs["config"])
            if changed:
                settings[MADE_WITH] = settings.get(MADE_WITH, {}) | changed
                settings[MADE_WITH]["function"] = function.__name__
            return result.assign_attrs(config=to_json(settings))

        return recording

    return decorate


def _may_be_stored(config: Any) -> bool:
    """Whether it is a mapping or a file, and not a preset's name, a folder or an object."""
    if isinstance(config, ChangedConfig):
        return _may_be_stored(config.config)
    if isinstance(config, str | os.PathLike):
        return os.path.exists(user_path(config)) and not is_folder(config)
    return isinstance(config, Mapping | Stack)


def _described(value: Any) -> Any:
    """A number or a name as it is, and for anything else, words by which its owner will know it."""
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return list(map(str, value))
    if getattr(value, "ndim", None) == 0:
        return value.item()
    return getattr(value, "__name__", "a callable") if callable(value) else "arrays"
