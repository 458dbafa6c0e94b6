"""The one way to a kernel.

CuPy checks neither the number nor the types of a kernel's arguments. So a `Kernel` reads its parameters from
the .cu file, and converts each argument to exactly that type or refuses it.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from importlib import resources
from typing import Any, NamedTuple, TypeAlias

import cupy
import numpy as np

from lightgrad._core.kernels import dtypes
from lightgrad.cuda._views import PACK_BYTES, Axis, DType, View, ceil_div, wide

# These three follow kernels/common.cu.
WARP = 32
MAX_THREADS = 512
MAX_DIMS = 12

MAX_BLOCKS = 1 << 20  # beyond this a block takes several turns
OPTIONS = ("--std=c++17",)

_CODES = (resources.files("lightgrad._core.kernels") / "codes.h").read_text(encoding="utf-8")


def listed_in(macro: str) -> list[str]:
    """The names in one of the lists of codes.h. Their positions are their codes."""
    (text,) = re.findall(rf"#define {macro}\(X\)((?:.*\\\n)*.*)", _CODES)
    return re.findall(r"X\(\w+, (\w+)", text)


C_TYPES = {dtypes.dtype_named(dtypes.NAMES[code]): name for code, name in enumerate(listed_in("LG_DTYPES"))}
DTYPE_CODES = {dtype: code for code, dtype in enumerate(C_TYPES)}

# A kernel's template arguments: nothing, an element type, or that and the lanes of a pack.
Variant: TypeAlias = "tuple[()] | tuple[DType] | tuple[DType, int]"
Converter: TypeAlias = Callable[[Any], Any]

FLOATS = (*dtypes.NARROW_FLOATS, dtypes.float32, dtypes.float64)
WHOLE_PACKS: list[Variant] = [(dtype, PACK_BYTES // dtype.itemsize) for dtype in FLOATS]
PACKS_OR_ELEMENTS: list[Variant] = [*WHOLE_PACKS, *((dtype, 1) for dtype in FLOATS)]


def struct(pointers: str = "", integers: str = "", reals: str = "") -> np.dtype[np.void]:
    """A C struct of pointers, then int64, then double. Each argument lists the names of such fields."""
    kinds = ((pointers, np.uint64), (integers, np.int64), (reals, np.float64))
    return np.dtype([(name, kind) for names, kind in kinds for name in names.split()])


ROWS = struct("data", "stride")
HEADS = struct("data", "batch_stride seq_stride head_stride")
ANY_ARRAY = struct("data", "dtype")
INDEX_GUARD = struct("fault", "complaint lowest size")


class Grid(NamedTuple):
    blocks: int
    threads: int


def threads_for(tasks: int, most: int = MAX_THREADS) -> int:
    """Whole warps, among which a block's tasks divide about evenly."""
    turns = max(ceil_div(tasks, most), 1)
    return max(ceil_div(tasks, turns * WARP), 1) * WARP


def thread_each(items: int) -> Grid:
    threads = threads_for(min(items, 256))
    return Grid(ceil_div(items, threads), threads)


def block_each(rows: int, packs: int) -> Grid:
    """A thread takes two packs of a row, or more, which halves the cost of a block's reductions."""
    return Grid(rows, threads_for(ceil_div(packs, 2)))


@cache
def source_of(file: str) -> str:
    # Joined here and not by #include, because CuPy's disk cache does not notice changes to included files.
    folder = resources.files("lightgrad.cuda") / "kernels"
    return "\n".join([_CODES, *((folder / name).read_text(encoding="utf-8") for name in ("common.cu", file))])


def address_of(view: View | None, dtype: DType | None = None) -> int:
    if view is None:
        return 0
    if dtype is not None and view.dtype is not dtype:
        raise TypeError(f"expected an array of {dtype}, got one of {view.dtype}")
    return view.address


def any_array(view: View | None) -> tuple[int, int]:
    return (0, 0) if view is None else (view.address, DTYPE_CODES[view.dtype])


@lru_cache(maxsize=4096)
def _layout(axes: tuple[Axis, ...], arrays: int) -> Any:
    fields = np.zeros(2 + (1 + arrays) * MAX_DIMS, np.int64)
    fields[:2] = np.prod([axis.size for axis in axes]), len(axes)
    fields[2:].reshape(1 + arrays, MAX_DIMS).T[: len(axes)] = [(size, *strides) for size, strides in axes]
    return fields.view(f"V{fields.nbytes}")


def _converter(parameter: str, element: DType | None, structs: dict[str, np.dtype[Any]]) -> Converter:
    """How an argument becomes what CuPy passes on unchanged: a NumPy scalar, or an array of one struct."""
    named = {name: dtype for dtype, name in C_TYPES.items()} | {
        "float": dtypes.float32,
        "double": dtypes.float64,
    }
    if element is not None:
        named |= {"T": element, "Wide<T>": wide(element)}
        parameter = C_TYPES[element] if parameter == "T" else parameter
    template, _, inner = parameter.removesuffix(">").partition("<")

    if parameter.endswith("*"):
        target = named[parameter[:-1]]
        return lambda view: np.uint64(address_of(view, target))
    if template == "Rows":
        target = named[inner]
        return lambda view: np.array((address_of(view, target), view.strides[-2] if view else 0), ROWS)
    if template == "Heads":
        return lambda view: np.array((address_of(view, element), *view.strides[:3]), HEADS)
    if template == "Layout":
        return lambda axes: _layout(axes, int(inner))
    if template == "AnyArray":
        return lambda view: np.array(any_array(view), ANY_ARRAY)
    if template in structs:
        return lambda fields: np.array(fields, structs[template])
    scalars: dict[str, Converter] = {
        "int64": lambda number: np.int64(operator.index(number)),
        "double": np.float64,
        "float64": np.float64,
        "bool": np.bool_,
    }
    return scalars[parameter]


class Kernel:
    """A kernel in kernels/`file`. `kernel[dtype, lanes](grid, *arguments)` launches it, compiled on demand.

    Pointers, `Rows`, `Heads` and `AnyArray` take a View, or None for null; `Layout` takes merged axes; and
    the file's own `structs` take a tuple of their fields.
    """

    def __init__(self, file: str, name: str, variants: Iterable[Variant], **structs: np.dtype[Any]) -> None:
        self.file, self.name = file, name
        self.expressions = {variant: self._expression(variant) for variant in variants}
        self._structs = {"IndexGuard": INDEX_GUARD, **structs}
        self._launchers: dict[Variant, Callable[..., None]] = {}
        KERNELS.append(self)

    def _expression(self, variant: Variant) -> str:
        arguments = [C_TYPES[part] if isinstance(part, dtypes.dtype) else str(part) for part in variant]
        return f"{self.name}<{', '.join(arguments)}>" if arguments else self.name

    def _parameter_types(self) -> list[str]:
        (parameters,) = re.findall(rf"KERNEL {self.name}\(([^)]*)\)", source_of(self.file))
        return [text.replace("const ", "").split()[0] for text in parameters.split(",")]

    def _compile(self, variant: Variant) -> Callable[..., None]:
        expression = self.expressions[variant]
        module = cupy.RawModule(code=source_of(self.file), options=OPTIONS, name_expressions=[expression])
        function = module.get_function(expression)
        element = variant[0] if variant else None
        converters = [_converter(parameter, element, self._structs) for parameter in self._parameter_types()]

        def launch(grid: Grid, *arguments: Any) -> None:
            if grid.blocks:  # CuPy would launch one block for none
                typed = tuple([convert(value) for convert, value in zip(converters, arguments, strict=True)])
                function((min(grid.blocks, MAX_BLOCKS),), (grid.threads,), typed)

        return launch

    def __getitem__(self, key: Variant | DType) -> Callable[..., None]:
        variant = key if isinstance(key, tuple) else (key,)
        if variant not in self._launchers:
            self._launchers[variant] = self._compile(variant)
        return self._launchers[variant]


KERNELS: list[Kernel] = []  # all of them, so that each variant can be compiled ahead of a GPU
