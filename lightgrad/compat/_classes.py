"""Libraries that serve many kinds of array, such as opt_einsum, tell them by their class's `__module__`."""

import copyreg
from pkgutil import resolve_name
from typing import Any

# By the module that offers a class: its name, and its module in PyTorch.
SHOWN = {"": ("Tensor", "torch"), "nn": ("Parameter", "torch.nn.parameter")}


class _PickledAs:
    def __init__(self, cls: type) -> None:
        self.path = f"{cls.__module__}:{cls.__qualname__}"

    def __reduce__(self) -> tuple[Any, ...]:
        return resolve_name, (self.path,)


def show_in(module: str, cls: type) -> None:
    """Pickled tensors go on naming our module, so they load where `torch` is not lightgrad."""
    ours = _PickledAs(cls)

    def reduce(tensor: Any) -> Any:
        rebuild, (_, *arguments), state = tensor.__reduce__()
        return rebuild, (ours, *arguments), state

    copyreg.pickle(cls, reduce)
    cls.__module__ = module
