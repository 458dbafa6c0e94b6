"""Counts the multiplications and additions of a forward pass's products, convolutions and attention."""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

from lightgrad._core.tape.observers import add_observer, remove_observer
from lightgrad.errors import UnsupportedError
from lightgrad.nn._hooks import register_module_forward_hook, register_module_forward_pre_hook
from lightgrad.nn._module import Module

# From an op's first result and its operands.
_MULTIPLICATIONS: dict[str, Callable[..., int]] = {
    "MatMul": lambda y, x, *_: y.numel() * x.shape[-1],
    "Linear": lambda y, x, *_: y.numel() * x.shape[-1],
    "Convolution": lambda y, x, w, *_: y.numel() * w.numel() // max(len(w), 1),
    "TransposedConvolution": lambda y, x, w, *_: x.numel() * w.numel() // max(len(w), 1),
    "Attention": lambda y, q, k, *_: (q.numel() + y.numel()) * k.shape[-2],
    "Recurrent": lambda y, *operands: len(y) * sum([w.numel() for w in operands if w.ndim == 2][-2:]),
}


class FlopCounterMode:
    """Totals are kept under "Global" and under each module's path, such as "Net.head"."""

    def __init__(self, mods: Any = None, depth: int = 2, display: bool = True) -> None:
        self.depth, self.display = depth, display
        self.flop_counts: dict[str, Counter[str]] = defaultdict(Counter)

    def __enter__(self) -> Self:
        self.flop_counts.clear()
        self._paths: dict[int, str] = {}
        self._running, self._undo = ["Global"], ExitStack()
        self._undo.enter_context(register_module_forward_pre_hook(self._enter_module))
        self._undo.enter_context(register_module_forward_hook(self._leave_module, always_call=True))
        add_observer(self._observe)
        self._undo.callback(remove_observer, self._observe)
        return self

    def __exit__(self, *exception: object) -> None:
        self._undo.close()
        if self.display:
            print(self.get_table())

    def _enter_module(self, module: Module, inputs: Any) -> None:
        if id(module) not in self._paths:
            self._paths |= {id(m): path for path, m in module.named_modules(prefix=type(module).__name__)}
        self._running.append(self._paths[id(module)])

    def _leave_module(self, *call: Any) -> None:
        self._running.pop()

    def _observe(self, op: str, action: Any, seconds: float, results: Any, operands: Any) -> None:
        if op in _MULTIPLICATIONS:
            if action is not None:
                raise UnsupportedError("FlopCounterMode: only a forward pass can be counted")
            for path in dict.fromkeys(self._running):
                self.flop_counts[path][op] += 2 * _MULTIPLICATIONS[op](results[0], *operands)

    def get_flop_counts(self) -> dict[str, dict[str, int]]:
        return {path: dict(counts) for path, counts in self.flop_counts.items()}

    def get_total_flops(self) -> int:
        return self.flop_counts["Global"].total()

    def get_table(self, depth: int | None = None) -> str:
        shown = (path for path in self.flop_counts if path.count(".") < (depth or self.depth))
        return "\n".join(f"{self.flop_counts[path].total():>20,}  {path}" for path in shown)
