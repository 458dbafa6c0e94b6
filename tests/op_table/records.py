"""The two kinds of row."""

import importlib
import inspect
from functools import reduce
from pathlib import Path

from lightgrad.errors import LightgradError

from .inputs import ALL, Input, normal

SKIPPABLE = {"sizes", "empty", "layouts", "broadcast"}


def resolve(module, name):
    """The object that a row's name stands for in lightgrad or in torch."""
    if name.startswith("F."):
        module, name = importlib.import_module(f"{module.__name__}.nn.functional"), name[2:]
    return reduce(getattr, name.split("."), module)


class Row:
    def __init__(self, name, arguments, keywords):
        self.name = name
        self.calls_by_name = not (arguments and callable(arguments[0]))
        self.function, *arguments = (resolve_and_call(name), *arguments) if self.calls_by_name else arguments
        self.arguments = [normal(*value) if isinstance(value, tuple) else value for value in arguments]
        self.keywords = keywords
        self.inputs = [value for value in (*self.arguments, *keywords.values()) if isinstance(value, Input)]
        caller = inspect.currentframe()
        while not caller.f_code.co_name.startswith("<"):  # out of any helper, to the list of rows
            caller = caller.f_back
        self.place = f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno}"

    def bind(self, tensors):
        """The positional and keyword arguments, with `tensors` in the places of the inputs."""
        remaining = iter(tensors)

        def filled(value):
            return next(remaining) if isinstance(value, Input) else value

        return list(map(filled, self.arguments)), {key: filled(value) for key, value in self.keywords.items()}

    def __repr__(self):
        def shown(value):
            return f"{value.dtype or ''}{value.shape}" if isinstance(value, Input) else repr(value)

        parts = [*map(shown, self.arguments), *(f"{k}={shown(v)}" for k, v in self.keywords.items())]
        return f"{self.place}: {self.name}({', '.join(parts)})"


def resolve_and_call(name):
    return lambda module, *arguments, **keywords: resolve(module, name)(*arguments, **keywords)


class Op(Row):
    """A call that must work. It may return tensors, numbers, or a sequence of them.

    dtypes: those to try. Of these, lightgrad must take every one that PyTorch takes.
    peer: what to run on PyTorch instead, `(torch, *arguments)`, where it lacks the op or an argument.
    reference: `(*arguments)` on float64 ndarrays. With one, PyTorch is asked only if there is a `peer`.
    in_place: the first input is written to. It is compared afterwards, like a result.
    smooth: False on ties and kinks, where finite differences say nothing.
    finite: False if NaN or infinity is expected in values or gradients.
    rounds_once: False if the row chains several ops, each of which rounds a 16-bit type.
    skip: "sizes", or of them only "empty" (sizes of 0, and 0-d); "layouts", or of them only "broadcast",
        which repeats values along the first axis. Give the reason in a comment.
    """

    def __init__(
        self,
        name,
        /,
        *arguments,
        dtypes=ALL,
        peer=None,
        reference=None,
        in_place=None,
        smooth=True,
        finite=True,
        rounds_once=True,
        skip=(),
        **keywords,
    ):
        super().__init__(name, arguments, keywords)
        self.dtypes = dtypes
        self.peer = peer or (None if reference else self.function)
        self.reference = reference
        self.in_place = name.endswith("_") and not name.endswith("__") if in_place is None else in_place
        self.smooth = smooth and finite
        self.finite = finite
        self.rounds_once = rounds_once
        self.skip = {skip} if isinstance(skip, str) else set(skip)
        assert self.skip <= SKIPPABLE, f"{self}: cannot skip {self.skip - SKIPPABLE}"


class Bad(Row):
    """A call, on float32 inputs, that must raise `error` with a message that names the op and has `says`.

    named: the name in the message, if it is not the last part of the row's name.
    """

    def __init__(self, name, /, *arguments, error=LightgradError, says="", named=None, **keywords):
        super().__init__(name, arguments, keywords)
        self.error = error
        self.says = says
        self.named = named or name.rpartition(".")[2].strip("_")
