"""The LLVM module of a schedule: its kernels, and `i64 entry(ptr table)`, which calls them.

The table holds the address of each buffer and then each Python function to call, so the code holds no address.
"""

from collections.abc import Sequence

import numpy as np

from zoo_core.accel.codegen.assembly import RAISED, Function, Index, Vector
from zoo_core.accel.codegen.kernels.expressions import RESULT, pointer
from zoo_core.accel.codegen.kernels.loops import Kernel
from zoo_core.accel.codegen.schedule import Buffer, Invoke, Repeat, Run, Step, buffers, flattened
from zoo_core.accel.codegen.target import Target

THREADED_WORK = 1_000_000
"""With fewer multiplications, a kernel loses more by waking threads and moving data between cores than it gains."""
PACKED = 0
"""The slot of a 64-bit flag. While that is not zero, the steps that pack weights are skipped."""


class Module:
    def __init__(self, steps: Sequence[Step], target: Target, threads: int) -> None:
        self.buffers = [Buffer(8, np.zeros(1, np.int64)), *dict.fromkeys(buffers(*steps))]
        self.calls = [step for step in flattened(steps) if isinstance(step, Invoke)]
        self.kernels: dict[Kernel, str] = {}
        self.threads = 1
        self._target, self._most_threads = target, threads
        self._slots = {item: n for n, item in enumerate([*self.buffers, *[call.foreign for call in self.calls]])}
        self._definitions: list[str] = []
        self._declarations: set[str] = set()
        f = Function()
        self._steps(f, steps, 0)
        self._define(f, "i64 @entry(ptr %table)", "i64 0")
        width = 8 * target.vector_bytes
        attributes = (
            f'attributes #0 = {{ nounwind "min-legal-vector-width"="{width}" "prefer-vector-width"="{width}" }}'
        )
        self.text = "\n".join([*self._definitions, *sorted(self._declarations), attributes])

    def _steps(self, f: Function, steps: Sequence[Step], turn: Index) -> list[Vector]:
        for step in steps:
            if isinstance(step, Repeat):
                f.loop(0, step.turns, lambda n, _, inner=step.steps: self._steps(f, inner, n))  # type: ignore[misc]
            elif isinstance(step, Invoke):
                self._call_python(f, self._entry(f, self._slots[step.foreign]))
            elif step.packs:
                flag = f.let(f"load i64, ptr {self._entry(f, PACKED)}")
                with f.when(f.let(f"icmp eq i64 {flag}, 0")):
                    self._run(f, step, turn)
            else:
                self._run(f, step, turn)
        return []

    def _entry(self, f: Function, slot: int, table: str = "%table") -> str:
        return f.let(f"load ptr, ptr {f.address(table, 'ptr', slot)}")

    def _run(self, f: Function, step: Run, turn: Index) -> None:
        addresses = [
            f.address(self._entry(f, self._slots[place.buffer]), "i8", f.index([(turn, place.stride)], place.offset))
            for place in step.locations
        ]
        threaded = self._most_threads > 1 and step.kernel.work >= THREADED_WORK
        name = self.kernels.get(step.kernel) or self._kernel(step.kernel, len(addresses), threaded)
        if threaded:
            self.threads = self._most_threads
            shared = f.scratch("ptr", len(addresses) + 1)
            for n, address in enumerate(["null", *addresses]):  # The first entry is for the status.
                f.do(f"store ptr {address}, ptr {f.address(shared, 'ptr', n)}")
            f.call(
                "void", "GOMP_parallel", ("ptr", f"@{name}.part"), ("ptr", shared), ("i32", self.threads), ("i32", 0)
            )
            status = f.let(f"load i64, ptr {shared}")
        else:
            status = f.let(f"call i64 @{name}({', '.join(f'ptr {address}' for address in addresses)})")
        f.return_if(f.let(f"icmp ne i64 {status}, 0"), status)

    def _kernel(self, kernel: Kernel, pointers: int, threaded: bool) -> str:
        name = self.kernels[kernel] = f"{type(kernel).__name__.lower()}{len(self.kernels)}"
        parameters = [f"ptr noalias {each}" for each in (RESULT, *map(pointer, range(pointers - 1)))]
        f = Function()
        kernel.emit(f, self._target, threaded)
        parameters += ["i64 %part", "i64 %parts"] * threaded
        self._define(f, f"internal i64 @{name}({', '.join(parameters)})", "i64 0")
        if threaded:
            self._one_thread_of(name, pointers)
        return name

    def _one_thread_of(self, name: str, pointers: int) -> None:
        f = Function()
        arguments = [f"ptr {self._entry(f, n + 1, '%shared')}" for n in range(pointers)]
        for query in ("omp_get_thread_num", "omp_get_num_threads"):
            arguments.append("i64 " + f.let(f"zext i32 {f.call('i32', query)} to i64"))
        status = f.let(f"call i64 @{name}({', '.join(arguments)})")
        with f.when(f.let(f"icmp ne i64 {status}, 0")):
            f.do(f"store atomic i64 {status}, ptr %shared monotonic, align 8")
        self._define(f, f"internal void @{name}.part(ptr %shared)", "void")

    def _call_python(self, f: Function, function: str) -> None:
        lock = f.call("i32", "PyGILState_Ensure")
        result = f.call("ptr", "PyObject_CallNoArgs", ("ptr", function))
        f.call("void", "Py_DecRef", ("ptr", result))
        f.call("void", "PyGILState_Release", ("i32", lock))
        f.return_if(f.let(f"icmp eq ptr {result}, null"), RAISED)

    def _define(self, f: Function, signature: str, returns: str) -> None:
        f.do(f"ret {returns}")
        self._definitions.append(f.text(signature))
        self._declarations |= f.declarations
