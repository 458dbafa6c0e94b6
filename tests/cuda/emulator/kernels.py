"""cupy.RawModule on the CPU. Unlike CuPy's, its kernels check their arguments against the C++ signature."""

import ctypes
import fcntl
import hashlib
import itertools
import os
import re
import subprocess
from functools import cache
from pathlib import Path

import numpy as np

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


def _as_record(argument):
    """What CuPy would hand to the driver, as an array of one element."""
    if isinstance(argument, np.ndarray) and argument.size != 1:
        raise TypeError(f"a NumPy array of shape {argument.shape} cannot be a kernel argument")
    if not isinstance(argument, np.ndarray | np.generic | int | float):
        raise TypeError(f"the emulator takes no {type(argument).__name__} as a kernel argument")
    return np.array(argument)


def _translate_pointers(record):
    """Turns each device address, which is whatever is unsigned, into the host address behind it."""
    if record.dtype.names:
        for name in record.dtype.names:
            if record.dtype[name].kind in "uV":
                _translate_pointers(record[name])
    elif record.dtype == np.uint64:
        for index in np.ndindex(record.shape) if record.ndim else [()]:
            record[index] = device.host_address(int(record[index]))


class RawKernel:
    def __init__(self, library, number, name):
        self.name = name
        self._launch = library[f"launch_{number}"]
        self._launch.restype = ctypes.c_char_p
        describe = library[f"parameters_{number}"]
        describe.restype = ctypes.POINTER(ctypes.c_int * 2)
        described = itertools.takewhile(lambda parameter: parameter[0], describe())
        self._parameters = [(chr(kind), size) for kind, size in described]
        if sum(size for _, size in self._parameters) > MAX_ARGUMENT_BYTES:
            raise KernelError(f"{name} has more than {MAX_ARGUMENT_BYTES} bytes of parameters")

    def __call__(self, grid, block, arguments):
        (blocks,), (threads,) = grid, block
        if not (0 < blocks < 2**31 and threads <= MAX_THREADS):
            raise KernelError(f"{self.name} cannot run {blocks} blocks of {threads} threads")
        records = [_as_record(argument) for argument in arguments]
        given = [(record.dtype.kind, record.itemsize) for record in records]
        if given != self._parameters:
            raise KernelError(f"{self.name} takes arguments of the types {self._parameters}, but got {given}")
        for record in records:
            _translate_pointers(record)
        pointers = (ctypes.c_void_p * len(records))(*[record.ctypes.data for record in records])
        device.activity.launches[self.name] += 1
        if fault := self._launch(pointers, blocks, threads):
            raise KernelError(f"{self.name}: {fault.decode()}")


class RawModule:
    def __init__(self, *, code, options, name_expressions):
        from lightgrad.cuda._launch import KERNELS, source_of

        self._code, self._asked = code, tuple(name_expressions)
        # Starting g++ costs more than a kernel does, so all of a file's variants are built at once.
        siblings = [name for k in KERNELS if source_of(k.file) == code for name in k.expressions.values()]
        self._expressions = tuple(sorted({*siblings, *name_expressions}))

    def get_function(self, name):
        assert name in self._asked, "NVRTC instantiates only the name expressions that it is given"
        return RawKernel(_load(self._code, self._expressions), self._expressions.index(name), name)
