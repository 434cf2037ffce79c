"""`env` as compiled functions see it: the address of a `Memory`, with an attribute for each field."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)

from zoo_core.envs.compiled.intrinsics import WORD, intrinsic
from zoo_core.envs.compiled.memory import Field

_GENERATOR = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")
# The cache goes by the type's name, and cannot see the code that this package generates around a function.
_SOURCES = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))).digest()


class EnvType(types.Type):
    def __init__(self, fields: Mapping[str, Field]) -> None:
        self.fields = dict(fields)
        super().__init__(f"env_{hashlib.sha256(_SOURCES + repr(self.fields).encode()).hexdigest()[:16]}")

    def type_of(self, name: str) -> Any:
        if name == "np_random":
            return _GENERATOR
        if name not in self.fields:
            known = ", ".join([each for each in self.fields if not each.startswith("_")] + ["np_random"])
            raise TypingError(f"The environment has no `{name}`. Declare it in `state` or `parameters`; it has {known}")
        field = self.fields[name]
        element = numba.from_dtype(field.dtype)
        return types.Array(element, len(field.shape), "C", field.kind == "table") if field.shape else element


register_model(EnvType)(models.OpaqueModel)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = EnvType

    def generic_resolve(self, env: EnvType, name: str) -> Any:  # type: ignore[override]
        return env.type_of(name)


@intrinsic
def env_at(typing: Any, address: Any, kind: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], cgutils.voidptr_t)

    return kind.instance_type(types.int64, kind), emit


@lower_getattr_generic(EnvType)
def _read(context: Any, builder: ir.IRBuilder, env: EnvType, block: Any, name: str) -> Any:
    if name == "np_random":
        return _generator(context, builder, _words(builder, block, env.fields["_generator"].offset, 1)[0])
    field, kind = env.fields[name], env.type_of(name)
    if not field.shape:
        return context.unpack_value(builder, kind, _place(builder, block, field.offset, context.get_data_type(kind)))
    element = context.get_data_type(kind.dtype)
    if field.kind == "table":
        address, *shape = _words(builder, block, field.offset, 1 + kind.ndim)
        data = builder.inttoptr(address, element.as_pointer())
    else:
        data, shape = _place(builder, block, field.offset, element), [WORD(side) for side in field.shape]
    strides = [WORD(field.dtype.itemsize)]
    for side in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], side))
    array = context.make_array(kind)(context, builder)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


@lower_setattr_generic(EnvType)
def _write(context: Any, builder: ir.IRBuilder, signature: Any, args: Any, name: str) -> None:
    (env, kind), (block, value) = signature.args, args
    if not env.fields[name].shape:  # An array comes here only after `+=` or the like has changed it in place.
        place = _place(builder, block, env.fields[name].offset, context.get_data_type(kind))
        context.pack_value(builder, kind, value, place)


def _generator(context: Any, builder: ir.IRBuilder, address: Any) -> Any:
    """From the address of NumPy's `bitgen_t`."""
    model = context.data_model_manager[_GENERATOR]
    bits = cgutils.create_struct_proxy(model.get_member_fe_type("bit_generator"))(context, builder)
    words = _words(builder, builder.inttoptr(address, cgutils.voidptr_t), 0, 4)
    bits.state, bits.fnptr_next_uint64, bits.fnptr_next_uint32, bits.fnptr_next_double = words
    generator = cgutils.create_struct_proxy(_GENERATOR)(context, builder)
    generator.bit_generator = bits._getvalue()
    return generator._getvalue()


def _place(builder: ir.IRBuilder, block: Any, offset: int, kind: ir.Type) -> Any:
    return cgutils.pointer_add(builder, block, offset, kind.as_pointer())


def _words(builder: ir.IRBuilder, block: Any, offset: int, count: int) -> list[Any]:
    return [builder.load(_place(builder, block, offset + 8 * n, WORD)) for n in range(count)]
