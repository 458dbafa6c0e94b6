"""cupy.RawModule and the driver's launch on the CPU. Unlike those, they check a kernel's signature."""

import ctypes
import fcntl
import hashlib
import itertools
import os
import re
import subprocess
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from . import device

HERE = Path(__file__).parent
BUILD = HERE.parents[2] / "build" / "cuda-emulator"

FLAGS = ["-std=c++17", "-shared", "-fPIC", "-fno-strict-aliasing", "-Wall", "-Werror", "-Wno-unknown-pragmas"]
# AddressSanitizer does not know the fibers' stacks. The bounds check covers the arrays on them.
SANITIZERS = [
    "-fsanitize=address,alignment,bounds,null,signed-integer-overflow,integer-divide-by-zero,shift,bool",
    "--param=asan-stack=0",
    "-fno-sanitize-recover=all",
]
MAX_ARGUMENT_BYTES = 4096
MAX_THREADS = 512  # the kernels' launch bound


class KernelError(RuntimeError):
    """A kernel or its launch breaks CUDA's rules."""


def _built(source, *flags):
    """The path of a shared library, which is kept for as long as nothing that it depends on changes."""
    headers = [path.read_text() for path in sorted(HERE.glob("*.h"))]
    digest = hashlib.sha256(repr((source, FLAGS, flags, headers)).encode()).hexdigest()[:16]
    library, source_file = BUILD / f"{digest}.so", BUILD / f"{digest}.cpp"
    BUILD.mkdir(parents=True, exist_ok=True)
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # tests run in several processes
        if not library.exists():
            source_file.write_text(source)
            partial = library.with_suffix(".partial")
            command = ["g++", *FLAGS, f"-I{HERE}", source_file, *flags, "-o", partial]
            result = subprocess.run(
                command, env={**os.environ, "LD_PRELOAD": ""}, capture_output=True, text=True
            )
            if result.returncode:
                raise KernelError(result.stderr)
            partial.rename(library)
    return str(library)


@cache
def _load(code, expressions):
    scheduler = _built((HERE / "scheduler.cpp").read_text(), "-O2")
    shared = r"static \1 \2\3; emulator::declare_shared(\2, sizeof \2);"
    code = re.sub(r"__shared__ (\w+) (\w+)(\[.*\]);", shared, code)
    exports = [f"EXPORT_KERNEL({number}, {expression})" for number, expression in enumerate(expressions)]
    source = "\n".join(['#include "device.h"', code, *exports])
    # PyDLL keeps the GIL, which guards the scheduler's state.
    return ctypes.PyDLL(_built(source, "-Og", "-g1", *SANITIZERS, scheduler))


_functions = {}  # by their handles
_SCALARS = {"P": ("u", 8), "q": ("i", 8), "d": ("f", 8), "?": ("b", 1)}


class Function:
    """`letters` are those that the launcher has for the fields of each parameter."""

    def __init__(self, library, number, name, letters):
        self.name, self.ptr = name, id(self)
        self.launch = library[f"launch_{number}"]
        self.launch.restype = ctypes.c_char_p
        describe = library[f"parameters_{number}"]
        describe.restype = ctypes.POINTER(ctypes.c_int * 2)
        taken = [(chr(kind), size) for kind, size in itertools.takewhile(lambda pair: pair[0], describe())]
        given = [_SCALARS.get(fields, ("V", 8 * len(fields))) for fields in letters]
        if given != taken:
            raise KernelError(f"{name} takes arguments of the types {taken}, but gets {given}")
        if sum(size for _, size in taken) > MAX_ARGUMENT_BYTES:
            raise KernelError(f"{name} has more than {MAX_ARGUMENT_BYTES} bytes of parameters")
        self.parameters = [
            (ctypes.c_uint64 * len(fields), [at for at, letter in enumerate(fields) if letter == "P"])
            for fields in letters
        ]
        _functions[self.ptr] = self


def launchKernel(
    handle, blocks, grid_y, grid_z, threads, block_y, block_z, shared, stream, parameters, extra
):
    function = _functions[handle]
    assert (grid_y, grid_z, block_y, block_z, shared, extra) == (1, 1, 1, 1, 0, 0)
    assert stream == device.get_current_stream().ptr, "a kernel is not ordered with CuPy's work"
    if not device.has_context():
        raise KernelError("CUDA_ERROR_INVALID_CONTEXT: the thread has not called the runtime yet")
    if not (0 < blocks < 2**31 and threads <= MAX_THREADS):
        raise KernelError(f"{function.name} cannot run {blocks} blocks of {threads} threads")
    pointers, copies = ctypes.c_void_p * len(function.parameters), []
    for address, (words, addresses) in zip(
        pointers.from_address(parameters), function.parameters, strict=True
    ):
        copies.append(copy := words.from_buffer_copy(words.from_address(address)))
        for at in addresses:
            copy[at] = device.host_address(copy[at])
    device.activity.launches[function.name] += 1
    if fault := function.launch(pointers(*map(ctypes.addressof, copies)), blocks, threads):
        raise KernelError(f"{function.name}: {fault.decode()}")


class RawModule:
    def __init__(self, *, code, options, name_expressions):
        from lightgrad.cuda._launch import KERNELS, source_of

        self._code, self._asked = code, tuple(name_expressions)
        # Starting g++ costs more than a kernel does, so all of a file's variants are built at once.
        siblings = [name for k in KERNELS if source_of(k.file) == code for name in k.expressions.values()]
        self._expressions = tuple(sorted({*siblings, *name_expressions}))

    def get_function(self, name):
        from lightgrad.cuda._launch import KERNELS

        assert name in self._asked, "NVRTC instantiates only the name expressions that it is given"
        kernel, variant = next((k, v) for k in KERNELS for v, text in k.expressions.items() if text == name)
        letters = [fields for fields, _ in kernel.parameters(variant)]
        library = _load(self._code, self._expressions)
        return SimpleNamespace(kernel=Function(library, self._expressions.index(name), name, letters))
