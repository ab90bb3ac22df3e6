"""Passing a named tuple to a kernel's helpers as one pointer.

Numba passes a tuple field by field, and an array as seven fields or more. Calls with a hundred
arguments, and copies of them in every helper, took most of the time to compile.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_getattr_generic, models, register_model


class _Reference(types.Type):
    def __init__(self, target: Any) -> None:
        super().__init__(name=f"reference to {target}")
        self.target = target

    @property
    def mangling_args(self) -> tuple[str, tuple[Any, ...]]:
        return f"{self.target.instance_class.__name__}Reference", ()


@register_model(_Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: _Reference) -> None:
        pointer = manager.lookup(reference.target).get_value_type().as_pointer()
        super().__init__(manager, reference, pointer)


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:
        return dict(zip(reference.target.fields, reference.target.types, strict=True)).get(name)


@lower_getattr_generic(_Reference)
def _load_field(context: Any, builder: Any, reference: _Reference, pointer: Any, name: str) -> Any:
    index = reference.target.fields.index(name)
    return builder.load(cgutils.gep_inbounds(builder, pointer, 0, index))


@intrinsic
def by_reference(_: Any, value: Any) -> Any:
    """A stand-in with the same fields. It lives on the caller's stack, so never return it."""
    return _Reference(value)(value), lambda c, b, s, v: cgutils.alloca_once_value(b, v[0])
