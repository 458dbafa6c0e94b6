"""Taking charge of the tensors that ops save for backward."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from lightgrad._core.tape.actions import TapeAction as Node
from lightgrad._core.tape.threads import swap_packer
from lightgrad.tensor import Tensor

__all__ = ["Node", "save_on_cpu", "saved_tensors_hooks"]


class saved_tensors_hooks:
    """Ops in this context keep `pack_hook(tensor)`, and backward gets the tensor again from `unpack_hook`.

    The hooks answer for the values: a later write to a tensor that they keep is not noticed.
    """

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook
        self._outer: list[Any] = []

    def __enter__(self) -> None:
        self._outer.append(swap_packer(lambda tensor: partial(self.unpack_hook, self.pack_hook(tensor))))

    def __exit__(self, *exception: object) -> None:
        swap_packer(self._outer.pop())


class save_on_cpu(saved_tensors_hooks):
    """Keeps what ops save as copies in the host's memory, until backward needs them."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(lambda x: (x.to("cpu", copy=True), x.device), lambda kept: kept[0].to(kept[1]))
