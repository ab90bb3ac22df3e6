"""A digest of a user's class or function, by which saved work notices that its code has changed.

It covers the compiled instructions, and everything of the user's that they refer to: other
functions and classes, and the values of globals. So comments, docstrings and unrelated code do not
count, and code typed into a notebook works too. docs/own-code.md says what it can miss.
"""

import dis
import hashlib
import logging
import os
import sys
from collections.abc import Collection, Iterator, Mapping
from enum import Enum
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from engine.core.io.arrays import to_numpy

PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"  # Each compiles differently.
_OUR_PACKAGES = ("engine", "hmm_ginc", "lightning_models", "iclbayes")
_SIMPLE = (type(None), bool, int, float, complex, str, bytes, range, Enum, os.PathLike)
# These depend on the layout of the source, or on whether an import is in the same cell.
_IGNORED_INSTRUCTIONS = ("NOP", "EXTENDED_ARG", "PUSH_NULL")
_MAX_DEPTH = 60


class CodeDigest:
    """`members_left_out` names methods of the class that count only if its other code uses them."""

    def __init__(self, root: Any, members_left_out: Collection[str] = ()) -> None:
        self.modules: set[str] = set()  # The user's modules that the code comes from.
        self._hash = hashlib.sha256()
        self._seen: dict[int, Any] = {}  # It holds each object, so that no id is used again.
        self._names_used: set[str] = set()
        self._home = _module_of(root)
        self._left_out = {name: getattr(root, name, None) for name in members_left_out}
        self._add(root, 0)
        for name, member in self._left_out.items():
            if name in self._names_used:
                self._add(member, 0)
        self.text = f"{PYTHON}:{self._hash.hexdigest()[:16]}"

    def _feed(self, *parts: Any) -> None:
        self._hash.update(repr(parts).encode())

    def _add(self, value: Any, depth: int) -> None:
        if depth > _MAX_DEPTH or isinstance(value, logging.Logger):
            return
        if isinstance(value, _SIMPLE):
            self._feed(value)
        elif isinstance(value, set | frozenset):
            self._feed(sorted(CodeDigest(each).text for each in value))
        elif isinstance(value, list | tuple | Mapping):
            items = value.items() if isinstance(value, Mapping) else value
            self._feed(len(value))
            for item in items:
                self._add(item, depth + 1)
        elif id(value) in self._seen:
            self._feed("again", list(self._seen).index(id(value)))
        else:
            self._seen[id(value)] = value
            for part in self._parts_of(value):
                self._add(part, depth + 1)

    def _parts_of(self, value: Any) -> Iterator[Any]:
        if isinstance(value, ModuleType):
            yield value.__name__
        elif isinstance(value, type):
            yield from self._parts_of_class(value)
        elif isinstance(value, FunctionType):
            yield from self._parts_of_function(value)
        elif isinstance(value, MethodType):
            yield value.__func__, value.__self__
        elif isinstance(value, property):
            yield value.fget, value.fset
        elif isinstance(value, partial):
            yield value.func, value.args, value.keywords
        elif hasattr(value, "__wrapped__"):  # Static and class methods, caches, Numba's kernels.
            yield type(value).__name__, value.__wrapped__
        elif hasattr(value, "__array__"):
            array = np.asarray(to_numpy(value))
            yield array.shape, array.tolist() if array.dtype == object else array.tobytes()
        else:
            attributes = getattr(value, "__dict__", {})
            yield type(value), getattr(value, "__name__", None)
            yield {name: each for name, each in attributes.items() if not name.startswith("__")}

    def _parts_of_class(self, cls: type) -> Iterator[Any]:
        if not self._is_users(cls):
            yield cls.__name__
            return
        yield cls.__bases__
        for name, member in sorted(vars(cls).items()):
            is_bookkeeping = name.startswith(("__", "_abc_")) and not isinstance(
                member, FunctionType
            )
            if not is_bookkeeping and member is not self._left_out.get(name, self):
                yield name, member

    def _parts_of_function(self, function: FunctionType) -> Iterator[Any]:
        # A library's function may still hold the user's values, as `ridge(penalty=2)` does.
        yield [_contents(cell) for cell in function.__closure__ or ()]
        if not self._is_users(function):
            yield function.__qualname__
            return
        yield function.__defaults__, function.__kwdefaults__
        instructions = list(_instructions(function.__code__))
        self._feed(instructions)
        names = [argument for _, argument in instructions if isinstance(argument, str)]
        self._names_used.update(names)
        loads = [name for action, name in instructions if action in ("LOAD_GLOBAL", "LOAD_NAME")]
        for name in dict.fromkeys(name for name in loads if name in function.__globals__):
            yield from self._with_members(function.__globals__[name], names)

    def _with_members(self, value: Any, names: list[str]) -> Iterator[Any]:
        """A global, and if it is one of the user's modules, the members that may be used."""
        is_new = id(value) not in self._seen
        yield value
        if isinstance(value, ModuleType) and self._is_users(value):
            for name in dict.fromkeys(name for name in names if name in vars(value)):
                member = vars(value)[name]
                if is_new or not isinstance(member, ModuleType):
                    yield from self._with_members(member, names)

    def _is_users(self, value: Any) -> bool:
        name = _module_of(value)
        if _is_ours_or_pythons(name) or (name != self._home and is_installed(name)):
            return False
        self.modules.add(name)
        return True


def _is_ours_or_pythons(module: str) -> bool:
    package = module.partition(".")[0]
    return package in _OUR_PACKAGES or package in sys.stdlib_module_names


def is_installed(module: str) -> bool:
    path = getattr(sys.modules.get(module), "__file__", None) or ""
    return _is_ours_or_pythons(module) or "site-packages" in path or "dist-packages" in path


def _module_of(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, FunctionType):
        return str(value.__globals__.get("__name__"))
    return (value if isinstance(value, type) else type(value)).__module__


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The variable was never set.
        return None


def _instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    """Each action with its argument, and with no line numbers, offsets or docstrings."""
    yield "PARAMETERS", code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    kept = [each for each in dis.get_instructions(code) if each.opname not in _IGNORED_INSTRUCTIONS]
    offsets = [each.offset for each in kept]
    for each in kept:
        action, argument = each.opname.replace("LOAD_METHOD", "LOAD_ATTR"), each.argval
        if each.opcode in dis.hasconst:  # `dis` leaves the names of a call's keywords unresolved.
            argument = code.co_consts[each.arg or 0]
        if isinstance(argument, CodeType):
            yield from _instructions(argument)
        elif each.opcode in dis.hasjrel or each.opcode in dis.hasjabs:
            yield action, int(np.searchsorted(offsets, argument))
        else:
            yield action, sorted(map(repr, argument)) if type(argument) is frozenset else argument
