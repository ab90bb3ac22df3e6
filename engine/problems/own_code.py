"""The user's own classes and functions, which a config names and only `--code` supplies."""

import os
import runpy
import sys
import traceback
from collections.abc import Collection, Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, TypeAlias

import cloudpickle

from engine.core.errors import InputError, MismatchError, quoted, unknown, warn
from engine.core.io.paths import PathLike, check_not_an_output, real_path
from engine.problems.code_digest import PYTHON, CodeDigest, is_installed

CodeLike: TypeAlias = PathLike | ModuleType | Mapping[str, Any] | None

HOW_TO_SUPPLY = "pass --code FILE.py, or code= in Python"
_MODULE_NAME = "iclbayes_own_code"
_ONLY_FOR_ANALYSIS = ("beliefs", "compare")  # A problem's methods that training never calls.
_users_modules: set[str] = set()  # Every one that supplied code has come from.
_imported_by_files: set[str] = set()  # The modules beside a file of code that it has loaded.


class Supplied(NamedTuple):
    value: Any
    digest: str  # Of all its code.
    training_digest: str  # Of the code that training uses.

    @classmethod
    def of(cls, value: Any) -> "Supplied":
        whole = CodeDigest(value)
        _users_modules.update(whole.modules)
        return cls(value, whole.text, CodeDigest(value, _ONLY_FOR_ANALYSIS).text)


class OwnCode:
    """Objects by name. A pickle holds only those that have been asked for."""

    def __init__(self, code: CodeLike = None) -> None:
        self.is_given = code is not None
        self._used: dict[str, Supplied] = {}
        self._digested: dict[str, Supplied] = {}
        if isinstance(code, str | os.PathLike):
            self._objects = _run_file(code)
            # Before any of them runs, since running one may change a global that another reads.
            for name, value in self._objects.items():
                if isinstance(value, type | FunctionType) and value.__module__ == _MODULE_NAME:
                    self._digested[name] = Supplied.of(value)
        elif isinstance(code, ModuleType | Mapping | None):
            self._objects = dict(vars(code) if isinstance(code, ModuleType) else code or {})
        else:
            expected = "expected a file, a module, or a mapping of names to objects"
            raise InputError(f"code: {expected}; got {quoted(code)}")

    def __getstate__(self) -> dict[str, Any]:
        objects = {name: each.value for name, each in self._used.items()}
        return {**vars(self), "_objects": objects, "_digested": {}}

    @property
    def names(self) -> list[str]:
        callables = (name for name, value in self._objects.items() if callable(value))
        return [name for name in callables if self.defines(name) and not name.startswith("_")]

    def __contains__(self, name: str) -> bool:
        return callable(self._objects.get(name))

    def defines(self, name: str) -> bool:
        """Whether the name is the user's, and not one that they imported from us."""
        value = self._objects.get(name)
        module = getattr(value, "__module__", None) or ""
        is_ours = module.startswith(("engine.", "hmm_ginc.", "lightning_models.", "iclbayes."))
        return name in self and not (is_ours and getattr(value, "__name__", None) == name)

    def get(self, what: str, name: str, key: str, ours: Collection[str] = ()) -> Supplied:
        """The config's `key`, `what` it names, and `ours`, which need no code, are for messages."""
        if name not in self:
            if self.is_given:
                raise MismatchError(key, unknown(what, name, [*ours, *self.names]))
            start = unknown(what, name, ours) if ours else f"{quoted(name)} needs its code"
            raise MismatchError(key, f"{start} (for your own {what}, {HOW_TO_SUPPLY})")
        if name not in self._used:
            self._used[name] = self._digested.get(name) or Supplied.of(self._objects[name])
        return self._used[name]


def _run_file(path: PathLike) -> dict[str, Any]:
    check_not_an_output(path)
    file = real_path(path)
    if not file.is_file():
        raise InputError(f"code: {path}: no such file")
    if str(file.parent) not in sys.path:  # As a script can, it may import the files beside it.
        sys.path.append(str(file.parent))
    for name in _imported_by_files:  # They may have been edited, as the file may.
        sys.modules.pop(name, None)
    loaded = set(sys.modules)
    try:
        return runpy.run_path(str(file), run_name=_MODULE_NAME)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(file)]
        raise InputError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error
    finally:
        for name in sys.modules.keys() - loaded:
            source = Path(getattr(sys.modules[name], "__file__", None) or os.devnull)
            if source.is_relative_to(file.parent) and not is_installed(name):
                _imported_by_files.add(name)


def check_unchanged(name: str, stored: str | None, present: str | None) -> None:
    """Refuse to use a run with other code than trained it."""
    if stored is None or stored == present:
        return
    if stored.startswith(f"{PYTHON}:"):
        raise InputError(
            f"code: {name} has changed since this run was trained; restore it, or train again"
        )
    version = stored.partition(":")[0]
    warn(f"this run was trained under {version}, so a change in {name} would go unnoticed")


def pickled_with_code(value: Any) -> bytes:
    """A pickle for a process that may not have the user's files."""
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in _users_modules - registered if name in sys.modules]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:  # Any of the user's objects may refuse in its own way.
        problem = f"other processes need code that can be pickled ({error})"
        raise InputError(f"code: {problem}") from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
