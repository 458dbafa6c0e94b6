"""LBFGS's line search, with the private signatures that optimization libraries import."""

from typing import Any

from lightgrad.optim import _lbfgs


def _cubic_interpolate(x1: Any, f1: Any, g1: Any, x2: Any, f2: Any, g2: Any, bounds: Any = None) -> float:
    a, b = (_lbfgs._Probe(float(t), float(f), float(g), g) for t, f, g in ((x1, f1, g1), (x2, f2, g2)))
    return _lbfgs._cubic_minimum(a, b, *map(float, bounds or sorted((a.t, b.t))))


def _strong_wolfe(
    obj_func: Any,
    x: Any,
    t: Any,
    d: Any,
    f: Any,
    g: Any,
    gtd: Any,
    c1: float = 1e-4,
    c2: float = 0.9,
    tolerance_change: float = 1e-9,
    max_ls: int = 25,
) -> tuple[float, Any, float, int]:
    steps = []

    def probe(t: float) -> _lbfgs._Probe:
        steps.append(t)
        loss, grad = obj_func(x, t, d)
        return _lbfgs._Probe(t, float(loss), float(grad.dot(d)), grad.clone())

    start, reach = _lbfgs._Probe(0.0, float(f), float(gtd), g.clone()), float(d.abs().max())
    best = _lbfgs._strong_wolfe(probe, start, float(t), reach, max_ls, (c1, c2, tolerance_change))
    return best.loss, best.grad, best.t, len(steps)
