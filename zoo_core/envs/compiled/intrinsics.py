"""What compiled environments need and numba lacks: addresses, calls by address, and a turn for the interpreter."""

import ctypes
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

intrinsic: Any = extending.intrinsic  # Its own annotation takes the typing context for an argument of the call.
WORD = ir.IntType(64)
OUTCOME = types.Tuple((types.float64, types.boolean, types.boolean))
"""What an environment's `reset` and `step` give: the reward, `terminated` and `truncated`."""
POLL_EVERY = 256
INNER: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
"""Options that shorten the compiling of a function which Python never calls."""


def _pause() -> None:
    """As any Python function begins, signals are handled, other threads get a turn, and their exceptions arrive."""


current_line = ctypes.c_int64()
"""Machine code keeps no traceback, so it notes here where it is. Zero stands for no line of the user's."""
_turns_to_poll = ctypes.c_int64()
llvm.add_symbol("zoo_current_line", ctypes.addressof(current_line))
llvm.add_symbol("zoo_turns_to_poll", ctypes.addressof(_turns_to_poll))
llvm.add_symbol("zoo_pause", id(_pause))


def note_line(builder: ir.IRBuilder, line: int) -> None:
    builder.store(WORD(line), _variable(builder, "zoo_current_line"))


def poll_signals(context: Any, builder: ir.IRBuilder, turns: ir.Value) -> None:
    """Count `turns`. After `POLL_EVERY` of them, call `_pause` and pass on what it raises."""
    counter = _variable(builder, "zoo_turns_to_poll")
    builder.store(left := builder.sub(builder.load(counter), turns), counter)
    with cgutils.if_unlikely(builder, builder.icmp_signed("<=", left, WORD(0))):
        builder.store(WORD(POLL_EVERY), counter)
        python = context.get_python_api(builder)
        result = python.call_function_objargs(builder.bitcast(_variable(builder, "zoo_pause"), python.pyobj), [])
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
            note_line(builder, 0)
            context.call_conv.return_exc(builder)
        python.decref(result)


def _variable(builder: ir.IRBuilder, name: str) -> ir.GlobalVariable:
    return builder.module.globals.get(name) or ir.GlobalVariable(builder.module, WORD, name)


@intrinsic
def check_signals(typing: Any, turns: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        poll_signals(context, builder, args[0])

    return types.void(types.int64), emit


@intrinsic
def pointer(typing: Any, address: Any, element: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(element.instance_type)(types.int64, element), emit


@intrinsic
def call_c(typing: Any, function: Any, argument: Any) -> Any:
    """`int64 (*function)(void *argument)`."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        return builder.call(builder.inttoptr(args[0], ir.FunctionType(WORD, [WORD]).as_pointer()), args[1:])

    return types.int64(types.int64, types.int64), emit


@intrinsic
def call_entry(typing: Any, function: Any, env: Any) -> Any:
    """Call an environment's `reset` or `step` by numba's own convention, so that its exceptions pass through."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        convention, kinds = context.call_conv, (types.int64,)
        callee = builder.inttoptr(args[0], convention.get_function_type(OUTCOME, kinds).as_pointer())
        status, outcome = convention.call_function(builder, callee, OUTCOME, kinds, args[1:])
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return outcome

    return OUTCOME(types.int64, types.int64), emit
