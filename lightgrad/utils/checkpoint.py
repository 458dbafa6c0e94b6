"""Trading time for memory: a function's activations are dropped, and computed again for backward.

The forward pass is recorded as usual, but its entries keep a `_Placeholder` for each tensor that they save.
There is no second graph and no nested backward pass, so all that works on a graph works on this one.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, TypeAlias, TypeVar

from lightgrad._core.dispatch import running_maps
from lightgrad._core.kernels.devices import current_modes, swap_modes
from lightgrad._core.modules import call_in_turn
from lightgrad._core.tape.graph import ComputationGraph
from lightgrad._core.tape.threads import is_grad_enabled, swap_packer
from lightgrad._core.tensor.lifetime import CycleRisk
from lightgrad.autograd.grad_mode import enable_grad
from lightgrad.errors import ArgumentError, AutogradError
from lightgrad.ops.random import Generator, default_generator
from lightgrad.tensor import Tensor
from lightgrad.utils._fingerprints import Comparison, Fingerprints
from lightgrad.utils._outside import OutsideTensors

__all__ = ["checkpoint", "checkpoint_sequential"]

Result = TypeVar("Result")
Packer: TypeAlias = Callable[[Tensor], Callable[[], Tensor]]
Context: TypeAlias = AbstractContextManager[Any]


def checkpoint(
    function: Callable[..., Result],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: Callable[[], tuple[Context, Context]] | None = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Result:
    """`function(*args, **kwargs)`, whose activations are not kept: backward runs it again.

    It must do the same both times. With `preserve_rng_state`, the default generator and any Generator among
    the arguments repeat their draws. Backward raises if the second run gives other activations.
    Both values of `use_reentrant` give the behaviour of PyTorch's False. `context_fn` gives a context manager
    for each of the two runs. `determinism_check`, `debug` and `early_stop` are hints without effect.

        hidden = checkpoint(block, hidden)
    """
    first, second = (None, None) if context_fn is None else context_fn()
    if not is_grad_enabled() or running_maps.get():  # a batched tensor cannot outlive its `vmap`
        with first or nullcontext():
            return function(*args, **kwargs)
    outer = swap_packer(_drop)
    try:
        if outer is not _drop and not (isinstance(outer, _SecondRun) and not outer.runs_backward):
            with first or nullcontext():
                segment = _Segment(function, preserve_rng_state, second or nullcontext())
                return segment.record(args, kwargs, outer)  # type: ignore[no-any-return]
        # Only the arguments are wanted. Nothing will go backward through this call, or those inside it.
        for x in _distinct_tensors([*args, *kwargs.values()]) if outer is not _drop else ():
            outer(x.data)
        if first is None:  # deep nesting comes here once for each pair of levels
            return function(*args, **kwargs)
        with first:
            return function(*args, **kwargs)
    finally:
        swap_packer(outer)


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    **kwargs: Any,
) -> Any:
    """Calls the functions in turn, in `segments` stretches. All but the last are checkpoints."""
    functions = list(functions)
    if not 1 <= segments <= len(functions):
        raise ArgumentError(f"checkpoint_sequential: cannot cut {len(functions)} functions into {segments}")
    size = len(functions) // segments
    for start in range(0, size * (segments - 1), size):
        input = checkpoint(partial(call_in_turn, functions[start : start + size]), input, **kwargs)
    return call_in_turn(functions[size * (segments - 1) :], input)


def _drop(tensor: Tensor) -> Callable[[], Tensor]:
    return _refuse_dropped


def _refuse_dropped() -> Tensor:
    raise AutogradError(
        "checkpoint: backward has reached a result that a nested function made when it ran again; "
        "use the results of its first run"
    )


def _distinct_tensors(values: list[Any]) -> list[Tensor]:
    return list({id(x): x for x in values if isinstance(x, Tensor)}.values())


@contextmanager
def _packing(packer: Packer) -> Iterator[None]:
    outer = swap_packer(packer)
    try:
        yield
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


class _SecondRun:
    """The packer of a second run, which keeps what is saved, and compares it with the first run's."""

    def __init__(self, first: Fingerprints, runs_backward: bool) -> None:
        self.comparison, self.runs_backward = Comparison(first), runs_backward
        self.saved: list[_Recomputed] = []

    def __call__(self, tensor: Tensor) -> _Recomputed:
        self.comparison.add(tensor)
        self.saved.append(_Recomputed(tensor))
        return self.saved[-1]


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
    """One call of a function, with all that it takes to repeat it. It is the packer of the first run."""

    latest_second_run = object()  # of any segment; a new token for each

    def __init__(self, function: Callable[..., Any], preserve_rng_state: bool, context: Context) -> None:
        self.context = context  # of the second run
        self.function, self.preserve_rng_state = function, preserve_rng_state
        self.risk = CycleRisk()
        self.modes = current_modes()
        self.outside = OutsideTensors()
        self.fingerprints = Fingerprints()
        self.borrowed: set[int] = set()  # the serials of arguments' buffers that an outer checkpoint drops
        self.arguments: list[Any] = []  # the positional ones, then the values of `keywords`
        self.keywords: list[str] = []
        self.random_states: dict[Generator, Tensor] = {}
        self.placeholders: list[weakref.ref[_Placeholder]] = []
        self.filled_count = 0  # the placeholders from here on hold no values
        self.finished = False
        self.runs_backward = True  # through checkpointed ops, until the first run has shown otherwise

    def record(self, args: tuple[Any, ...], kwargs: dict[str, Any], outer: Packer | None) -> Any:
        self.arguments, self.keywords = _in_new_containers([*args, *kwargs.values()], {}), list(kwargs)
        if self.preserve_rng_state:
            generators = [default_generator, *(x for x in self.arguments if isinstance(x, Generator))]
            self.random_states = {generator: generator.get_state() for generator in generators}
        tensors, latest_second_run = _distinct_tensors(self.arguments), _Segment.latest_second_run
        enclosing = outer.outside if isinstance(outer, _Segment) else None
        with _packing(self), self.outside.watching(tensors, enclosing):
            if outer is not None:
                packed = {id(x): _PackedArgument(x, outer) for x in tensors}
                self.arguments = [packed.get(id(x), x) for x in self.arguments]
                self.borrowed = {x._buffer.serial for x in tensors}
            result = self.function(*args, **kwargs)
        self.runs_backward = _Segment.latest_second_run is not latest_second_run
        if outer is not None:
            self.outside.forget(tensors)
        # A generator that was not drawn from is left alone, since other threads may be using it.
        for generator, state in list(self.random_states.items()):
            if generator.get_state().equal(state):
                del self.random_states[generator]
        self.finished = True
        return result

    def __call__(self, tensor: Tensor) -> _Placeholder:
        outlives = tensor in self.outside and tensor._buffer.serial not in self.borrowed
        self.fingerprints.add(tensor, outlives=outlives)
        placeholder = _Placeholder(self, len(self.placeholders), self.outside.op_count)
        self.placeholders.append(weakref.ref(placeholder))
        return placeholder

    def recompute(self) -> list[_Recomputed]:
        """Runs the function again, and hands what it saves to the placeholders that are still in use."""
        self.outside.check_unchanged()
        second_run = self.run_again()
        saved = second_run.saved
        expected = len(self.placeholders)  # still growing, if the function itself runs a backward pass
        if len(saved) < expected or (self.finished and len(saved) > expected):
            raise AutogradError(
                f"checkpoint: the function saved {expected} tensors for backward, but {len(saved)} when it "
                f"ran again; it must do the same each time"
            )
        for recomputed, is_same in zip(saved, second_run.comparison.verdicts(), strict=True):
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

    def run_again(self) -> _SecondRun:
        _Segment.latest_second_run = object()
        second_run = _SecondRun(self.fingerprints, self.runs_backward)
        # A tensor that was passed twice is again one object, for functions that ask `query is key`.
        unpacked = {id(x): x.unpacked() for x in self.arguments if isinstance(x, _PackedArgument)}
        arguments = [unpacked.get(id(x), x) for x in _in_new_containers(self.arguments, {})]
        positional = len(arguments) - len(self.keywords)
        kwargs = dict(zip(self.keywords, arguments[positional:], strict=True))
        with ExitStack() as undo:
            undo.callback(swap_modes, swap_modes(self.modes))
            undo.enter_context(self.context)
            for generator, state in self.random_states.items():
                undo.callback(generator.set_state, generator.get_state())
                generator.set_state(state)
            with self.outside.undoing_updates(), ComputationGraph(), enable_grad(), _packing(second_run):
                self.function(*arguments[:positional], **kwargs)
        return second_run

    def release_after(self, op_number: int) -> None:
        """Backward has passed the later ops, so their values can go even if the graph is retained."""
        for index in reversed(range(self.filled_count)):
            if placeholder := self.placeholders[index]():
                if placeholder.op_number <= op_number:
                    return
                placeholder.recomputed = None
            self.filled_count = index
