"""Limited-memory BFGS. It has PyTorch's constants and stopping rules, so it takes the same path."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from lightgrad.autograd.grad_mode import enable_grad, no_grad
from lightgrad.errors import ArgumentError
from lightgrad.ops.basics import widened
from lightgrad.ops.shapes import cat
from lightgrad.optim._elementwise import real_parts
from lightgrad.optim._optimizer import Optimizer, Parameters
from lightgrad.optim._settings import Group, check_settings, number, settings_among
from lightgrad.tensor import Tensor

_DECREASE, _FLATNESS = 1e-4, 0.9  # Wolfe's two conditions, as shares of the first slope
_SHORTEST_MOVE, _LEAST_CURVATURE = 1e-9, 1e-10


class _Probe(NamedTuple):
    """The loss at `t` times the direction of a line search."""

    t: float
    loss: float
    slope: float
    grad: Tensor


def _cubic_minimum(a: _Probe, b: _Probe, low: float, high: float) -> float:
    """Where, in [low, high], the cubic through two probes is least. Failing that, the middle."""
    a, b = (a, b) if a.t <= b.t else (b, a)
    try:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.t - b.t)
        root = math.sqrt(bend * bend - a.slope * b.slope)
        t = b.t - (b.t - a.t) * ((b.slope + root - bend) / (b.slope - a.slope + 2 * root))
    except (ValueError, ZeroDivisionError):
        t = math.nan
    return (low + high) / 2 if math.isnan(t) else min(max(t, low), high)


def _strong_wolfe(
    probe: Callable[[float], _Probe],
    start: _Probe,
    t: float,
    reach: float,
    tries: int,
    limits: tuple[float, float, float] = (_DECREASE, _FLATNESS, _SHORTEST_MOVE),
) -> _Probe:
    """Lengthens the step until a good one is bracketed, and then narrows the bracket."""
    decrease, flatness, shortest_move = limits

    def is_too_high(p: _Probe) -> bool:
        return p.loss > start.loss + decrease * p.t * start.slope

    def is_flat(p: _Probe) -> bool:
        return abs(p.slope) <= -flatness * start.slope

    last, new = start, probe(t)
    for used in range(tries):
        has_risen = is_too_high(new) or (used > 1 and new.loss >= last.loss)
        if not has_risen and is_flat(new):
            return new
        if has_risen or new.slope >= 0:
            break
        last, new = new, probe(_cubic_minimum(last, new, new.t + 0.01 * (new.t - last.t), 10 * new.t))
    else:
        return start if start.loss <= new.loss else new

    best, other = (last, new) if last.loss <= new.loss else (new, last)
    was_near_an_end = False
    for _ in range(tries - used):
        low, high = sorted((best.t, other.t))
        if (high - low) * reach < shortest_move:
            break
        t, margin = _cubic_minimum(best, other, low, high), 0.1 * (high - low)
        is_near_an_end = min(high - t, t - low) < margin
        if is_near_an_end and (was_near_an_end or not low < t < high):
            t, is_near_an_end = high - margin if high - t < t - low else low + margin, False
        new, was_near_an_end = probe(t), is_near_an_end
        if is_too_high(new) or new.loss >= best.loss:
            best, other = (best, new) if best.loss <= new.loss else (new, best)
        elif is_flat(new):
            return new
        else:
            best, other = new, best if new.slope * (other.t - best.t) >= 0 else other
    return best


def _direction(state: dict[str, Any], grad: Tensor, history_size: int) -> Tensor:
    """Notes how the last step changed the gradient, and applies the inverse Hessian that the notes imply."""
    if state["n_iter"] == 1:
        state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
        return -grad
    change, move = grad - state["prev_flat_grad"], state["d"] * state["t"]
    if (curvature := change.dot(move)) > _LEAST_CURVATURE:
        for key, latest in (("old_dirs", change), ("old_stps", move), ("ro", 1 / curvature)):
            state[key] = [*state[key], latest][-history_size:]
        state["H_diag"] = curvature / change.dot(change)
    history = list(zip(state["old_dirs"], state["old_stps"], map(number, state["ro"]), strict=True))
    direction, shares = -grad, []
    for change, move, weight in reversed(history):
        shares.append(move.dot(direction).item() * weight)
        direction.sub_(change, alpha=shares[-1])
    direction.mul_(state["H_diag"])
    for change, move, weight in history:
        direction.add_(move, alpha=shares.pop() - change.dot(direction).item() * weight)
    return direction


class LBFGS(Optimizer):
    """A quasi-Newton method over all the parameters at once. `step` calls its closure many times."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        max_eval = max_iter * 5 // 4 if max_eval is None else max_eval
        super().__init__(params, settings_among(locals()))
        self._params: list[Tensor] = self.param_groups[0]["params"]

    def _check_param_group(self, group: Group) -> None:
        check_settings(self, group, "lr")
        if (
            self.param_groups and group["params"] is not self.param_groups[0]["params"]
        ):  # or else it is being loaded
            raise ArgumentError("LBFGS: takes only one parameter group")
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise ArgumentError(
                f"LBFGS: line_search_fn must be 'strong_wolfe' or None, got {group['line_search_fn']!r}"
            )
        if group["history_size"] < 1:
            raise ArgumentError(f"LBFGS: history_size must be at least 1, got {group['history_size']}")

    def _gather_flat_grad(self) -> Tensor:
        grads = (x.new_zeros(x.shape) if x.grad is None else x.grad for x in self._params)
        return cat([widened(real_parts(grad)).flatten() for grad in grads])

    def _add_grad(self, t: float, direction: Tensor) -> None:
        targets = list(map(real_parts, self._params))
        for x, part in zip(targets, direction.split([x.numel() for x in targets]), strict=True):
            x.add_(part.view(x.shape), alpha=t)

    def _searched(
        self, evaluate: Callable[[], Any], start: _Probe, t: float, direction: Tensor, tries: int
    ) -> _Probe:
        origins = [x.clone() for x in self._params]

        def probe(t: float) -> _Probe:
            self._add_grad(t, direction)
            loss, grad = float(evaluate()), self._gather_flat_grad()
            for x, origin in zip(self._params, origins, strict=True):
                x.copy_(origin)
            return _Probe(t, loss, grad.dot(direction).item(), grad)

        return _strong_wolfe(probe, start, t, direction.abs().max().item(), tries)

    @no_grad()
    def step(self, closure: Callable[[], Any]) -> Any:
        """`closure` clears the gradients, computes the loss, calls backward and returns the loss."""
        group, state = self.param_groups[0], self.state[self._params[0]]
        rate, tolerance = number(group["lr"]), group["tolerance_change"]
        last_evaluation = state.setdefault("func_evals", 0) + group["max_eval"]
        state.setdefault("n_iter", 0)

        def evaluate() -> Any:
            state["func_evals"] += 1
            with enable_grad():
                return closure()

        first_loss = evaluate()
        loss, grad = float(first_loss), self._gather_flat_grad()
        for iteration in range(1, group["max_iter"] + 1):
            if grad.abs().max() <= group["tolerance_grad"]:
                break
            state["n_iter"] += 1
            direction = _direction(state, grad, group["history_size"])
            t = rate * min(1, (1 / grad.abs().sum()).item()) if state["n_iter"] == 1 else rate
            state.update(d=direction, t=t, prev_flat_grad=grad, prev_loss=loss)
            start = _Probe(0, loss, grad.dot(direction).item(), grad)
            if start.slope > -tolerance:
                break
            if group["line_search_fn"]:
                tries = last_evaluation - state["func_evals"]
                t, loss, _, grad = self._searched(evaluate, start, t, direction, tries)
                state["t"] = t
            self._add_grad(t, direction)
            if not group["line_search_fn"] and iteration < group["max_iter"]:
                loss, grad = float(evaluate()), self._gather_flat_grad()
            has_stalled = direction.abs().max() * abs(t) <= tolerance or abs(loss - start.loss) < tolerance
            if has_stalled or state["func_evals"] >= last_evaluation:
                break
        return first_loss
