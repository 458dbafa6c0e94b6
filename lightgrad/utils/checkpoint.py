"""Trading time for memory: a function's activations are dropped, and computed again for backward.

The forward pass is recorded as usual, but its entries keep a `_Placeholder` for each tensor that they save.
There is no second graph and no nested backward pass, so all that works on a graph works on this one.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias, TypeVar

from lightgrad._core.tape.graph import ComputationGraph
from lightgrad._core.tape.threads import is_grad_enabled, swap_packer
from lightgrad._core.tensor.lifetime import CycleRisk
from lightgrad.autograd.grad_mode import enable_grad
from lightgrad.errors import AutogradError
from lightgrad.ops.random import Generator, default_generator
from lightgrad.tensor import Tensor
from lightgrad.utils._fingerprints import Comparison, Fingerprints
from lightgrad.utils._outside import OutsideTensors

__all__ = ["checkpoint"]

Result = TypeVar("Result")
Packer: TypeAlias = Callable[[Tensor], Callable[[], Tensor]]


def checkpoint(
    function: Callable[..., Result],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Result:
    """`function(*args, **kwargs)`, whose activations are not kept: backward runs it again.

    It must do the same both times. With `preserve_rng_state`, the default generator and any Generator among
    the arguments repeat their draws. Backward raises if the second run gives other activations.
    Both values of `use_reentrant` give the behaviour of PyTorch's False.

        hidden = checkpoint(block, hidden)
    """
    if not is_grad_enabled():
        return function(*args, **kwargs)
    return _Segment(function, preserve_rng_state).record(args, kwargs)  # type: ignore[no-any-return]


@contextmanager
def _packing(packer: Packer) -> Iterator[Packer | None]:
    outer = swap_packer(packer)
    try:
        yield outer
    finally:
        swap_packer(outer)


def _in_new_containers(value: Any, copies: dict[int, Any]) -> Any:
    """`value`, safe from later changes to its plain lists and dictionaries. `copies` is by their id()."""
    if id(value) in copies:
        return copies[id(value)]
    if type(value) is list:
        copies[id(value)] = []
        copies[id(value)].extend([_in_new_containers(item, copies) for item in value])
    elif type(value) is dict:
        copies[id(value)] = {}
        copies[id(value)].update({key: _in_new_containers(item, copies) for key, item in value.items()})
    elif type(value) is tuple:
        copies[id(value)] = tuple([_in_new_containers(item, copies) for item in value])
    return copies.get(id(value), value)


class _Recomputed:
    """A tensor that the second run saved. Calling it gives the values, unless they have been overwritten."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.version = tensor, tensor._buffer.version
        self.differs = False  # from the first run's, which matters only if backward needs it

    def __call__(self) -> Tensor:
        if self.tensor._buffer.version != self.version:
            raise AutogradError(
                f"checkpoint: backward needs the old values of a tensor of shape {tuple(self.tensor.shape)}, "
                f"but it was modified in place after an op had saved it"
            )
        return self.tensor


class _Placeholder:
    """What an entry keeps for a saved tensor. The recomputed values go when the entry lets go of it."""

    def __init__(self, segment: _Segment, index: int, op_number: int) -> None:
        self.segment, self.index, self.op_number = segment, index, op_number
        self.recomputed: _Recomputed | None = None

    def __call__(self) -> Tensor:
        recomputed = self.recomputed or self.segment.recompute()[self.index]
        if recomputed.differs:
            raise AutogradError(self.segment.why_it_differs())
        self.segment.release_after(self.op_number)
        return recomputed()


class _PackedArgument:
    """An argument of a nested checkpoint. It is an activation of the outer one, so it is not kept either."""

    def __init__(self, tensor: Tensor, packer: Packer) -> None:
        self.restore, self.requires_grad = packer(tensor.data), tensor.requires_grad

    def unpacked(self) -> Tensor:
        return self.restore().data.requires_grad_(self.requires_grad)


class _Segment:
    """One call of a function, with all that it takes to repeat it."""

    def __init__(self, function: Callable[..., Any], preserve_rng_state: bool) -> None:
        self.function, self.preserve_rng_state = function, preserve_rng_state
        self.risk = CycleRisk()
        self.outside = OutsideTensors()
        self.fingerprints = Fingerprints()
        self.borrowed: set[int] = set()  # the serials of arguments' buffers that an outer checkpoint drops
        self.arguments: list[Any] = []  # the positional ones, then the values of `keywords`
        self.keywords: list[str] = []
        self.random_states: dict[Generator, Tensor] = {}
        self.placeholders: list[weakref.ref[_Placeholder]] = []
        self.filled_count = 0  # the placeholders from here on hold no values
        self.finished = False

    def record(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.arguments, self.keywords = _in_new_containers([*args, *kwargs.values()], {}), list(kwargs)
        if self.preserve_rng_state:
            generators = [default_generator, *(x for x in self.arguments if isinstance(x, Generator))]
            self.random_states = {generator: generator.get_state() for generator in generators}
        tensors = {id(x): x for x in self.arguments if isinstance(x, Tensor)}
        with _packing(self.pack) as outer_packer, self.outside.watching(tensors.values()):
            if outer_packer is not None:
                packed = {key: _PackedArgument(x, outer_packer) for key, x in tensors.items()}
                self.arguments = [packed.get(id(x), x) for x in self.arguments]
                self.borrowed = {x._buffer.serial for x in tensors.values()}
            result = self.function(*args, **kwargs)
        if outer_packer is not None:
            self.outside.forget(tensors.values())
        # A generator that was not drawn from is left alone, since other threads may be using it.
        for generator, state in list(self.random_states.items()):
            if generator.get_state().equal(state):
                del self.random_states[generator]
        self.finished = True
        return result

    def pack(self, tensor: Tensor) -> _Placeholder:
        outlives = tensor in self.outside and tensor._buffer.serial not in self.borrowed
        self.fingerprints.add(tensor, outlives=outlives)
        placeholder = _Placeholder(self, len(self.placeholders), self.outside.op_count)
        self.placeholders.append(weakref.ref(placeholder))
        return placeholder

    def recompute(self) -> list[_Recomputed]:
        """Runs the function again, and hands what it saves to the placeholders that are still in use."""
        self.outside.check_unchanged()
        comparison = Comparison(self.fingerprints)
        saved = self.saved_by_second_run(comparison)
        expected = len(self.placeholders)  # still growing, if the function itself runs a backward pass
        if len(saved) < expected or (self.finished and len(saved) > expected):
            raise AutogradError(
                f"checkpoint: the function saved {expected} tensors for backward, but {len(saved)} when it "
                f"ran again; it must do the same each time"
            )
        for recomputed, is_same in zip(saved, comparison.verdicts(), strict=True):
            recomputed.differs = not is_same
        for reference, recomputed in zip(self.placeholders, saved, strict=False):
            if placeholder := reference():
                placeholder.recomputed = recomputed
        self.filled_count = expected
        return saved

    def why_it_differs(self) -> str:
        complaint = "checkpoint: the function must do the same each time, but it gave other activations"
        if updated := self.outside.first_updated():
            return f"{complaint}. If it both modifies {updated}, and computes from it, modify a clone()"
        return (
            f"{complaint}. In a loop, a lambda sees the last values of the loop's variables, so pass them as "
            f"arguments; and a random draw repeats only as preserve_rng_state says"
        )

    def saved_by_second_run(self, comparison: Comparison) -> list[_Recomputed]:
        saved: list[_Recomputed] = []

        def collect(tensor: Tensor) -> _Recomputed:
            comparison.add(tensor)
            saved.append(_Recomputed(tensor))
            return saved[-1]

        # A tensor that was passed twice is again one object, for functions that ask `query is key`.
        unpacked = {id(x): x.unpacked() for x in self.arguments if isinstance(x, _PackedArgument)}
        arguments = [unpacked.get(id(x), x) for x in _in_new_containers(self.arguments, {})]
        positional = len(arguments) - len(self.keywords)
        kwargs = dict(zip(self.keywords, arguments[positional:], strict=True))
        with ExitStack() as undo:
            for generator, state in self.random_states.items():
                undo.callback(generator.set_state, generator.get_state())
                generator.set_state(state)
            with self.outside.undoing_updates(), ComputationGraph(), enable_grad(), _packing(collect):
                self.function(*arguments[:positional], **kwargs)
        return saved

    def release_after(self, op_number: int) -> None:
        """Backward has passed the later ops, so their values can go even if the graph is retained."""
        for index in reversed(range(self.filled_count)):
            if placeholder := self.placeholders[index]():
                if placeholder.op_number <= op_number:
                    return
                placeholder.recomputed = None
            self.filled_count = index
