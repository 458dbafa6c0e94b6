"""The one way to a kernel.

Nothing checks the number or the types of a kernel's arguments. So a `Kernel` reads its parameters from
the .cu file, and converts each argument to exactly that type or refuses it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from importlib import resources
from typing import Any, NamedTuple, TypeAlias

import cupy

from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.launches import Launch
from lightgrad.cuda._steps import add_step
from lightgrad.cuda._views import PACK_BYTES, Axis, DType, Number, View, ceil_div, wide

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
Converter: TypeAlias = Callable[[Any], Sequence[Any]]  # from an argument to its fields

FLOATS = (*dtypes.NARROW_FLOATS, dtypes.float32, dtypes.float64)
WHOLE_PACKS: list[Variant] = [(dtype, PACK_BYTES // dtype.itemsize) for dtype in FLOATS]
PACKS_OR_ELEMENTS: list[Variant] = [*WHOLE_PACKS, *((dtype, 1) for dtype in FLOATS)]


def struct(pointers: str = "", integers: str = "", reals: str = "") -> str:
    """A letter for each field of a C struct of pointers, then int64, then double, given their names."""
    return "P" * len(pointers.split()) + "q" * len(integers.split()) + "d" * len(reals.split())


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


def _operand(view: View) -> tuple[int, int, int]:
    return (0, DTYPE_CODES[view.dtype], view.address) if isinstance(view, Number) else (*any_array(view), 0)


@lru_cache(maxsize=4096)
def _layout(axes: tuple[Axis, ...]) -> list[int]:
    columns = [*zip(*[(size, *strides) for size, strides in axes], strict=True)]
    padding = (0,) * (MAX_DIMS - len(axes))
    return [math.prod(columns[0]), len(axes), *(n for column in columns for n in column + padding)]


def _parameter(parameter: str, element: DType | None, structs: dict[str, str]) -> tuple[str, Converter]:
    """The letters of a parameter's fields, and how an argument becomes those fields."""
    named = {name: dtype for dtype, name in C_TYPES.items()} | {
        "float": dtypes.float32,
        "double": dtypes.float64,
    }
    if element is not None:
        named |= {"T": element, "Wide<T>": wide(element)}
    template, _, inner = parameter.removesuffix(">").partition("<")

    if parameter.endswith("*"):
        target = named[parameter[:-1]]
        return "P", lambda view: (address_of(view, target),)
    if template == "Rows":
        target = named[inner]
        return "Pq", lambda view: (address_of(view, target), view.strides[-2] if view else 0)
    if template == "Heads":
        return "Pqqq", lambda view: (address_of(view, element), *view.strides[:3])
    if template == "Layout":
        return "q" * (2 + (1 + int(inner)) * MAX_DIMS), _layout
    if template in ("AnyArray", "Operand"):
        return ("Pq", any_array) if template == "AnyArray" else ("Pqq", _operand)
    if template in structs:
        return structs[template], tuple
    return {"int64": "q", "double": "d", "bool": "?"}[parameter], lambda value: (value,)


class Kernel:
    """A kernel in kernels/`file`. `kernel[dtype, lanes](grid, *arguments)` adds a step that launches it.

    Pointers, `Rows`, `Heads`, `AnyArray` and `Operand` take a View, or None for null; `Layout` takes merged
    axes; and the file's own `structs` take their fields. A variant is compiled on demand.
    """

    def __init__(self, file: str, name: str, variants: Iterable[Variant], **structs: str) -> None:
        self.file, self.name = file, name
        self.expressions = {variant: self._expression(variant) for variant in variants}
        self._structs = {"IndexGuard": struct("fault", "complaint lowest size"), **structs}
        self._launchers: dict[Variant, Callable[..., None]] = {}
        KERNELS.append(self)

    def _expression(self, variant: Variant) -> str:
        arguments = [C_TYPES[part] if isinstance(part, dtypes.dtype) else str(part) for part in variant]
        return f"{self.name}<{', '.join(arguments)}>" if arguments else self.name

    def parameters(self, variant: Variant) -> list[tuple[str, Converter]]:
        (parameters,) = re.findall(rf"KERNEL {self.name}\(([^)]*)\)", source_of(self.file))
        types = [text.replace("const ", "").split()[0] for text in parameters.split(",")]
        return [_parameter(name, variant[0] if variant else None, self._structs) for name in types]

    def _compile(self, variant: Variant) -> Callable[..., None]:
        expression = self.expressions[variant]
        module = cupy.RawModule(code=source_of(self.file), options=OPTIONS, name_expressions=[expression])
        function = module.get_function(expression).kernel
        letters, converters = zip(*self.parameters(variant), strict=True)

        def launch(grid: Grid, *arguments: Any) -> None:
            if grid.blocks:
                fields = [convert(value) for convert, value in zip(converters, arguments, strict=True)]
                add_step(Launch(function.ptr, min(grid.blocks, MAX_BLOCKS), grid.threads, letters, fields))

        return launch

    def __getitem__(self, key: Variant | DType) -> Callable[..., None]:
        variant = key if isinstance(key, tuple) else (key,)
        if variant not in self._launchers:
            self._launchers[variant] = self._compile(variant)
        return self._launchers[variant]


KERNELS: list[Kernel] = []  # all of them, so that each variant can be compiled ahead of a GPU
