"""Mixed precision."""

import importlib

import numpy as np
import pytest

import lightgrad as lg

MODELS = {
    "mlp": (lambda nn: [nn.Linear(8, 16), nn.GELU(), nn.LayerNorm(16), nn.Linear(16, 4)], (5, 8)),
    "cnn": (
        lambda nn: [nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.PReLU(), nn.GroupNorm(2, 4), nn.Flatten()],
        (5, 2, 4, 4),
    ),
    "transformer": (lambda nn: [nn.TransformerEncoderLayer(8, 2, 16, 0.0), nn.Flatten()], (5, 3, 8)),
}


@pytest.mark.parametrize("checkpointed", [False, True])
@pytest.mark.parametrize(("layers", "shape"), MODELS.values(), ids=MODELS)
def test_a_training_step(torch, rng, layers, shape, checkpointed):
    x, found = rng.normal(size=shape).astype(np.float32), []
    state = lg.nn.Sequential(*layers(lg.nn)).state_dict()
    for m in (lg, torch):
        model = m.nn.Sequential(*layers(m.nn))
        model.load_state_dict({name: m.tensor(value.numpy()) for name, value in state.items()})
        checkpoint = importlib.import_module(f"{m.__name__}.utils.checkpoint").checkpoint
        with m.autocast("cpu"):
            y = checkpoint(model, m.tensor(x), use_reentrant=False) if checkpointed else model(m.tensor(x))
            loss = m.nn.functional.cross_entropy(y, m.arange(5) % 4)
        loss.backward()
        grads = m.cat([p.grad.flatten() for p in model.parameters()])
        found.append(([str(t.dtype).partition(".")[2] for t in (y, loss, grads)], grads.numpy()))
    (our_types, ours), (their_types, theirs) = found
    assert our_types == their_types
    assert np.linalg.norm(ours - theirs) < 2**-5 * np.linalg.norm(theirs)  # a few roundings to 8 bits


def test_which_ops_are_narrowed(torch):
    def types(m):
        x = m.eye(3)
        with m.autocast("cpu", dtype=m.bfloat16):
            state = m.is_autocast_enabled("cpu"), m.get_autocast_dtype("cpu") is m.bfloat16
            results = [
                x @ x,
                x.double() @ x.double(),
                x + x,
                m.addmm(x, x, x.bfloat16()),
                x.bfloat16().prod(),
            ]
            results += [m.einsum("ij,jk", x, x), m.einsum("i,j", x[0], x[1]), m.linalg.inv(x @ x)]
            with m.autocast("cpu", enabled=False):
                results.append(x @ x)
            results.append(x.mm(x))
        return state, [str(t.dtype).partition(".")[2] for t in (*results, x @ x)]

    assert types(lg) == types(torch)


def test_custom_functions():
    seen = []

    class Product(lg.autograd.Function):
        @staticmethod
        @lg.amp.custom_fwd(device_type="cpu", cast_inputs=lg.float32)
        def forward(ctx, x):
            return x @ x

        @staticmethod
        @lg.amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            seen.append(lg.is_autocast_enabled("cpu"))
            return grad

    with lg.autocast("cpu"):
        y = Product.apply(lg.eye(2, dtype=lg.bfloat16, requires_grad=True))
        y.sum().backward()
    assert y.dtype is lg.float32 and seen == [False]


def test_the_scaler_skips_and_grows_like_pytorch(torch):
    def run(m):
        weight = m.ones(2, requires_grad=True)
        optimizer, scaler = m.optim.SGD([weight], 0.5), m.GradScaler("cpu", 4.0, growth_interval=2)
        for factor in (1, float("inf"), 2, 3, 1):
            optimizer.zero_grad()
            scaler.scale((weight * factor).sum()).backward()
            scaler.step(optimizer)
            scaler.update()
        return weight.tolist(), scaler.state_dict()

    assert run(lg) == run(torch)
