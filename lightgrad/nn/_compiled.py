"""`lightgrad.compile`, and the module that it wraps others in."""

from collections.abc import Callable
from functools import partial
from typing import Any

from lightgrad._replay.function import Compiled, compiled
from lightgrad.nn._module import Module


class CompiledModule(Module):
    """Stands for `_orig_mod`, whose attributes it shows. As in PyTorch, that name leads its state's keys."""

    def __init__(self, module: Module, forward: Compiled) -> None:
        super().__init__()
        self._modules["_orig_mod"] = module
        self.forward = forward
        for name in [name for name in vars(self) if name.startswith(("training", "_forward", "_backward"))]:
            del vars(self)[name]  # the mode and the hooks are the original's

    def compile(self, **options: Any) -> None:
        self.forward = compiled(self.forward, **options)

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        self.forward = self.forward  # which sets `_call_impl` again: the state leaves that out

    def __getattr__(self, name: str) -> Any:
        if "_modules" not in vars(self) or name.startswith("__"):  # it is being unpickled
            raise AttributeError(name)
        module = self._modules["_orig_mod"]
        return module if name == "_orig_mod" else getattr(module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "forward":  # a call goes straight to it, since the original runs the hooks
            return vars(self).update(forward=value, _call_impl=value)
        if name == "_orig_mod" and value is not self._orig_mod and isinstance(self.forward, Compiled):
            self.forward = Compiled(value, self.forward._fullgraph)
        if name in vars(self) or name == "_orig_mod":
            return super().__setattr__(name, value)
        setattr(self._orig_mod, name, value)


class _Compile:
    """Gives a function, or a module, that does what `model` does, but replays its kernels where it can.

    It takes the options of `torch.compile`. With `fullgraph=True`, a call that cannot be replayed raises.
    Without `model`, it gives a decorator.
    """

    __name__ = "compile"

    def __call__(self, model: Callable[..., Any] | None = None, **options: Any) -> Any:
        if model is None:
            return partial(self, **options)
        if isinstance(model, CompiledModule) or (function := compiled(model, **options)) is model:
            return model
        return CompiledModule(model, function) if isinstance(model, Module) else function

    @staticmethod
    def explain(model: Any) -> str:
        """What has been replayed so far, and what prevented the rest, with file and line."""
        parts = vars(model) if isinstance(model, Module) else {}
        for found in (model, getattr(model, "__func__", None), parts.get("_call_impl"), parts.get("forward")):
            if isinstance(found, Compiled):
                return found._explain()
        raise TypeError(f"explain: expected what compile returned, got {type(model).__name__}")


compile = _Compile()
