"""Compiles a user's functions, and those that they call, so that every fault is an error that names its line."""

import linecache
import re
import zlib
from functools import cached_property
from traceback import walk_tb
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba
from numba import types
from numba.core import ir
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.bytecode import ByteCodeInst
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import register_pass
from numba.core.errors import TypingError
from numba.core.ir_utils import get_definition, guard
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering

from zoo_core.api import InputError
from zoo_core.caching.fingerprints import Reference, is_versioned, references
from zoo_core.envs.compiled.env_type import EnvType
from zoo_core.envs.compiled.intrinsics import INNER, WORD, current_line, note_line, poll_signals

_LINE_BITS = 24
_SLOW_TURN = 16
_FENCE = "\x1f"
"""Sets our message apart, since numba wraps an error in another at each call that leads to it."""


class UserCode:
    """Makes compiled copies of functions. numba freezes what a function names, so the copies name each other."""

    def __init__(self, suffix: str) -> None:
        self._suffix = suffix
        self._copies: dict[FunctionType, Any] = {}
        self._files: dict[int, str] = {}

    def compiled(self, function: Any) -> Any:
        function = getattr(function, "py_func", function)
        if function not in self._copies:
            code, scope = function.__code__, dict(function.__globals__)
            cells = tuple(CellType(cell.cell_contents) for cell in function.__closure__ or ())
            enclosed = dict(zip(code.co_freevars, cells, strict=True))
            copy = FunctionType(code, scope, function.__name__, function.__defaults__, cells or None)
            # The linker goes by name alone, and would take one version of a function for another.
            copy.__qualname__ = f"{function.__name__}_{len(self._copies)}_{self._suffix}"
            self._copies[function] = numba.njit(boundscheck=True, pipeline_class=_Compiler, **INNER)(copy)
            self._files[_number_of(function)] = code.co_filename
            for reference in references(function):
                _refuse_global_randomness(reference, code.co_filename)
                if _is_helper(reference.value):
                    name, *path = reference.path
                    if name in enclosed:
                        enclosed[name].cell_contents = self._replaced(enclosed[name].cell_contents, path)
                    else:
                        scope[name] = self._replaced(scope[name], path)
        return self._copies[function]

    def last_line(self) -> str | None:
        """Where compiled code has just raised an error, unless a signal's handler raised it."""
        number, line = divmod(current_line.value, 1 << _LINE_BITS)
        return _quote(self._files[number], line) if number in self._files else None

    def _replaced(self, value: Any, path: list[str]) -> Any:
        if not path:
            return value if value in self._copies.values() else self.compiled(value)
        module = ModuleType(value.__name__)
        vars(module).update(vars(value), **{path[0]: self._replaced(getattr(value, path[0]), path[1:])})
        return module


def refusal(message: str) -> TypingError:
    """An error to raise while numba compiles, which `explain` gives back as it is."""
    return TypingError(_FENCE + message + _FENCE)


def explain(error: Exception) -> InputError:
    fenced = re.search(f"{_FENCE}(.*?){_FENCE}", str(error), re.DOTALL)
    return InputError(fenced[1] if fenced else f"numba cannot compile the environment: {_reason(error)}.")


def _is_helper(value: Any) -> bool:
    return numba.extending.is_jitted(value) or (isinstance(value, FunctionType) and not is_versioned(value))


def _refuse_global_randomness(reference: Reference, file: str) -> None:
    owner = type(getattr(reference.value, "__self__", None))
    homes = (owner.__module__, str(getattr(reference.value, "__module__", "")))
    if callable(reference.value) and any(home == "random" or home.startswith("numpy.random") for home in homes):
        raise InputError(
            f"The environment uses {'.'.join(reference.path)} at {_quote(file, reference.line)}, which no seed would "
            "reach. Draw from `env.np_random`."
        )


def _number_of(function: FunctionType) -> int:
    """The same in every process, and wherever the file lies."""
    code = function.__code__
    return 1 + zlib.crc32(repr((code.co_name, code.co_firstlineno, code.co_code, code.co_names)).encode())


def _quote(file: str, line: int) -> str:
    text = linecache.getline(file, line).strip()
    return f"{file}, line {line}" + (f" (`{text}`)" if text else "")


def _line_of(error: Exception, code: CodeType) -> int:
    if (place := getattr(error, "loc", None)) and place.filename == code.co_filename:
        return place.line
    if named := re.search(rf"{re.escape(code.co_filename)} \((\d+)\)", str(error)):
        return int(named[1])
    # An error in reading the bytecode has no place, but the instruction that numba had reached does.
    held = [each for frame, _ in walk_tb(error.__traceback__) for each in frame.f_locals.values()]
    lines = [each.lineno for each in held if isinstance(each, ByteCodeInst)]
    return next(filter(None, reversed(lines)), code.co_firstlineno)


def _reason(error: Exception) -> str:
    text = re.sub(r"\x1b\[\d*m|Failed in \w+ mode pipeline \(.*\)|>>>", "", str(error))
    text = re.sub(r"env_[0-9a-f]{16}", "env", re.split(r'There are \d+ candidate|During:|File "|Raised from', text)[0])
    return " ".join(text.split()).rstrip(".")[:400]


def _indexed(inst: Any) -> Any:
    """The variable that a statement takes or sets an item of, if it does."""
    if isinstance(inst, ir.SetItem | ir.StaticSetItem):
        return inst.target
    is_read = isinstance(inst, ir.Assign) and isinstance(inst.value, ir.Expr) and inst.value.op.endswith("getitem")
    return inst.value.value if is_read else None


class _Lower(Lower):
    """Notes each line as it runs, lets signals into loops, and checks what is assigned to the environment."""

    @cached_property
    def _polls(self) -> dict[int, int]:
        """For the first block of each loop, how much one turn counts. An innermost `for` is likely to be quick."""
        loops = compute_cfg_from_blocks(self.blocks).loops()
        innermost = [first for first, loop in loops.items() if loops.keys() & loop.body == {first}]
        quick = [first for first in innermost if any(self.blocks[first].find_exprs("iternext"))]
        return {id(self.blocks[first]): 1 if first in quick else _SLOW_TURN for first in loops}

    def pre_block(self, block: Any) -> None:
        super().pre_block(block)
        if id(block) in self._polls:
            poll_signals(self.context, self.builder, WORD(self._polls[id(block)]))

    def lower_inst(self, inst: Any) -> None:
        if isinstance(inst, ir.SetAttr) and isinstance(env := self.typeof(inst.target.name), EnvType):
            self._check_assignment(env, inst)
        if (indexed := _indexed(inst)) and isinstance(self.typeof(indexed.name), types.NumpyFlatType):
            raise TypingError("an index into `.flat` cannot be checked. Index `.reshape(-1)`", loc=inst.loc)
        if not isinstance(inst, ir.Del | ir.Jump | ir.Branch) and (
            not isinstance(inst, ir.Assign) or isinstance(inst.value, ir.Expr)
        ):
            note_line(self.builder, _number_of(self.func_ir.func_id.func) << _LINE_BITS | inst.loc.line)
        super().lower_inst(inst)

    def _check_assignment(self, env: EnvType, inst: Any) -> None:
        name, given, held = inst.attr, self.typeof(inst.value.name), env.type_of(inst.attr)
        ranks = (types.Boolean, types.Integer, types.Float)
        if name not in env.fields or env.fields[name].kind != "state":
            problem = f"`{name}` is not part of the state, so it cannot change. Declare it in `state`"
        elif isinstance(held, types.Array):
            if self._is_in_place(inst):
                return
            problem = f"`{name}` is an array, which stays in one place. Write env.{name}[:] = ..."
        elif isinstance(given, ranks[: 1 + [isinstance(held, each) for each in ranks].index(True)]):
            return
        else:
            problem = f"`{name}` was declared as {held}, which cannot hold {given}. For a real number, declare 0.0"
        raise TypingError(problem, loc=inst.loc)

    def _is_in_place(self, inst: Any) -> bool:
        value = guard(get_definition, self.func_ir, inst.value)
        if getattr(value, "op", None) != "inplace_binop":
            return False
        changed = guard(get_definition, self.func_ir, value.lhs)
        return getattr(changed, "op", None) == "getattr" and changed.attr == inst.attr


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):
    _name = "zoo_environment_lowering"
    lowering_class = _Lower


class _Compiler(CompilerBase):
    def define_pipelines(self) -> list[Any]:
        manager = DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [(_Lowering if each is NativeLowering else each, text) for each, text in manager.passes]
        manager.finalize()
        return [manager]

    def compile_extra(self, func: Any) -> Any:
        try:
            return super().compile_extra(func)
        except Exception as error:
            if _FENCE in str(error):
                raise
            place = _quote(func.__code__.co_filename, _line_of(error, func.__code__))
            raise refusal(
                f"numba cannot compile {place}: {_reason(error)}. Compiled functions can use "
                "numbers, NumPy arrays, `math` and other such functions; docs/compiled-environments.md has the rules."
            ) from error
