"""One call that runs in Python while it is recorded, and the plan that comes of it if it can be replayed."""

from __future__ import annotations

import gc
import sys
import traceback
from collections.abc import Callable
from typing import Any

from lightgrad._core.factories import ones
from lightgrad._core.kernels.devices import NO_MODES, current_modes, swap_modes
from lightgrad._core.kernels.dtypes import get_default_dtype
from lightgrad._core.replay.guards import identity_of, is_same_value
from lightgrad._core.replay.recorder import Recorder
from lightgrad._core.replay.replaying import Plan, gradients_at, inputs_behind, spent_among
from lightgrad._core.tape.recording import tape_position
from lightgrad._core.tape.threads import is_grad_enabled
from lightgrad._core.tensor.watching import Watcher
from lightgrad._replay import trust
from lightgrad._replay.lines import Lines, covers, is_returning_item, traced
from lightgrad._replay.nodes import Obstacle
from lightgrad._replay.reach import Reach
from lightgrad._replay.results import Rebuild, Unbuildable, taken_apart

# A guard may look at this many values, and a few more for each line and kernel that it spares.
_FREE_VALUES, _VALUES_PER_STEP = 1500, 25


def _modes() -> tuple[Any, ...]:
    return is_grad_enabled(), get_default_dtype(), current_modes()


def _held_by(optimizers: list[Any]) -> tuple[Any, ...]:
    """All that their updates read, apart from gradients and the values in tensors."""
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    tables = [*groups, *(table for optimizer in optimizers for table in optimizer.state.values())]
    values = [value for table in tables for value in (table.values() if type(table) is dict else [table])]
    # An update does not ask whether a parameter needs a gradient.
    places = [identity_of(x)[2:] for group in groups for x in group["params"]]
    return (*(tuple(value) if type(value) is list else value for value in values), *places)


class _Recorder(Recorder):
    place: str  # the function's
    optimizers: list[Any]  # those from before the call
    held: tuple[Any, ...]  # by them, as of the latest update
    returns_item = False
    first_read: Obstacle | None = None

    def refuse(self, why: Any) -> None:
        if self.obstacle is None:
            super().refuse(
                why if isinstance(why, Obstacle) else Obstacle(why, self.users_line() or self.place)
            )

    def call_live(self, function: Any, argument: Any) -> None:
        if not any(function.__self__ is optimizer for optimizer in self.optimizers):
            self.refuse("it steps an optimizer that it has made")
        self.check_optimizers()
        super().call_live(function, argument)
        self.held = _held_by(self.optimizers) if self.obstacle is None else ()

    def check_optimizers(self) -> None:
        """A replay would miss even a change that is undone before the call ends."""
        if self.obstacle is None and not is_same_value(self.held, _held_by(self.optimizers)):
            self.refuse("it changes an optimizer's settings, state or parameters")

    def users_line(self) -> str | None:
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]  # not this one: a cycle
        depth = next((i for i, frame in enumerate(frames) if frame.f_code is traced.__code__), 0)
        users = (frame for frame in frames[:depth] if trust.is_users(str(frame.f_globals.get("__name__"))))
        return next((f"{frame.f_code.co_filename}:{frame.f_lineno}" for frame in users), None)

    def is_returning_item(self) -> bool:
        frame = sys._getframe(1)
        is_outermost = frame.f_back is not None and frame.f_back.f_code is traced.__code__
        self.returns_item = is_outermost and is_returning_item(frame.f_code, frame.f_lasti)
        if self.first_read is None:
            self.first_read = Obstacle(
                "it reads a value that keeps changing", self.users_line() or self.place
            )
        return self.returns_item


class Attempt:
    """`known` are the lines that the call is expected to run. With None, it is only traced."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        known: Lines | None,
        place: str,
    ) -> None:
        self.function, self.args, self.kwargs, self.known, self.place = function, args, kwargs, known, place
        self.lines: Lines = {}
        self.plan: Plan | None = None
        self.obstacle: Obstacle | None = None
        self.first_read: Obstacle | None = None
        self.numbers: dict[tuple[str, str], float] = {}  # that the guard checks, by path and place
        self.is_recorded = False

    def reach(self, lines: Lines) -> Reach:
        return Reach(self.function, self.args, self.kwargs, lines, self.place)

    def run(self) -> Any:
        if self.known is not None:
            before = self.reach(self.known)
            if not before.obstacles:
                guard = before.guard()
                if (tensors := guard.bind(self.args, self.kwargs)) is not None:
                    return self._record(self.known, before, guard, tensors)
                before.obstacles.append(Obstacle("it uses arrays that share memory with others", self.place))
            self.obstacle = max(before.obstacles, key=lambda obstacle: obstacle.is_users)
        with Watcher():
            return traced(self.lines, self.function, self.args, self.kwargs)

    def _record(self, known: Lines, before: Reach, guard: Any, tensors: list[Any]) -> Any:
        recorder, position = _Recorder(tensors, guard.leaders), tape_position()
        recorder.place, recorder.optimizers = self.place, before.optimizers
        recorder.held = _held_by(before.optimizers)
        identities, modes = [identity_of(x) for x in tensors], _modes()
        was_collecting = gc.isenabled()
        with recorder:
            gc.disable()  # a finaliser would seem to be part of the call
            try:
                result = traced(self.lines, self.function, self.args, self.kwargs)
            finally:
                if was_collecting:
                    gc.enable()
            if not covers(known, self.lines):
                return result
            if _modes() != modes:
                recorder.refuse("it changes the grad mode, autocast or a default")
            rebuild = self._end(recorder, before, tensors, result, position)
        for found, x, identity in zip(before.tensors, tensors, identities, strict=True):
            if not is_same_value(identity_of(x), identity):
                recorder.refuse(
                    Obstacle(f"it changes the graph, the shape or the memory of {found.path}", found.place)
                )
        if recorder.obstacle is None:
            after = self.reach(known)
            if (changed := before.first_change(after)) is not None:
                recorder.refuse(Obstacle(f"it changes {changed.path}", changed.place))
            elif after.obstacles:
                recorder.refuse(after.obstacles[0])
            recorder.check_optimizers()
        self.numbers = {(x.path, x.place): x.value for x in before.found if type(x.value) in (int, float)}
        self.obstacle, self.first_read, self.is_recorded = recorder.obstacle, recorder.first_read, True
        if self.obstacle is None:
            program = recorder.finish()
            work = program.kernels + sum(len(ran.lines) for ran in self.lines.values())
            if len(before.found) + before.array_values > _FREE_VALUES + _VALUES_PER_STEP * work + 40 * len(
                tensors
            ):
                self.obstacle = Obstacle(
                    "checking what it uses would take longer than running it", self.place
                )
            elif program.is_costly_to_undo:
                self.obstacle = Obstacle(
                    "it indexes into a large tensor to write, and may fail later", self.place
                )
            else:
                self.plan = Plan(guard, program, rebuild)
        return result

    def _end(
        self, recorder: _Recorder, before: Reach, tensors: list[Any], result: Any, position: int
    ) -> Rebuild | None:
        """Has the recorder note the results and, for one that has a graph, its backward pass."""
        places: dict[Any, int] = {}
        try:
            rebuild = taken_apart(result, places, before.seen, set())
        except (Unbuildable, RecursionError) as error:
            recorder.refuse(str(error))
            return None
        results = list(places)
        spent = spent_among(results, position, "backward" not in before.used)
        settled = set(map(id, tensors + spent))
        outputs = [x for x in results if x.requires_grad and id(x) not in settled]
        if len(outputs) > 1:
            recorder.refuse("it returns several tensors that need gradients; compile the whole step")
        recorder.end_forward(results, spent, outputs[0] if outputs else None)
        if recorder.sets_gradients and not before.binds_gradients:
            recorder.refuse("it sets a .grad in a way that cannot be checked")
        if before.catches and recorder.may_fail_late:
            recorder.refuse("it may catch an error after an optimizer's step")
        if not before.used.isdisjoint(("backward", "run_backward")) and any(not x.is_leaf for x in tensors):
            recorder.refuse("its backward pass may go on into a graph that was made outside")
        if outputs and (before.binds_gradients or recorder.writes_given):
            recorder.refuse(
                "it returns a tensor that needs a gradient, and also updates others or uses .grad"
            )
        elif outputs and recorder.obstacle is None:
            self._record_backward(recorder, tensors, outputs[0], position)
        if recorder.returns_item:
            return lambda made: made[0].item()
        return None if results and results[0] is result else rebuild

    def _record_backward(self, recorder: _Recorder, tensors: list[Any], output: Any, position: int) -> None:
        if (slots := inputs_behind(output, tensors, position)) is None:
            return recorder.refuse("its result's graph has hooks, new leaves or a user's Function")
        seed = ones(output.shape, dtype=output.dtype, device=output.device)
        recorder.start_backward(seed, slots)
        modes = swap_modes(NO_MODES)
        try:
            recorder.end_backward(gradients_at([tensors[slot] for slot in slots], output, seed, False))
        except Exception as error:  # the caller may never ask for this gradient
            recorder.refuse(f"its backward pass raises {type(error).__name__}")
        finally:
            swap_modes(modes)
