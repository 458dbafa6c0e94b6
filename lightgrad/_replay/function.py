"""A compiled function: when it tries to make a plan, and what it says of itself."""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from collections.abc import Callable, Sequence
from time import perf_counter
from types import CodeType, MethodType
from typing import Any

from lightgrad._core.kernels.devices import swap_modes
from lightgrad._core.replay.replaying import Plan, Replayer, gradients_at
from lightgrad._core.tape.threads import is_grad_enabled, swap_grad_mode
from lightgrad._core.tensor.base import TensorBase
from lightgrad._core.tensor.watching import Watcher
from lightgrad._replay.attempt import Attempt
from lightgrad._replay.lines import Lines, are_same, joined
from lightgrad._replay.nodes import Obstacle
from lightgrad._replay.results import taken_apart
from lightgrad._replay.trust import is_users
from lightgrad.errors import AutogradError, UnsupportedError
from lightgrad.ops.random import rewind_stream

MOST_PLANS = 16
# An attempt costs milliseconds. Once the free effort is spent, the function must run 50 times as long as an
# attempt took for each unit more.
_FREE_EFFORT, _EFFORT_OF_A_FAILURE, _RUNNING_PER_EFFORT = 24, 8, 50
_UNUSED_PLANS = 5  # in a row, before a value counts as one that keeps changing
_watching = threading.RLock()  # the kernel tables are the whole process's


def _code_of(function: Any) -> CodeType | None:
    """For a module, however it was compiled, that of its `forward`."""
    module = function.__self__ if getattr(function, "__name__", "") == "_call_uncompiled" else function
    return getattr(inspect.unwrap(getattr(module, "forward", function)), "__code__", None)


class _Redrawing(Watcher):
    """Gives a call the random streams of an earlier one."""

    def __init__(self, streams: list[Sequence[int]]) -> None:
        self.streams = iter(streams)

    def draw(self, function: Any, generator: Any) -> Sequence[int]:
        return next(self.streams)


class Compiled(Replayer):
    # In slots, since a guard looks at the attributes that a program gives its function.
    __slots__ = (
        "__dict__",
        "__weakref__",
        "_effort",
        "_fullgraph",
        "_known",
        "_needs_graph",
        "_numbers",
        "_obstacles",
        "_place",
        "_seconds_counted",
        "_wary",
    )

    def __init__(self, function: Callable[..., Any], fullgraph: bool = False) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._fullgraph = function, fullgraph
        code = _code_of(function)
        self._place = f"{code.co_filename}:{code.co_firstlineno}" if code else repr(type(function))
        self._known: Lines | None = None
        self._wary: Lines | None = None
        self._obstacles: dict[Obstacle, None] = {}
        self._effort = self._seconds_counted = 0.0
        self._numbers: dict[tuple[str, str], float] = {}  # of the latest plan
        self._needs_graph = False

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return (
            self if instance is None or not hasattr(self._function, "__get__") else MethodType(self, instance)
        )

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        is_global = getattr(sys.modules.get(self.__module__), name, None) is self
        return name if is_global else (Compiled, (self._function, self._fullgraph))

    def __repr__(self) -> str:
        return f"<compiled {self._function!r}>"

    _rewind = staticmethod(rewind_stream)

    def _learn(self, args: tuple[Any, ...], kwargs: dict[str, Any], has_bailed: bool) -> Any:
        if not _watching.acquire(blocking=False):
            return self._function(*args, **kwargs)
        try:
            return self._attempt(args, kwargs, has_bailed)
        finally:
            _watching.release()

    def _attempt(self, args: tuple[Any, ...], kwargs: dict[str, Any], has_bailed: bool) -> Any:
        started, known = perf_counter(), self._known
        attempt = Attempt(self._function, args, kwargs, known, self._place)
        is_in_vain = sum(not plan.replays for plan in self._plans[:_UNUSED_PLANS]) == _UNUSED_PLANS
        try:
            result = attempt.run()
        except BaseException:
            self._spend(1, started)
            raise
        # An obstacle may lie on a line that ran only the time before, as when a cache was filled.
        is_certain = are_same(known, attempt.lines)
        obstacle = attempt.obstacle if is_certain or attempt.is_recorded else None
        if attempt.plan is not None and attempt.plan.program.output >= 0 and self._needs_graph:
            obstacle = Obstacle("its result is differentiated twice; compile the whole step", self._place)
        elif attempt.plan is not None and (is_certain or self._keeps_wary_plan(attempt.lines)):
            self._plans = [attempt.plan, *self._plans[: MOST_PLANS - 1]]
        elif known is None and self._fullgraph:  # what libraries run in a first call may only be setting up
            users = {key: ran for key, ran in attempt.lines.items() if is_users(ran.module)}
            obstacle = next((found for found in attempt.reach(users).obstacles if found.is_users), None)
        if attempt.plan is not None:
            earlier, self._numbers = self._numbers, attempt.numbers
            changed = [key for key, number in self._numbers.items() if earlier.get(key, number) != number]
            if is_in_vain and has_bailed:
                obstacle = obstacle or attempt.first_read
            elif is_in_vain and changed and not self._fullgraph:  # its values may yet come round again
                path, place = changed[0]
                obstacle = obstacle or Obstacle(f"the number {path} keeps changing; make it a tensor", place)
        goes_on = attempt.plan is None and attempt.obstacle is None
        self._known = joined(known or {}, attempt.lines) if goes_on else attempt.lines
        self._spend(_EFFORT_OF_A_FAILURE if obstacle or is_in_vain else 4 if has_bailed else 1, started)
        if obstacle is not None:
            self._obstacles = dict.fromkeys([obstacle, *self._obstacles][:8])
            if self._fullgraph:
                raise UnsupportedError(
                    f"compile: fullgraph=True, but the call cannot be replayed: {obstacle}"
                )
        return result

    def _keeps_wary_plan(self, lines: Lines) -> bool:
        """Its guard also checks what other calls' lines use, such as a log that grows. If the last such plan
        was for the same lines, it has not lasted, and the next call may get one that checks only its own."""
        is_repeated = are_same(self._wary, lines)
        self._wary = None if is_repeated else lines
        return not is_repeated

    def _spend(self, effort: int, started: float) -> None:
        unit = _RUNNING_PER_EFFORT * (perf_counter() - started)
        repaid, self._seconds_counted = (self._seconds - self._seconds_counted) / unit, self._seconds
        self._effort = max(min(self._effort - repaid, _FREE_EFFORT), 0) + effort
        if not self._fullgraph:
            self._learns_after = self._seconds + (self._effort - _FREE_EFFORT) * unit

    def _differentiate(
        self, plan: Plan, call: tuple[Any, ...], tensors: list[Any], streams: list[Any] | None, seed: Any
    ) -> list[Any]:
        """The gradients of a replayed call from its real graph, for which Python must run it after all."""
        args, kwargs, versions = call
        if create_graph := is_grad_enabled():
            self._needs_graph = True
            self._plans = [other for other in self._plans if other.program.output < 0]
        modes = swap_modes(plan.guard.modes)
        swap_grad_mode(True)
        try:
            now = plan.guard.bind(args, kwargs) or []
            if [(id(x), x._version) for x in now] != list(zip(map(id, tensors), versions, strict=True)):
                raise AutogradError(
                    "backward: a compiled call must run again to give this gradient, but what it uses has "
                    "changed; compile the whole step instead"
                )
            results: dict[TensorBase, int] = {}
            if streams:
                with _watching, _Redrawing(streams):
                    result = self._function(*args, **kwargs)
            else:
                result = self._function(*args, **kwargs)
            taken_apart(result, results, (), set())
        finally:
            swap_modes(modes)
            swap_grad_mode(create_graph)
        inputs = [tensors[slot] for slot in plan.program.inputs]
        return gradients_at(inputs, list(results)[plan.program.output], seed, create_graph)

    def _explain(self) -> str:
        lines = [f"{self._place}: {self._replays} of {self._calls} calls were replayed"]
        for plan in self._plans:
            program = plan.program
            backward = ", with the backward pass" * (program.output >= 0)
            size = f"{program.kernels} kernels in {program.steps} steps"
            lines.append(f"  a plan of {size}{backward}: {plan.replays} replays")
        lines += [f"  not replayed: {obstacle}" for obstacle in self._obstacles]
        if self._bails:
            lines.append(f"  {self._bails} replays were taken back, at a value that differed or an error")
        if not (self._plans or self._obstacles):
            lines.append(
                "  no plan yet: the first calls only watch, and none under a debugger or a transform"
            )
        return "\n".join(lines)


def compiled(
    function: Callable[..., Any],
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: Any = "inductor",
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    name: str | None = None,
    disable: bool = False,
) -> Any:
    """The other options are hints for PyTorch's compilers, and cannot change a result."""
    if not callable(function):
        raise TypeError(f"compile: expected a function or a module, got {type(function).__name__}")
    if not isinstance(backend, str | None):
        raise UnsupportedError("compile: a backend of your own is not supported")
    return function if disable or isinstance(function, Compiled) else Compiled(function, fullgraph)
