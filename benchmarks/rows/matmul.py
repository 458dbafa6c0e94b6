"""Matrix products: cubes, a transformer's shapes, odd sizes, batches and transposed operands."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from benchmarks.records import OURS, Answer, Case, Prepared, Row, Target, random_array

# (batch, rows, inner, columns, which operands are stored transposed)
SHAPES = [
    *(((), n, n, n, "") for n in (16, 32, 64, 128, 256, 512, 1024, 2048)),
    *(((), m, 576, n, flip) for m, n in ((512, 1536), (8, 1536), (1, 49152)) for flip in ("", "b")),
    *(((), *sizes, "") for sizes in ((37, 53, 41), (255, 257, 129), (1001, 999, 1003))),
    *(((), 512, 512, 512, flip) for flip in ("a", "b", "ab")),
    ((64,), 32, 32, 32, ""),
    ((32,), 128, 64, 128, "b"),
]
NARROW_SHAPES = [
    *(((), n, n, n, "") for n in (64, 256, 1024, 2048)),
    *(((), m, 576, 1536, flip) for m in (1, 8, 32, 512) for flip in ("", "b")),
    ((), 576, 512, 1536, "a"),
    ((), 512, 8192, 2048, "b"),
    ((), 1001, 999, 1003, ""),
    ((32,), 128, 64, 128, "b"),
]


def product(
    library: str, dtype: str, batch: tuple[int, ...], m: int, k: int, n: int, flip: str
) -> Callable[[], Any]:
    a = random_array(*batch, k, m, dtype=dtype).mT if "a" in flip else random_array(*batch, m, k, dtype=dtype)
    b = random_array(*batch, *((n, k) if "b" in flip else (k, n)), seed=1, dtype=dtype)
    b = b.mT if "b" in flip else b
    if library != "numpy":  # each library gets memory from its own allocator, in the same layout
        copy = import_module(library).tensor
        a, b = (copy(x) if x.flags.c_contiguous else copy(x.mT).mT for x in (a, b))
    return lambda: a @ b


def narrow_product(
    library: str, _: str, batch: tuple[int, ...], m: int, k: int, n: int, flip: str
) -> Prepared:
    module = import_module(library)
    a, b = (
        module.tensor(random_array(*batch, *(sizes[::-1] if name in flip else sizes), seed=seed)).bfloat16()
        for seed, (name, sizes) in enumerate([("a", (m, k)), ("b", (k, n))])
    )
    a, b = a.mT if "a" in flip else a, b.mT if "b" in flip else b
    return Prepared(lambda: a @ b, {"product": Answer((a @ b).float().numpy(), 2**-7)})


def case(dtype: str, batch: tuple[int, ...], m: int, k: int, n: int, flip: str) -> Case:
    sizes = "x".join(map(str, (*batch, m, k, n))) + "".join(f" {x}.T" for x in flip)
    flops = 2 * math.prod(batch) * m * k * n * (2 if dtype == "float64" else 1)
    return Case(f"{dtype} {sizes}", (dtype, batch, m, k, n, flip), flops=flops, cell=(sizes, dtype))


PEERS = ("NumPy", "PyTorch")
WIDE = Row(
    "matmul",
    "Matmul",
    [case(dtype, *shape) for dtype in ("float32", "float64") for shape in SHAPES],
    {
        OURS: partial(product, "lightgrad"),
        "NumPy": partial(product, "numpy"),
        "PyTorch": partial(product, "torch"),
    },
    [Target(PEERS, 1.2, "mean"), Target(PEERS, 0.9)],
    rounds=9,
)
ROWS = [
    WIDE,
    Row(
        "matmul-bfloat16",
        "Matmul in bfloat16",
        [case("bfloat16", *shape) for shape in NARROW_SHAPES],
        {OURS: partial(narrow_product, "lightgrad"), "PyTorch": partial(narrow_product, "torch")},
        [Target(("PyTorch",), 1.2, "mean"), Target(("PyTorch",), 0.9)],
        rounds=9,
    ),
]
