"""What `vmap` batches, and what it refuses. tests/op_table checks the values of each op."""

import gc
import weakref

import numpy as np
import pytest

import lightgrad
from lightgrad import distributions, func, nn, vmap
from lightgrad._core.tape.engine import set_stacker
from lightgrad._core.tape.observers import add_observer, remove_observer
from lightgrad.autograd import Function, _batched_passes, functional
from lightgrad.errors import ArgumentError, AutogradError, LightgradError, OutOfRangeError, ShapeError
from lightgrad.nn import functional as F
from lightgrad.utils.checkpoint import checkpoint


@pytest.fixture(autouse=True)
def _seeded():
    lightgrad.manual_seed(0)


def randn(*shape):
    return lightgrad.randn(shape, dtype=lightgrad.float64)


def looped(function, *batches):
    return lightgrad.stack([function(*sample) for sample in zip(*batches, strict=True)])


def assert_close(actual, expected):
    lightgrad.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-9)


def count_ops(function, *arguments):
    """Of both passes."""
    names = []
    observer = lambda name, *_: names.append(name)  # noqa: E731
    add_observer(observer)
    try:
        function(*arguments)
    finally:
        remove_observer(observer)
    return len(names)


class Last(nn.Module):
    def forward(self, pair):
        return pair[0][-1]


MODELS = {
    "perceptron": lambda: (nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3)), (4,)),
    "convolutions": lambda: (
        nn.Sequential(
            *(nn.Conv2d(2, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
            *(nn.BatchNorm2d(4).eval(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)),
        ),
        (2, 2, 4, 4),
    ),
    "transformer": lambda: (
        nn.Sequential(nn.TransformerEncoderLayer(4, 2, 8, 0.0, "gelu", batch_first=True), nn.Linear(4, 3)),
        (5, 4),
    ),
    "embedding": lambda: (nn.Sequential(nn.Embedding(7, 4, 0), nn.RMSNorm(4), nn.Linear(4, 3)), None),
    "recurrent": lambda: (nn.Sequential(nn.LSTM(2, 3), Last()), (4, 2)),
}


@pytest.mark.parametrize("name", MODELS)
def test_per_sample_gradients_take_as_many_ops_for_any_batch(name):
    model, shape = MODELS[name]()
    values = {key: x.detach() for key, x in model.double().named_parameters()}

    def loss(values, x, label):
        logits = func.functional_call(model, values, x)
        return F.cross_entropy(logits, label.expand(logits.shape[:-1]))

    def batch(size):
        x = lightgrad.randint(7, (size, 5)) if shape is None else randn(size, *shape)
        return x, lightgrad.randint(3, (size,))

    gradients, (x, labels) = vmap(func.grad(loss), (None, 0, 0)), batch(3)
    rows = [func.grad(loss)(values, *sample) for sample in zip(x, labels, strict=True)]
    assert_close(
        gradients(values, x, labels), {key: lightgrad.stack([r[key] for r in rows]) for key in values}
    )
    assert count_ops(gradients, values, x, labels) == count_ops(gradients, values, *batch(11))


PROGRAMS = {
    "algebra": lambda x: lightgrad.addmm(x, x.T, x).trace() + lightgrad.einsum("ij,jk->", x, x) + x.max(),
    "factors": lambda x: lightgrad.linalg.solve(x @ x.mT + lightgrad.eye(3), x[0]).dot(x.diag()) + x.det(),
    "shapes": lambda x: lightgrad.vstack([x.flip(0), x[None, 1], x.roll(1, 1)]).cumsum(0).sort(1)[0].var(),
    "subscripts": lambda x: (
        x[x.argmax(0), [2, 0, 1]].sum() + x[x[0].argmin()].norm() + x.gather(1, x.argsort()).std()
    ),
    "densities": lambda x: distributions.Normal(x[0], x[1].exp()).log_prob(x[2]).sum(),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_common_ops_take_as_many_ops_for_any_batch(name):
    both, x = vmap(func.grad(PROGRAMS[name])), randn(4, 3, 3)
    assert_close(both(x), looped(func.grad(PROGRAMS[name]), x))
    assert count_ops(both, x) == count_ops(both, randn(11, 3, 3))


def test_a_jacobian_takes_as_many_ops_for_any_size(request):
    set_stacker(lambda _: pytest.fail("an entry ran once for each seed"))
    request.addfinalizer(lambda: set_stacker(_batched_passes._stacked))

    def f(x):
        y = (x.outer(x).tanh() @ x).softmax(0)
        return lightgrad.cat([y[1:] * y[:-1], y.sum(0, keepdim=True) - x[:1] ** 2])

    for transform in (func.jacrev, lambda f: func.hessian(lambda x: f(x).norm())):
        assert count_ops(transform(f), randn(4)) == count_ops(transform(f), randn(13))
    x = randn(5)
    assert_close(func.jacrev(f, chunk_size=2)(x), looped(lambda v: func.vjp(f, x)[1](v)[0], lightgrad.eye(5)))


def test_many_seeds_are_split_to_bound_memory(monkeypatch):
    x = randn(7)
    monkeypatch.setattr("lightgrad.autograd._batched_passes.MOST_ELEMENTS", 21)
    assert_close(func.jacrev(lightgrad.sin)(x), x.cos().diag())


def test_hooks_and_checkpoints_see_one_seed_at_a_time():
    def f(x):
        y = x.sin()
        y.register_hook(lambda grad: grad.flip(0))
        return checkpoint(lightgrad.exp, y)

    x = randn(3)
    assert_close(func.jacrev(f)(x), x.sin().exp().diag().flip(1) * x.cos())
    assert_close(vmap(func.jacrev(lambda x: checkpoint(lightgrad.exp, x)))(x[None]), x.exp().diag()[None])
    assert_close(vmap(func.grad(lambda x: f(x).sum()))(x[None])[0], x.sin().exp().flip(0) * x.cos())


def test_the_function_runs_once():
    calls = []
    vmap(func.jacrev(lambda x: calls.append(x.shape) or x.sin()))(randn(5, 2))
    vmap(lambda x: calls.append(x.shape) or x, chunk_size=3)(randn(5, 4))
    assert calls == [(2,), (4,), (4,)]


def test_captured_tensors():
    w, x = randn(3).requires_grad_(), randn(4, 3)
    slopes = vmap(func.grad(lambda row: (row * w).sin().sum()))(x)
    assert_close(*(lightgrad.autograd.grad(y.sum(), w) for y in (slopes, (x * w).cos() * w)))
    assert_close(vmap(lambda row: func.grad(lambda v: (v * row).sum())(w))(x), x)
    y = w.exp()
    assert_close(vmap(lambda seed: lightgrad.autograd.grad(y, w, seed)[0])(x), x * y.detach())
    with pytest.raises(AutogradError, match="share"):
        vmap(lambda row: lightgrad.autograd.grad(row @ w, w)[0])(x)
    assert_close(vmap(lambda row: functional.jacobian(lambda v: v * row, w))(x), x.diag_embed())


def test_python_reads_only_what_all_samples_agree_on():
    x = lightgrad.tensor([[1.0, 2.0], [1.0, -3.0]])
    assert vmap(lambda row: row * row[0].item() if row[0] > 0 and row[1] else -row)(x).equal(x)
    for read in (bool, float, int, lambda x: x.item(), lambda x: x.tolist(), np.asarray, lambda x: x.numpy()):
        with pytest.raises(LightgradError, match="vmap"):
            vmap(lambda row, read=read: row * read(row[1].relu()))(x)
    with pytest.raises(ShapeError, match="different shapes"):
        vmap(lambda row: row[row > 0])(x)


def test_a_batched_tensor_cannot_escape():
    kept = []
    vmap(lambda x: kept.append(x) or x)(randn(2))
    for use in (lambda x: x + 1, lambda x: x.item(), lambda x: vmap(lambda y: x)(randn(2))):
        with pytest.raises(ArgumentError, match="escaped"):
            use(kept[0])


WRITES = {
    "add_": lambda total, x: total.add_(x),
    "+=": lambda total, x: total.__iadd__(x),
    "copy_": lambda total, x: total.copy_(x),
    "assignment": lambda total, x: total.__setitem__(0, x[0]),
    "out": lambda total, x: lightgrad.exp(x, out=total),
    "running statistics": lambda total, x: F.batch_norm(x.outer(x), total, total, training=True),
}


@pytest.mark.parametrize("name", WRITES)
def test_samples_cannot_write_to_what_they_share(name):
    total = lightgrad.zeros(3)
    with pytest.raises(ArgumentError, match="share"):
        vmap(lambda x: WRITES[name](total, x))(lightgrad.ones(2, 3))
    assert not total.any()


def test_writes_reach_the_argument_and_its_views():
    def f(x):
        row, fresh = x[0], x.new_zeros(2)
        x.T[1] += 1
        fresh[x[1].argmax()] = 5
        return row.unsqueeze_(0) + fresh

    x = randn(2, 2, 4)
    copy = x.clone()
    assert_close(vmap(f, 2)(x), looped(f, copy.unbind(2)))
    assert_close(x, copy)


def test_errors_are_in_the_shapes_of_a_sample():
    with pytest.raises(ShapeError, match=r"\(3,\) and \(4,\)"):
        vmap(lightgrad.dot)(randn(2, 3), randn(2, 4))
    with pytest.raises(OutOfRangeError):
        vmap(lambda x: x.sum(-2))(randn(2, 3))


def test_a_scalar_sample_counts_for_less_in_promotion():
    wide, narrow = randn(3), lightgrad.ones(3)
    assert vmap(lambda x: x * narrow)(wide).dtype is lightgrad.float32
    assert vmap(lambda x: x * wide[0])(narrow).dtype is lightgrad.float64


GENERATOR = lightgrad.Generator().manual_seed(0)
DRAWS = {
    "factory": lambda x: lightgrad.randn(40),
    "integers": lambda x: lightgrad.randint(1000, (40,)),
    "in place": lambda x: x.clone().uniform_(),
    "dropout": lambda x: F.dropout(x),
    "dropout of what is shared": lambda x: F.dropout(lightgrad.ones(40)),
    "channels": lambda x: F.dropout1d(x[:, None]),
    "attention": lambda x: F.scaled_dot_product_attention(*[x[None, :, None]] * 3, dropout_p=0.5),
    "normal": lambda x: distributions.Normal(x, 1).rsample(),
    "gamma": lambda x: distributions.Gamma(2.0, 1.0).sample((40,)),
    "categorical": lambda x: distributions.Categorical(x).sample((40,)),
    "own generator": lambda x: lightgrad.bernoulli(x / 2, generator=GENERATOR),
}


@pytest.mark.parametrize("name", DRAWS)
def test_randomness(name):
    x, distinct = lightgrad.ones(2, 3, 40), lambda y: len(y.flatten(0, 1).flatten(1).unique(dim=0))
    for outer, inner, count in (("same", "same", 1), ("different", "same", 2), ("same", "different", 3)):
        assert distinct(vmap(vmap(DRAWS[name], randomness=inner), randomness=outer)(x)) == count
    assert distinct(vmap(DRAWS[name], randomness="different")(x[0])[None]) == 3
    with pytest.raises(ArgumentError, match="randomness"):
        vmap(vmap(DRAWS[name], randomness="same"))(x)


def test_chunks():
    x = randn(3, 5)
    assert_close(vmap(lambda x: (x.exp(), x.sum()), 1, (1, 0), chunk_size=2)(x), (x.exp(), x.sum(0)))
    assert len(vmap(lambda x: lightgrad.rand(()), 1, 0, "same", chunk_size=2)(x).unique()) == 1


class Scaled(Function):
    """Its derivative is not that of its forward pass, so that a test can tell which was used."""

    @staticmethod
    def forward(x, w):
        return x * w.sum()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, grad):
        x, w = ctx.saved_tensors
        return 2 * grad * w, grad * x.flip(0)


class Generated(Scaled):
    generate_vmap_rule = True


class InNumPy(Function):
    @staticmethod
    def forward(ctx, x, w):
        ctx.x, ctx.w = x.detach().numpy(), w.detach().numpy()
        return lightgrad.tensor(ctx.x * ctx.w.sum())

    @staticmethod
    def backward(ctx, grad):
        return lightgrad.tensor(2 * grad.numpy() * ctx.w), lightgrad.tensor(grad.numpy() * ctx.x[::-1])


@pytest.mark.parametrize("function", [Scaled, Generated, InNumPy])
def test_functions(function):
    x, w = randn(2, 4, 3), randn(3)
    gradients = vmap(vmap(func.grad(lambda x, w: function.apply(x, w).sum(), (0, 1)), (0, None)), (0, None))
    assert_close(gradients(x, w), (2 * w.expand_as(x), x.flip(2)))
    shared = func.grad(lambda w: vmap(function.apply, (0, None))(x[0], w).sum())
    assert_close(shared(w), x[0].sum(0).flip(0))
    assert_close(func.jacrev(function.apply)(x[0, 0], w), 2 * w.diag())


def test_a_function_with_batched_tensors_in_a_list():
    class Shifted(Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(ctx, x, others):
            return x + others[0].sum()

    x = randn(3, 3)
    assert_close(vmap(lambda row: Shifted.apply(row, [row]))(x), x + x.sum(1, keepdim=True))


def test_a_function_with_its_own_rule():
    class Total(Function):
        @staticmethod
        def vmap(info, in_dims, x, scale):
            assert (info.batch_size, in_dims) == (4, (0, None))
            return x.T * scale, 1

    x = randn(4, 3)
    assert_close(vmap(lambda row: Total.apply(row, 2))(x), 2 * x)


def test_a_function_cannot_capture_a_batched_tensor():
    def f(row):
        class Captures(Function):
            @staticmethod
            def forward(ctx, x):
                return x * row

        return Captures.apply(lightgrad.ones(3, requires_grad=True))

    with pytest.raises(AutogradError, match="as arguments"):
        vmap(f)(randn(2, 3))


def test_nothing_is_kept_after_a_call():
    x = randn(4, 3)
    alive = weakref.ref(x)
    gc.disable()
    try:
        vmap(func.grad(lambda row: row.sin().max()))(x)
        del x
        assert alive() is None
    finally:
        gc.enable()


def test_anomaly_detection_sees_a_jacobian():
    with lightgrad.autograd.detect_anomaly(), pytest.raises(AutogradError, match="backward pass of Sqrt"):
        func.jacrev(lightgrad.sqrt)(lightgrad.zeros(2))


def test_per_sample_gradients_are_replayed_under_compile():
    plain = vmap(func.grad(lambda w, x: (x @ w).tanh().sum()), (None, 0))
    compiled = lightgrad.compile(plain, fullgraph=True)
    for _ in range(5):
        w, x = randn(3, 2), randn(4, 3)
        assert_close(compiled(w, x), x[:, :, None] * (1 - (x @ w).tanh() ** 2)[:, None])
    assert_close(vmap(lightgrad.compile(lambda row: (row @ w).sin()))(x), (x @ w).sin())
