"""Every variant of every kernel compiles as CuPy will compile it, and into the code that it should."""

import io
import re
from importlib import resources

import pytest
from cupy._core.core import assemble_cupy_compiler_options
from cupy.cuda import compiler

from lightgrad.cuda import _arrays, _table  # noqa: F401  (they bring in all kernels)
from lightgrad.cuda._launch import KERNELS, OPTIONS, source_of

FILES = sorted({kernel.file for kernel in KERNELS})
UNPACKED = (
    "conv.cu", "linalg.cu", "matmul.cu", "pooling.cu", "random.cu", "rectify.cu",
    "recurrent.cu", "reduce.cu", "scan.cu",
)  # fmt: skip
ONLY_READING_PACKS = ("cross_entropy<", "key_gradients<")  # their results are sums
FUSED = [file for file in FILES if file not in UNPACKED]


def compiled(file, options):
    """The compiler's output and its log."""
    names = [name for kernel in KERNELS if kernel.file == file for name in kernel.expressions.values()]
    log = io.StringIO()
    options = (*assemble_cupy_compiler_options(OPTIONS), "-ftz=true", "-default-device", *options)
    method = "ptx" if any("compute_" in option for option in options) else "cubin"
    program = compiler._NVRTCProgram(source_of(file), file, name_expressions=names, method=method)
    code, mangled = program.compile(options, log)
    assert sorted(mangled) == sorted(names)
    return code, mangled, log.getvalue()


def test_each_kernel_in_the_source_has_a_launcher():
    files = (resources.files("lightgrad.cuda") / "kernels").iterdir()
    in_source = {name for file in files for name in re.findall(r"KERNEL (\w+)\(", file.read_text())}
    assert in_source == {kernel.name for kernel in KERNELS}


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("file", FILES)
def test_compiles_without_warnings_or_spills(file, architecture):
    code, mangled, log = compiled(file, (f"-arch={architecture}", "--ptxas-options=-v"))
    assert code.startswith(b"\x7fELF")
    assert "warning" not in log
    frames = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", log)
    assert len(frames) >= len(mangled)
    # Only CUDA's sine and cosine need a stack, for large arguments.
    largest_frame = 64 if file == "elementwise.cu" else 0
    assert all(int(frame) <= largest_frame and spilled == "0" for frame, spilled in frames), log


@pytest.mark.parametrize("file", FUSED)
def test_packs_move_sixteen_bytes_at_a_time(file):
    code, mangled, _ = compiled(file, ("-arch=compute_80",))
    bodies = {body.partition("(")[0]: body for body in code.decode().split(".entry ")}
    packed = [name for name in mangled if re.search(r", [248]>$", name)]
    assert packed
    for name in packed:
        for access in ("ld",) if name.startswith(ONLY_READING_PACKS) else ("ld", "st"):
            assert re.search(rf"{access}\.global(\.nc)?\.(v4\.[bfu]32|v2\.[bfu]64)", bodies[mangled[name]]), (
                name
            )
