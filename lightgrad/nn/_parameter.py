from typing import Any

from lightgrad._core.factories import empty
from lightgrad.tensor import Tensor


class Parameter(Tensor):
    """A leaf tensor on the memory of `data`, which a Module registers when it becomes an attribute."""

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        if data is None:
            data = empty(0)
        if not isinstance(data, Tensor):
            raise TypeError(f"Parameter: expected a Tensor, got {type(data).__name__}")
        super().__init__(data)
        self.requires_grad = requires_grad

    def _deep_copied_values(self, memo: dict[Any, Any]) -> Tensor:
        """As in PyTorch, a copied parameter has memory of its own."""
        return self.detach().clone()

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"
