"""Data-parallel training of a module on MPI ranks."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from lightgrad._core.tape.engine import call_after_pass
from lightgrad._core.tape.threads import is_grad_enabled
from lightgrad.distributed._collectives import all_reduce_gradients, broadcast_all
from lightgrad.distributed._groups import ProcessGroup, members
from lightgrad.errors import ArgumentError
from lightgrad.nn._module import Module
from lightgrad.tensor import Tensor

__all__ = ["DistributedDataParallel"]


class DistributedDataParallel(Module):
    """Gives every rank the first one's `module`, and averages its gradients at the end of `backward()`.

    A gradient that a rank lacks counts as zero, whatever `find_unused_parameters` is.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Any = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool | None = None,
        init_sync: bool = True,
        process_group: Any = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        super().__init__()
        if device_ids is not None and len(device_ids) > 1:
            raise ArgumentError(f"DistributedDataParallel: a process has one device, got {device_ids}")
        self.module, self.device_ids, self.output_device, self.dim = module, device_ids, output_device, dim
        self.process_group, self.bucket_cap_mb = process_group, bucket_cap_mb or 25
        self.broadcast_buffers = broadcast_buffers is None or broadcast_buffers
        self.find_unused_parameters, self.static_graph = find_unused_parameters, static_graph
        self.require_backward_grad_sync = self.require_forward_param_sync = True
        self._handles: list[Any] = []
        if init_sync:
            self._broadcast(self._shared(module.named_parameters()))
            self._broadcast_buffers()

    def __getstate__(self) -> Any:
        return super().__getstate__() | {"_handles": []}

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """The gradients of calls made in this block add up on each rank, until those of one made outside."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if self.require_forward_param_sync:
            self._broadcast_buffers()
        self.require_forward_param_sync = is_grad_enabled() and self.require_backward_grad_sync
        if self.require_forward_param_sync and self._group().comm:
            self._unhook()
            trained = [x for x in self._shared(self.module.named_parameters()) if x.requires_grad]
            average = functools.partial(self._average, trained)
            self._handles += [x.register_hook(lambda grad: call_after_pass(average)) for x in trained]
        if self.device_ids and any(x.is_cuda for x in self.module.parameters()):
            inputs, kwargs = _on_gpu((inputs, kwargs))
        return self.module(*inputs, **kwargs)

    def _average(self, trained: list[Tensor]) -> None:
        self._unhook()
        all_reduce_gradients(trained, bucket_cap_mb=self.bucket_cap_mb, group=self.process_group)

    def _unhook(self) -> None:
        while self._handles:
            self._handles.pop().remove()

    def _group(self) -> ProcessGroup:
        if not (group := members(self.process_group)):
            raise ArgumentError("DistributedDataParallel: this rank is not in process_group")
        return group

    def _shared(self, named: Iterator[tuple[str, Any]]) -> list[Tensor]:
        ignored = getattr(self.module, "_ddp_params_and_buffers_to_ignore", ())
        return [x for name, x in named if name not in ignored]

    def _broadcast_buffers(self) -> None:
        if self.broadcast_buffers and self._group().comm:
            buffers = self._shared(self.module.named_buffers())
            self._broadcast(copies := [x.detach().clone() for x in buffers])
            for buffer, copy in zip(buffers, copies, strict=True):
                if not buffer.equal(copy):  # an earlier call may have saved it for backward
                    buffer.detach().copy_(copy)

    def _broadcast(self, tensors: list[Tensor]) -> None:
        if tensors:
            broadcast_all("DistributedDataParallel", tensors, 0, self._group())


def _on_gpu(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_on_gpu, value))
    if type(value) is dict:
        return {key: _on_gpu(part) for key, part in value.items()}
    return value.cuda() if isinstance(value, Tensor) else value
