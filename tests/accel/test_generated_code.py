"""The code generator on random graphs, awkward sizes, several threads and other processors."""

import ctypes
import gc
import platform
import re
import shutil
import subprocess
import weakref
from dataclasses import replace

import llvmlite.binding as llvm
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from eager_twin import compare
from layer_cases import LAYERS, compare_layer
from operator_cases import CASES, compare_case
from zoo_core.accel import Accelerator
from zoo_core.accel.codegen import module, native, program
from zoo_core.accel.codegen.target import Target, host
from zoo_core.accel.ir.layout import Layout

SIZES = st.sampled_from([1, 2, 3, 4, 7, 8, 13, 16, 17, 31, 48, 67])
MOVES = {
    "add": lambda x, y: x + y,
    "gate": lambda x, y: x.sigmoid() * y,
    "tanh": lambda x, y: (x - y[:1]).tanh(),
    "where": lambda x, y: torch.where(x[:, :1] > 0.123, x, y),
    "product": lambda x, y: (x @ y.t()).tanh() @ y / 8,
    "inner product": lambda x, y: y @ (x.t() @ y).tanh() / 8,
    "centre": lambda x, y: x - y.mean(0),
    "softmax": lambda x, y: x.softmax(1) + y.logsumexp(0),
    "scale": lambda x, y: x * y.square().mean(),
    "reshape": lambda x, y: x.t().reshape(y.shape),
    "transposed work": lambda x, y: (x.t().contiguous() * y.t()).t(),
    "flip": lambda x, y: x.flip(1) - y.flip(0),
    "weave": lambda x, y: torch.cat([x[:, ::2], y[:, 1::2]], 1),
    "stack": lambda x, y: torch.stack([x, y], 2).mean(2),
    "in place": lambda x, y: (x * 1).index_copy(0, torch.tensor([0]), y[-1:]).mul_(0.5),
    "double": lambda x, y: (x.double().t() @ y.double()).mean(0).float() + x,
}
GRAPHS = st.lists(
    st.tuples(st.sampled_from(sorted(MOVES)), st.integers(0, 9), st.integers(0, 9)), min_size=3, max_size=8
)


def compare_graph(moves, shape):
    def case(*values):
        for name, first, second in moves:
            values = (MOVES[name](values[first % len(values)], values[second % len(values)]), *values)
        return values[0], values[0], values[len(values) // 2], values[1].t()

    compare(case, [shape, shape], draws=["small"] * 3)


@settings(max_examples=12)
@given(GRAPHS, st.tuples(SIZES, SIZES))
def test_random_graphs(moves, shape):
    compare_graph(moves, shape)


@given(st.data())
def test_a_view_of_a_view_finds_the_same_elements(data):
    def layout(length):
        shape = data.draw(st.lists(st.integers(1, 4), max_size=3))
        found = Layout.of(shape, [data.draw(st.integers(-6, 12)) for _ in shape], data.draw(st.integers(0, 12)))
        return found if found.bounds[0] >= 0 and found.bounds[1] < length else Layout.contiguous([length])

    inner = layout(48)
    outer = layout(inner.size)
    expected = inner.positions().ravel()[outer.positions()]
    direct = outer.through(inner)
    assert np.array_equal(direct.positions(), expected) if direct else not inner.is_contiguous


def compare_product(rows, terms, columns, flips):
    def case(left, right, bias):
        return torch.addmm(bias, left.t() if flips[0] else left, right.t() if flips[1] else right).tanh()

    shapes = [(rows, terms)[:: -1 if flips[0] else 1], (terms, columns)[:: -1 if flips[1] else 1], (columns,)]
    return compare(case, shapes, draws=["small"] * 3)


@settings(max_examples=12)
@given(SIZES, SIZES, SIZES, st.tuples(st.booleans(), st.booleans()))
def test_products_of_sizes_that_no_tile_divides(rows, terms, columns, flips):
    compare_product(rows, terms, columns, flips)


def test_a_product_with_more_terms_than_one_pass_takes():
    compare_product(7, 1301, 19, (False, True))


def actor():
    torch.manual_seed(0)
    images = [nn.Conv2d(2, 5, 3), nn.GELU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(45, 70), nn.LayerNorm(70)]
    return nn.Sequential(*images, nn.Tanh(), nn.Linear(70, 33), nn.ELU(), nn.Linear(33, 3), nn.LogSoftmax(1))


IMAGES = np.random.default_rng(0).standard_normal((67, 2, 8, 8), np.float32)


def check_batch_invariance():
    fast = Accelerator().function(actor())
    whole = fast(IMAGES)
    for rows in (1, 2, 5, 16):
        np.testing.assert_array_equal(fast(IMAGES[-rows:]), whole[-rows:])
    assert fast.batch_invariant


def test_a_rows_result_does_not_depend_on_its_batch():
    check_batch_invariance()


@pytest.fixture
def threads(monkeypatch):
    before = torch.get_num_threads()
    monkeypatch.setattr(module, "THREADED_WORK", 100)
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def test_threads_change_no_bit(threads):
    shared, alone = Accelerator().function(actor()), Accelerator().function(actor())
    assert shared.compile(IMAGES).program.module.threads == 3
    torch.set_num_threads(1)
    np.testing.assert_array_equal(shared(IMAGES), alone(IMAGES))


def test_threads_share_gradients_and_report_a_bad_index(threads):
    compare_product(37, 1100, 70, (True, False))
    compare_layer(*LAYERS["conv2d"])
    trace = Accelerator().function(lambda x, i: x[i]).compile(np.ones(3), np.zeros(999, int))
    trace.inputs[1][600] = 3
    with pytest.raises(IndexError):
        trace.program.run()


def test_machine_code_calls_a_function_by_address_on_its_own_buffers():
    trace = Accelerator().function(lambda x, i: (x * 2)[i].lgamma()).compile(np.ones(3), np.array([0]))
    x, i, result, table = np.array([1.0, 2, 3]), np.array([1]), np.zeros(1), trace.program.table.copy()
    for own, other in zip([*trace.inputs, *trace.results], [x, i, result], strict=True):
        table[trace.program.slot(own)] = other.ctypes.data
    entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(trace.program.address)
    assert entry(table.ctypes.data) == 0
    assert result == pytest.approx(np.log(6))
    i[0] = 3
    assert entry(table.ctypes.data) != 0


X86 = "x86_64-unknown-linux-gnu"
LEVELS = {
    "x86-64": (Target(X86, "x86-64", "", 16, 16), "sse2"),
    "x86-64-v2": (Target(X86, "x86-64-v2", "", 16, 16), "sse4.2"),
    "x86-64-v3": (Target(X86, "x86-64-v3", "", 32, 16), "avx2"),
    "x86-64-v4": (Target(X86, "x86-64-v4", "", 64, 32), "avx512vl"),
}
ARM = Target("aarch64-unknown-linux-gnu", "generic", "+neon", 16, 32)


@pytest.fixture(params=LEVELS)
def level(request, monkeypatch):
    """Generates for one x86-64 level. If this processor lacks it, the code is assembled and the host's is run."""
    target, feature = LEVELS[request.param]
    monkeypatch.setattr(program, "host", lambda: target)
    if not (platform.machine() == "x86_64" and llvm.get_host_cpu_features()[feature]):
        load = native.load
        monkeypatch.setattr(native, "load", lambda text, _: native.assemble(text, target) and load(text, native.host()))


def test_each_x86_level(level):
    compare_product(13, 31, 67, (False, True))
    compare_graph([(name, 0, 1) for name in MOVES], (7, 17))


@pytest.mark.parametrize("name", ["x86-64-v3", "x86-64-v4"])
@pytest.mark.parametrize(("rows", "width"), [(100, 64), (256, 256)])
def test_the_sums_of_a_relu_layer_stay_in_registers(name, rows, width):
    target = LEVELS[name][0]
    layer = Accelerator().function(nn.Sequential(nn.Linear(width, width), nn.ReLU()))
    inputs = np.zeros((rows, width), np.float32)
    layer(inputs)
    code = llvm.parse_assembly(module.Module(layer.compile(inputs).program.steps, target, 1).text)
    loops = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)*?)\tj\w+\t\1$", native._machine(target).emit_assembly(code), re.M)
    adding = [body for _, body in loops if "vfmadd" in body]
    assert adding
    assert not [body for body in adding if "%rsp" in body]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_every_case_on_each_x86_level(level):
    check_batch_invariance()
    for case in CASES.values():
        compare_case(case, (9, 17), draws=["uniform"])
    for layer in LAYERS.values():
        compare_layer(*layer)


# Reads the buffers from standard input, runs the program, and writes them all back. It needs no C library.
ARM_START = """
@memory = global [{size} x i8] zeroinitializer, align 64
@table = global [{count} x ptr] [{pointers}]
; mov x8, x3; svc 0; ret. They are numbers because llvmlite has no assembler for another processor.
@syscall = constant [3 x i32] [i32 u0xaa0303e8, i32 u0xd4000001, i32 u0xd65f03c0], section ".text.syscall", align 4
define void @_start() {{
  call void @syscall(i64 0, ptr @memory, i64 {size}, i64 63)
  %status = call i64 @entry(ptr @table)
  call void @syscall(i64 1, ptr @memory, i64 {size}, i64 64)
  call void @syscall(i64 %status, ptr null, i64 0, i64 93)
  unreachable
}}
"""


def run_emulated(code, folder):
    arrays = list({id(buffer.array): buffer.array for buffer in code.module.buffers}.values())
    starts = dict(zip(map(id, arrays), np.cumsum([0, *[-(-each.nbytes // 64) * 64 for each in arrays]]), strict=False))
    memory = np.zeros(max(starts.values()) + arrays[-1].nbytes, np.uint8)
    for array in arrays:
        memory[starts[id(array)] :][: array.nbytes] = np.frombuffer(array.tobytes(), np.uint8)
    pointers = [f"ptr getelementptr (i8, ptr @memory, i64 {starts[id(each.array)]})" for each in code.module.buffers]
    start = ARM_START.format(size=len(memory), count=len(pointers), pointers=", ".join(pointers))
    (folder / "code.o").write_bytes(native.assemble(code.module.text + start, ARM))
    memory.tofile(folder / "before")
    subprocess.run(["ld.lld", "code.o", "-o", "code"], cwd=folder, check=True)
    with open(folder / "before") as before, open(folder / "after", "w") as after:
        subprocess.run(["qemu-aarch64", "code"], cwd=folder, stdin=before, stdout=after, check=True)
    for array in arrays:
        array[...] = np.fromfile(folder / "after", array.dtype, array.size, offset=starts[id(array)]).reshape(
            array.shape
        )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("emulated", [False, True], ids=["assembled", "emulated"])
def test_every_case_on_arm64(emulated, monkeypatch, tmp_path):
    if emulated and not (shutil.which("qemu-aarch64") and shutil.which("ld.lld")):
        pytest.skip("needs qemu-aarch64 and ld.lld")
    made, build = [], program.Program.__init__

    def build_for_arm(self, *args):
        build(self, *args)
        if not emulated:
            made.append(native.assemble(self.module.text, ARM))
        elif self.steps and all("@llvm." in line for line in self.module.text.splitlines() if "declare" in line):
            self.run = lambda: made.append(run_emulated(self, tmp_path))

    monkeypatch.setattr(program, "host", lambda: replace(native.host(), vector_bytes=16, registers=32))
    monkeypatch.setattr(program.Program, "__init__", build_for_arm)
    for case in CASES.values():
        compare_case(case, (9, 17), draws=["uniform"])
    for layer in LAYERS.values():
        compare_layer(*layer)
    assert len(made) > 150


def test_linkers_are_replaced_and_their_programs_outlive_that(monkeypatch):
    monkeypatch.setattr(native, "PROGRAMS_A_LINKER", 2)
    linkers, create = [], llvm.create_lljit_compiler

    def watched(*args, **options):
        linkers.append(weakref.ref(linker := create(*args, **options)))
        return linker

    monkeypatch.setattr(llvm, "create_lljit_compiler", watched)
    codes = [native.Code(native.assemble(f"define i64 @entry() {{ ret i64 {n} }}", host())) for n in range(8)]
    del codes[1::2]
    gc.collect()
    assert len(linkers) >= 3
    assert not any(linker() for linker in linkers[:-1])
    assert [ctypes.CFUNCTYPE(ctypes.c_int64)(code.address)() for code in codes] == [0, 2, 4, 6]
