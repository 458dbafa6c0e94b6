"""Modules that programs written for PyTorch wrap theirs in, or derive them from."""

from collections.abc import Sequence
from typing import Any

from lightgrad import cuda
from lightgrad.autograd._trees import mapped
from lightgrad.nn._module import Module
from lightgrad.tensor import Tensor


class DataParallel(Module):
    """Calls `module`, on the one device that a process has. Its keys in `state_dict` start with "module."."""

    def __init__(
        self, module: Module, device_ids: Sequence[Any] | None = None, output_device: Any = None, dim: int = 0
    ) -> None:
        super().__init__()
        self.device_ids, self.output_device, self.dim = [0] * cuda.is_available(), output_device, dim
        self.module = module.cuda() if self.device_ids else module

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if self.device_ids:
            inputs, kwargs = mapped(lambda x: x.cuda() if isinstance(x, Tensor) else x, (inputs, kwargs))
        return self.module(*inputs, **kwargs)


class ScriptModule(Module):
    """The old base class of TorchScript's modules. Its subclasses run as the Python that they are."""
