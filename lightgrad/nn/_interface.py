"""What the helpers of `Module` may use of it. They lie below the class, so they cannot import it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from lightgrad.tensor import Tensor
from lightgrad.utils._hooks import Hooks


class ModuleLike(Protocol):
    _version: int
    _non_persistent_buffers_set: set[str]
    _forward_hooks: Hooks
    _forward_pre_hooks: Hooks
    _backward_hooks: Hooks
    _backward_pre_hooks: Hooks
    _forward_hooks_with_kwargs: dict[int, bool]
    _forward_hooks_always_called: dict[int, bool]
    _forward_pre_hooks_with_kwargs: dict[int, bool]
    _load_state_dict_pre_hooks: Hooks
    _load_state_dict_post_hooks: Hooks

    @property
    def _parameters(self) -> Mapping[str, Tensor | None]: ...
    @property
    def _buffers(self) -> Mapping[str, Tensor | None]: ...
    @property
    def _modules(self) -> Mapping[str, ModuleLike | None]: ...
    @property
    def forward(self) -> Callable[..., Any]: ...
    @property
    def _load_from_state_dict(self) -> Callable[..., None]: ...
    @property
    def register_forward_hook(self) -> Callable[..., object]: ...
    @property
    def register_forward_pre_hook(self) -> Callable[..., object]: ...
    def _get_name(self) -> str: ...
    def _overrides_method(self, name: str) -> bool: ...
