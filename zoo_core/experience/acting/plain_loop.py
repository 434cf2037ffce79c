"""The LLVM text of `PlainSteps`' loop, which calls an environment's `step` through Python's C API."""

import numpy as np

from zoo_core.accel.codegen.assembly import RAISED
from zoo_core.api import LEARNING_BOUNDARY
from zoo_core.envs.wrappers import MASK

KNOWN = {
    "tuple": tuple,
    "dict": dict,
    "ndarray": np.ndarray,
    "mask": MASK,
    "boundary": LEARNING_BOUNDARY,
    "float32s": np.dtype(np.float32),
    "float64s": np.dtype(np.float64),
    "no": False,
    "numpy_no": np.False_,
    "yes": True,
    "numpy_yes": np.True_,
    "float": float,
    "int": int,
    "float32": np.float32,
    "float64": np.float64,
    "int64": np.int64,
}
# The table's words, in order. The loop writes the first three.
_NUMBERS = (
    "taken",
    "pending",
    "score",
    "count",
    "option_count",
    "reals",
    "doubles",
    "action_bytes",
    "axes",
    "size",
    "first",
    "one_hot",
)
_ARRAYS = ("actions", "terms", "decoded", "log", "shape", "successors", "observations", "rewards")
_POINTERS = ("act", "act_table", "record", "record_table", *_ARRAYS, "step", "options", "decode", "results", *KNOWN)
TAKEN, PENDING, SCORE, COUNT = range(4)
ACTED, ENDED = 1, 2
"""What is pending, beyond the steps taken: a step with only its action, or a stored one that ends its episode."""
_LOADS = "\n".join(
    f"  %{name}_word = getelementptr i64, ptr %table, i64 {index}\n"
    f"  %{name} = load {'i64' if name in _NUMBERS else 'ptr'}, ptr %{name}_word"
    for index, name in enumerate((*_NUMBERS, *_POINTERS))
)


def _is_any(name: str, value: str, *choices: str) -> str:
    lines = [f"%{name}_0 = or i1 false, false"]
    for n, choice in enumerate(choices, 1):
        joined = name if n == len(choices) else f"{name}_{n}"
        lines += [
            f"%{name}_is{n} = icmp eq ptr %{value}, %{choice}",
            f"%{joined} = or i1 %{name}_{n - 1}, %{name}_is{n}",
        ]
    return "\n  ".join(lines)


def _require(flag: str) -> str:
    return f"br i1 %{flag}, label %is_{flag}, label %unusual\nis_{flag}:"


def _require_type(value: str, *kinds: str) -> str:
    return f"""%{value}_header = getelementptr i8, ptr %{value}, i64 {object.__basicsize__ - 8}
  %{value}_type = load ptr, ptr %{value}_header
  {_is_any(f"{value}_known", f"{value}_type", *kinds)}
  {_require(f"{value}_known")}"""


def _require_finite(value: str) -> str:
    return f"""%{value}_zero = fsub float %{value}, %{value}
  %{value}_finite = fcmp ord float %{value}_zero, 0.0
  {_require(f"{value}_finite")}"""


def _each(name: str, count: str, body: str) -> str:
    """`body` for each index %name below `count`."""
    return f"""br label %{name}_first
{name}_first:
  br label %{name}_test
{name}_test:
  %{name} = phi i64 [0, %{name}_first], [%{name}_next, %{name}_end]
  %{name}_more = icmp ult i64 %{name}, %{count}
  br i1 %{name}_more, label %{name}_body, label %{name}_done
{name}_body:
  {body}
  br label %{name}_end
{name}_end:
  %{name}_next = add i64 %{name}, 1
  br label %{name}_test
{name}_done:"""


# The arithmetic of `Reals.decode`, to the last bit, since a resume replays the actions through that.
_DECODE = """%real_place = getelementptr float, ptr %actions, i64 %real
  %given = load float, ptr %real_place
  %term_place = getelementptr [4 x double], ptr %terms, i64 %real
  %term = load [4 x double], ptr %term_place
  %scale = extractvalue [4 x double] %term, 0
  %centre = extractvalue [4 x double] %term, 1
  %low = extractvalue [4 x double] %term, 2
  %high = extractvalue [4 x double] %term, 3
  %widened = fpext float %given to double
  %scaled = fmul double %widened, %scale
  %moved = fadd double %scaled, %centre
  %under = fcmp olt double %moved, %low
  %raised = select i1 %under, double %low, double %moved
  %over = fcmp ogt double %raised, %high
  %clipped = select i1 %over, double %high, double %raised
  switch i64 %doubles, label %as_double [i64 0, label %as_float]
as_double:
  %double_place = getelementptr double, ptr %decoded, i64 %real
  store double %clipped, ptr %double_place
  br label %real_end
as_float:
  %narrowed = fptrunc double %clipped to float
  %float_place = getelementptr float, ptr %decoded, i64 %real
  store float %narrowed, ptr %float_place"""

_SAME_SIDE = f"""%side_place = getelementptr i64, ptr %sides, i64 %axis
  %side = load i64, ptr %side_place
  %wanted_place = getelementptr i64, ptr %shape, i64 %axis
  %wanted = load i64, ptr %wanted_place
  %same_side = icmp eq i64 %side, %wanted
  {_require("same_side")}"""

_STORE = f"""br i1 %single, label %from_float, label %from_double
from_float:
  %float_source = getelementptr float, ptr %data, i64 %index
  %a_float = load float, ptr %float_source, align 1
  br label %loaded
from_double:
  %double_source = getelementptr double, ptr %data, i64 %index
  %a_double = load double, ptr %double_source, align 1
  %rounded = fptrunc double %a_double to float
  br label %loaded
loaded:
  %value = phi float [%a_float, %from_float], [%rounded, %from_double]
  {_require_finite("value")}
  %successor = getelementptr float, ptr %successors, i64 %index
  store float %value, ptr %successor
  %shown = getelementptr float, ptr %observations, i64 %index
  store float %value, ptr %shown"""

_STORE_CODE = """%is_hot = icmp eq i64 %code, %hot
  %bit = uitofp i1 %is_hot to float
  %successor_bit = getelementptr float, ptr %successors, i64 %code
  store float %bit, ptr %successor_bit
  %shown_bit = getelementptr float, ptr %observations, i64 %code
  store float %bit, ptr %shown_bit"""

_ITEMS = "\n  ".join(
    f"%{name} = call ptr @PyTuple_GetItem(ptr %result, i64 {index})"
    for index, name in enumerate(("observation", "reward", "terminated", "truncated", "info"))
)

# %Array is NumPy's PyArrayObject: data, nd, dimensions, strides, base, descr, flags. The lowest flag is C order.
LOOP = f"""
%Array = type {{[{object.__basicsize__} x i8], ptr, i32, ptr, ptr, ptr, ptr, i32}}
declare ptr @PyObject_CallFunctionObjArgs(ptr, ...)
declare ptr @PyObject_CallNoArgs(ptr)
declare ptr @PySequence_GetItem(ptr, i64)
declare ptr @PyTuple_GetItem(ptr, i64)
declare i64 @PyTuple_Size(ptr)
declare i32 @PyDict_Contains(ptr, ptr)
declare i32 @PyList_Append(ptr, ptr)
declare double @PyFloat_AsDouble(ptr)
declare i64 @PyLong_AsLongLong(ptr)
declare ptr @PyErr_Occurred()
declare void @PyErr_Clear()
declare void @Py_DecRef(ptr)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
define i64 @entry(ptr %table) {{
start:
{_LOADS}
  store i64 0, ptr %taken_word
  store i64 0, ptr %pending_word
  br label %next
next:
  %done = load i64, ptr %taken_word
  %more = icmp ult i64 %done, %count
  br i1 %more, label %policy, label %stop
policy:
  %status = call i64 %act(ptr %act_table)
  switch i64 %status, label %stop [i64 0, label %choose]
choose:
  switch i64 %option_count, label %discrete [i64 0, label %continuous]
discrete:
  %choice = load i64, ptr %actions
  %valid = icmp ult i64 %choice, %option_count
  br i1 %valid, label %look_up, label %hand_over
look_up:
  %option = call ptr @PySequence_GetItem(ptr %options, i64 %choice)
  br label %chosen
continuous:
  {_each("real", "reals", _DECODE)}
  %made = call ptr @PyObject_CallNoArgs(ptr %decode)
  br label %chosen
chosen:
  %action = phi ptr [%option, %look_up], [%made, %real_done]
  %no_action = icmp eq ptr %action, null
  br i1 %no_action, label %failed, label %stepping
stepping:
  %result = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr %step, ptr %action, ptr null)
  call void @Py_DecRef(ptr %action)
  %no_result = icmp eq ptr %result, null
  br i1 %no_result, label %failed, label %stepped
stepped:
  {_require_type("result", "tuple")}
  %length = call i64 @PyTuple_Size(ptr %result)
  %five = icmp eq i64 %length, 5
  {_require("five")}
  {_ITEMS}
  {_is_any("alive", "terminated", "no", "numpy_no")}
  {_is_any("first_flag", "terminated", "no", "numpy_no", "yes", "numpy_yes")}
  {_require("first_flag")}
  {_is_any("uncut", "truncated", "no", "numpy_no")}
  {_is_any("second_flag", "truncated", "no", "numpy_no", "yes", "numpy_yes")}
  {_require("second_flag")}
  {_require_type("info", "dict")}
  %has_mask = call i32 @PyDict_Contains(ptr %info, ptr %mask)
  %has_boundary = call i32 @PyDict_Contains(ptr %info, ptr %boundary)
  %has_ours = or i32 %has_mask, %has_boundary
  %foreign = icmp eq i32 %has_ours, 0
  {_require("foreign")}
  {_require_type("reward", "float", "float64", "float32", "int", "int64")}
  %earned = call double @PyFloat_AsDouble(ptr %reward)
  %error = call ptr @PyErr_Occurred()
  %converted = icmp eq ptr %error, null
  {_require("converted")}
  %kept = fptrunc double %earned to float
  {_require_finite("kept")}
  switch i64 %one_hot, label %as_state [i64 0, label %as_array]
as_state:
  %state = getelementptr i8, ptr %observation, i64 0
  {_require_type("state", "int", "int64")}
  %number = call i64 @PyLong_AsLongLong(ptr %state)
  %overflow = call ptr @PyErr_Occurred()
  %fits = icmp eq ptr %overflow, null
  {_require("fits")}
  %hot = sub i64 %number, %first
  %in_space = icmp ult i64 %hot, %size
  {_require("in_space")}
  {_each("code", "size", _STORE_CODE)}
  br label %stored
as_array:
  {_require_type("observation", "ndarray")}
  %array = load %Array, ptr %observation
  %data = extractvalue %Array %array, 1
  %ndim = extractvalue %Array %array, 2
  %sides = extractvalue %Array %array, 3
  %dtype = extractvalue %Array %array, 6
  %flags = extractvalue %Array %array, 7
  %contiguous = trunc i32 %flags to i1
  {_require("contiguous")}
  {_is_any("floats", "dtype", "float32s", "float64s")}
  {_require("floats")}
  %single = icmp eq ptr %dtype, %float32s
  %its_axes = sext i32 %ndim to i64
  %same_axes = icmp eq i64 %its_axes, %axes
  {_require("same_axes")}
  {_each("axis", "axes", _SAME_SIDE)}
  {_each("index", "size", _STORE)}
  br label %stored
stored:
  store float %kept, ptr %rewards
  %so_far = load double, ptr %score_word
  %total = fadd double %so_far, %earned
  store double %total, ptr %score_word
  %going = and i1 %alive, %uncut
  br i1 %going, label %logging, label %hand_result
logging:
  call void @Py_DecRef(ptr %result)
  %log_offset = mul i64 %done, %action_bytes
  %log_place = getelementptr i8, ptr %log, i64 %log_offset
  call void @llvm.memcpy.p0.p0.i64(ptr %log_place, ptr %actions, i64 %action_bytes, i1 false)
  %recorded = call i64 %record(ptr %record_table)
  %now_done = add i64 %done, 1
  store i64 %now_done, ptr %taken_word
  br label %next
unusual:
  call void @PyErr_Clear()
  br label %hand_result
hand_result:
  %left = phi i64 [{ACTED}, %unusual], [{ENDED}, %stored]
  store i64 %left, ptr %pending_word
  %appended = call i32 @PyList_Append(ptr %results, ptr %result)
  call void @Py_DecRef(ptr %result)
  switch i32 %appended, label %failed [i32 0, label %stop]
hand_over:
  store i64 {ACTED}, ptr %pending_word
  br label %stop
stop:
  call void @PyErr_Clear()
  ret i64 0
failed:
  ret i64 {RAISED}
}}
"""
