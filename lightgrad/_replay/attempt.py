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
from lightgrad._core.replay.guards import identity_of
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


class _Recorder(Recorder):
    place: str  # the function's
    returns_item = False
    first_read: Obstacle | None = None

    def refuse(self, why: Any) -> None:
        if self.obstacle is None:
            super().refuse(
                why if isinstance(why, Obstacle) else Obstacle(why, self.users_line() or self.place)
            )

    def users_line(self) -> str | None:
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        depth = next((i for i, frame in enumerate(frames) if frame.f_code is traced.__code__), 0)
        users = (frame for frame in frames[:depth] if trust.is_users(str(frame.f_globals.get("__name__"))))
        return next((f"{frame.f_code.co_filename}:{frame.f_lineno}" for frame in users), None)

    def is_returning_item(self) -> bool:
        frame = sys._getframe(1)
        is_outermost = frame.f_back is not None and frame.f_back.f_code is traced.__code__
        self.returns_item = is_outermost and is_returning_item(frame)
        if self.first_read is None:
            self.first_read = Obstacle(
                "it reads a value that keeps changing", self.users_line() or self.place
            )
        return self.returns_item


class Attempt:
    """`known` are the lines that the call is expected to run. Without any, it is only traced."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        known: Lines,
        place: str,
    ) -> None:
        self.function, self.args, self.kwargs, self.known, self.place = function, args, kwargs, known, place
        self.lines: Lines = {}
        self.plan: Plan | None = None
        self.obstacle: Obstacle | None = None
        self.first_read: Obstacle | None = None
        self.is_recorded = False

    def reach(self, lines: Lines) -> Reach:
        return Reach(self.function, self.args, self.kwargs, lines, self.place)

    def run(self) -> Any:
        before = self.reach(self.known) if self.known else None
        if before is not None and not before.obstacles:
            guard = before.guard()
            if (tensors := guard.bind(self.args, self.kwargs)) is not None:
                return self._record(before, guard, tensors)
            before.obstacles.append(Obstacle("it uses arrays that share memory with others", self.place))
        if before is not None:
            self.obstacle = max(before.obstacles, key=lambda obstacle: obstacle.is_users)
        with Watcher():
            return traced(self.lines, self.function, self.args, self.kwargs)

    def _record(self, before: Reach, guard: Any, tensors: list[Any]) -> Any:
        recorder, position = _Recorder(tensors, guard.leaders), tape_position()
        recorder.place = self.place
        identities, modes = [identity_of(x) for x in tensors], _modes()
        was_collecting = gc.isenabled()
        with recorder:
            gc.disable()  # a finaliser would seem to be part of the call
            try:
                result = traced(self.lines, self.function, self.args, self.kwargs)
            finally:
                if was_collecting:
                    gc.enable()
            if not covers(self.known, self.lines):
                return result
            if _modes() != modes:
                recorder.refuse("it changes the grad mode, autocast or a default")
            rebuild = self._end(recorder, before, tensors, result, position)
        for found, x, identity in zip(before.tensors, tensors, identities, strict=True):
            if not all(
                a is b or (type(a) is tuple and a == b) for a, b in zip(identity_of(x), identity, strict=True)
            ):
                recorder.refuse(
                    Obstacle(f"it changes the graph, the shape or the memory of {found.path}", found.place)
                )
        if recorder.obstacle is None:
            after = self.reach(self.known)
            if (changed := before.first_change(after)) is not None:
                recorder.refuse(Obstacle(f"it changes {changed.path}", changed.place))
            elif after.obstacles:
                recorder.refuse(after.obstacles[0])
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
        spent = spent_among(results, position)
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
