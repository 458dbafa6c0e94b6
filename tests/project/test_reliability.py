"""A program goes on after running out of memory, Ctrl-C, a fork or a bad hook, and ends cleanly."""

import sys

import pytest

import lightgrad as lg
from lightgrad.errors import AutogradError
from tests.core.harness import run_python


def printed_by(program):
    done = run_python(program)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    return done.stdout.splitlines()


def assert_the_tape_works():
    x = lg.tensor([3.0], requires_grad=True)
    (x * x).sum().backward()
    assert x.grad.tolist() == [6]


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS binds only on Linux")
def test_running_out_of_memory():
    program = """
import resource, lightgrad as lg
from lightgrad._core.kernels import allocator

MIB = 1 << 18  # in float32 elements

def attempt(work):
    lg.empty(MIB)
    assert allocator.statistics()["cached"] >= 1 << 20
    try:
        work()
    except MemoryError:
        print("MemoryError", allocator.statistics()["cached"] < 1 << 20, lg.is_grad_enabled())

lg.set_num_threads(1)
w = lg.ones(1, requires_grad=True)
with open("/proc/self/statm") as statm:
    mapped = int(statm.read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + (100 << 20), resource.getrlimit(resource.RLIMIT_AS)[1]))

lg.empty(50 * MIB)
print(lg.empty(70 * MIB).numel() // MIB)  # fits only without the cached block

before = allocator.statistics()["used"]
attempt(lambda: w.expand(200 * MIB).exp())
loss = w.expand(200 * MIB)[:2].sum()  # the slice's gradient is as large as the whole
attempt(loss.backward)
del loss
print(w.grad, allocator.statistics()["used"] - before, len(lg.autograd.current_graph()))

(w.expand(MIB) * 2).sum().backward()
print(w.grad.item() / MIB)
"""
    failure = "MemoryError True True"
    assert printed_by(program) == ["70", failure, failure, "None 0 0", "2.0"]


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS binds only on Linux")
def test_files_that_claim_to_be_huge_are_refused_within_a_cap_on_memory_and_time(tmp_path):
    program = (
        f"folder = {str(tmp_path)!r}"
        + """
import json, os, pathlib, resource, lightgrad as lg
from lightgrad.models import Llama, LlamaConfig

lg.set_num_threads(1)
folder = pathlib.Path(folder)
config, weights = folder / "config.json", folder / "model.safetensors"
sizes = dict(vocab_size=8, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
Llama(LlamaConfig(**sizes, bos_token_id=None, eos_token_id=None)).save_pretrained(folder)
Llama.from_pretrained(folder)
settings = json.loads(config.read_text())

with open("/proc/self/statm") as statm:
    mapped = int(statm.read().split()[0]) * resource.getpagesize()
for limit, cap in ((resource.RLIMIT_AS, mapped + (200 << 20)), (resource.RLIMIT_CPU, 60)):
    resource.setrlimit(limit, (cap, resource.getrlimit(limit)[1]))

def attempt(load, path):
    try:
        load(path)
    except lg.errors.LightgradError as error:
        print(str(folder) in str(error) or error)

for name in ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"):
    config.write_text(json.dumps(settings | {name: 2**40}))
    attempt(Llama.from_pretrained, folder)

def with_header(shape, size):
    header = json.dumps({"x": {"dtype": "F32", "shape": shape, "data_offsets": [0, size]}}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(4)

for content in (
    (2**40).to_bytes(8, "little") + b"{}",
    (90 << 20).to_bytes(8, "little") + b"{}",
    with_header([2**38], 2**40),
    with_header([2**40, 2**40], 4),
):
    weights.write_bytes(content)
    attempt(lg.load, weights)
"""
    )
    assert printed_by(program) == ["True"] * 8


def test_ctrl_c_interrupts_a_long_backward_pass():
    program = """
import os, signal, threading, lightgrad as lg

x = lg.ones(1, requires_grad=True)
y = x
for _ in range(20_000):
    y = y.expand(1 << 24)[:1]  # free in the forward pass; each gradient is 64 MiB of zeros to sum
y.register_hook(lambda grad: threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start())
try:
    y.backward()
except KeyboardInterrupt:
    print(x.grad, lg.is_grad_enabled())
(x * 2).backward()
print(x.grad.item())
"""
    assert printed_by(program) == ["None True", "2.0"]


BUSY_THREADS = """
import os, threading, warnings, lightgrad as lg

lg.set_num_threads(2)
w = lg.ones(128, 128, requires_grad=True)
started = threading.Barrier(3)

def train_for_ever():
    started.wait()
    while True:
        y = (w @ w).tanh()
        y.register_hook(lambda grad: grad * 2)
        y.sum().backward()

for _ in range(2):
    threading.Thread(target=train_for_ever, daemon=True).start()
started.wait()
loss = (w @ w).sum()
while w.grad is None:
    pass
"""


def test_fork_with_live_graphs_and_threads_in_mid_op():
    program = """
warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
for _ in range(8):
    if os.fork() == 0:
        w.grad = None
        loss.backward()
        w.data = lg.zeros(128, 128)  # must not wait for the parent's kernels
        os._exit(0 if (w.grad == 256).all() else 1)
    print(os.wait()[1])
print(lg.autograd.grad(loss, w)[0].mean().item())
"""
    assert printed_by(BUSY_THREADS + program) == ["0"] * 8 + ["256.0"]


def test_exit_with_live_graphs_and_threads_in_mid_op():
    program = """
import atexit

cycle = w * w
cycle.register_hook(lambda grad, cycle=cycle: grad * cycle)
cycle.sum().backward(create_graph=True)
lg.autograd.ComputationGraph().__enter__().register_tensor(cycle.exp())
atexit.register(lambda: print(lg.autograd.grad(loss, w)[0].mean().item()))
"""
    assert printed_by(BUSY_THREADS + program) == ["256.0"]


def test_a_hundred_thousand_steps_leave_memory_and_reference_counts_flat():
    program = """
import gc, resource, sys, lightgrad as lg
from lightgrad._core.kernels import allocator

model = lg.nn.Sequential(lg.nn.Linear(4, 8), lg.nn.ReLU(), lg.nn.Linear(8, 3))
optimizer = lg.optim.AdamW(model.parameters())
x, target = lg.randn(2, 4), lg.tensor([0, 2])
watched = [x, target, x.dtype, x.device, lg.Tensor, *model.parameters()]

def measure_after(steps):
    for _ in range(steps):
        optimizer.zero_grad()
        lg.nn.functional.cross_entropy(model(x), target).backward()
        optimizer.step()
    exact = [allocator.statistics()["used"], len(lg.autograd.current_graph())]
    exact += [sys.getrefcount(value) for value in watched]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (10 if sys.platform == "darwin" else 0)
    return exact, sys.getallocatedblocks(), peak

gc.disable()
exact, blocks, peak = measure_after(1000)
exact_after, blocks_after, peak_after = measure_after(100_000)
assert exact_after == exact, (exact, exact_after)
print(blocks_after - blocks, peak_after - peak)
"""
    more_objects, more_kib = map(int, printed_by(program)[0].split())
    assert more_objects < 100
    assert more_kib < 1024  # the smallest block that malloc gives, once a step, would be 3 MiB


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt, MemoryError])
def test_a_hook_that_raises(error):
    def fail(grad):
        raise error

    x = lg.tensor([3.0], requires_grad=True)
    square = x * x
    loss = (square * x).sum()
    with square.register_hook(fail), pytest.raises(error):
        loss.backward(retain_graph=True)
    assert x.grad is None
    assert_the_tape_works()
    loss.backward()
    assert x.grad.tolist() == [27]


def test_a_hook_that_goes_through_the_same_graph_again():
    x = lg.tensor([3.0], requires_grad=True)
    square = x * x
    loss = (square * x).sum()

    def again(grad):
        handle.remove()
        loss.backward(retain_graph=True)

    handle = square.register_hook(again)
    loss.backward(retain_graph=True)
    assert x.grad.tolist() == [54]
    assert_the_tape_works()


def test_a_hook_that_frees_the_graph_under_the_pass():
    x = lg.tensor([3.0], requires_grad=True)
    square = x * x
    loss = (square * 2).sum()
    loss.register_hook(lambda grad: square.backward())
    with pytest.raises(AutogradError, match="retain_graph"):
        loss.backward()
    assert x.grad.tolist() == [6]
    assert_the_tape_works()


def test_a_hook_that_re_enters_without_end():
    program = """
import lightgrad as lg

x = lg.ones(1, requires_grad=True)
y = x * x
with y.register_hook(lambda grad: y.backward(retain_graph=True)):
    try:
        y.backward()
    except RecursionError:
        print(x.grad, lg.is_grad_enabled())
y.backward()
print(x.grad.item())
"""
    assert printed_by(program) == ["None True", "2.0"]


def test_every_public_class_survives_an_instance_made_by_new_alone():
    """The calls may raise anything: the test is that the interpreter lives, and the tape with it."""
    program = """
import contextlib, importlib, io, os, tempfile, warnings, lightgrad as lg

def public_classes(module):
    for name in module.__all__:
        value = getattr(module, name)
        if isinstance(value, type):
            yield value
        elif isinstance(value, type(lg)) and value.__name__.startswith(module.__name__ + "."):
            yield from public_classes(value)

def with_subclasses(cls):
    return {cls}.union(*map(with_subclasses, cls.__subclasses__()))

x = lg.ones(2, requires_grad=True)
classes = {type(x._buffer), *with_subclasses(lg.autograd.TapeAction), *public_classes(lg)}
for name in lg._SUBPACKAGES:
    classes.update(public_classes(importlib.import_module(f"lightgrad.{name}")))
special = [f"__{name}__" for name in "repr hash len iter getitem call eq reduce copy bool".split()]

def use(cls, name, arguments):
    with contextlib.suppress(Exception):
        getattr(cls.__new__(cls), name)(*arguments)

warnings.simplefilter("ignore")
with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
    os.chdir(folder)
    for cls in sorted(classes, key=repr):
        for name in special + [name for name in dir(cls) if name[0] != "_"]:
            for arguments in (), (0,), (x,), (x.id,), (lg.autograd.Gradients(),), (x, x):
                use(cls, name, arguments)
            with contextlib.suppress(Exception):
                use(cls, name, [cls.__new__(cls)])
            with contextlib.suppress(Exception):
                setattr(cls.__new__(cls), name, x)

y = lg.ones(1, requires_grad=True)
(y * 2).backward()
print(y.grad.item(), *(cls.__name__ for cls in classes))
"""
    gradient, *names = printed_by(program)[0].split()
    assert gradient == "2.0"
    assert {"Tensor", "Gradients", "MatMulBackward", "AutogradGraph", "AdamW", "Llama"} <= set(names)
