import numpy as np
import pytest

import lightgrad as lg

LOSSES = {
    "valley": lambda x: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum(),
    "waves": lambda x: (3 * x).sin().sum() + (x * x).sum() / 10 + x.prod() ** 2,
    "corners": lambda x: (x - 0.3).abs().sum() + x.logsumexp(0),
    "shallow": lambda x: ((x - 40) ** 2).sum() / 1000,
}


def start(lib, loss, **settings):
    """The optimizer, its closure, and the list of the points at which that is called."""
    parts = [
        lib.tensor(x, dtype=lib.float64, requires_grad=True) for x in ([[-1.2, 1], [0.5, 2]], -0.7, [1.0])
    ]
    optimizer, points = lib.optim.LBFGS(parts, **settings), []

    def closure():
        optimizer.zero_grad()
        x = lib.cat([part.flatten() for part in parts[:2]])  # the last has no gradient
        points.append(x.tolist())
        (value := LOSSES[loss](x)).backward()
        return value

    return optimizer, closure, points


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    "settings",
    [
        {"lr": 0.1, "max_iter": 5},
        {"line_search_fn": "strong_wolfe", "max_iter": 6, "history_size": 3},
        {"line_search_fn": "strong_wolfe", "lr": 30, "max_iter": 4, "max_eval": 12},
        {"line_search_fn": "strong_wolfe", "lr": 0.01, "max_iter": 1},
    ],
)
def test_every_evaluation_is_where_pytorchs_is(torch, loss, settings):
    if loss == "corners" and "line_search_fn" not in settings:
        pytest.skip("fixed steps diverge here")
    runs = []
    for lib in (lg, torch):
        optimizer, closure, points = start(lib, loss, **settings)
        losses = [optimizer.step(closure).item() for _ in range(3)]
        state = optimizer.state_dict()["state"][0]
        runs.append([*np.ravel(points), *losses, state["func_evals"], state["n_iter"]])
    np.testing.assert_allclose(*runs, rtol=1e-7, atol=1e-7)


def test_state_crosses_between_the_libraries(torch, tmp_path):
    runs = []
    for first, second in ((lg, torch), (torch, lg)):
        optimizer, closure, _ = start(first, "valley", max_iter=4, line_search_fn="strong_wolfe")
        optimizer.step(closure)
        first.save(optimizer.state_dict(), tmp_path / "state.pt")
        resumed, closure, points = start(second, "valley")
        for new, old in zip(resumed._params, optimizer._params, strict=True):
            new.data.copy_(second.tensor(old.tolist(), dtype=new.dtype))
        resumed.load_state_dict(second.load(tmp_path / "state.pt"))
        resumed.step(closure)
        runs.append(points)
    np.testing.assert_allclose(*runs, rtol=1e-9)


def test_it_finds_a_minimum():
    optimizer, closure, _ = start(lg, "valley", max_iter=200, line_search_fn="strong_wolfe")
    optimizer.step(closure)
    closure()
    assert optimizer._gather_flat_grad().norm() < 1e-3
