"""The three convolution kernels against NumPy in float64, one tap at a time."""

from typing import NamedTuple

import numpy as np
import pytest

import lightgrad
from lightgrad._core.ops.conv import convolve
from lightgrad.errors import LightgradError
from lightgrad.nn import functional as F
from tests.core.harness import FLOATS, INTEGERS, as_array, fenced, tensor, threads, wide


class Case(NamedTuple):
    x: tuple[int, ...]
    weight: tuple[int, ...]
    stride: int = 1
    padding: int = 0
    dilation: int = 1

    @property
    def groups(self):
        return self.x[1] // self.weight[1]

    @property
    def positions(self):
        spans = (self.dilation * (taps - 1) + 1 for taps in self.weight[2:])
        sizes = zip(self.x[2:], spans, strict=True)
        return tuple((size + 2 * self.padding - span) // self.stride + 1 for size, span in sizes)

    def operands(self, draw):
        """The input, the weight, the bias and the output's gradient."""
        out = (self.x[0], self.weight[0], *self.positions)
        return [draw(shape) for shape in (self.x, self.weight, self.weight[:1], out)]


DIRECT = {
    "one channel": Case((1, 1, 37, 70), (1, 1, 5, 3), padding=2),
    "one long line": Case((1, 1, 2500), (1, 1, 40)),
    "few channels": Case((5, 3, 9, 11), (7, 3, 3, 3), padding=1),
    "every width of panel": Case((2, 18, 5, 4), (101, 18, 2, 2)),
    "one vector of channels": Case((2, 16, 6, 7), (9, 16, 3, 2), padding=2),
    "slices of the weight": Case((1, 260, 7), (270, 260, 1)),
    "slices of the input": Case((1, 150, 25), (65, 150, 20)),
    "parts of the weight's gradient": Case((9, 2, 300), (17, 2, 3), padding=1),
    "stride": Case((3, 17, 12, 19), (20, 17, 3, 3), stride=2, padding=1),
    "pixels that no tap meets": Case((2, 5, 11, 50), (4, 5, 2, 1), stride=3),
    "stride and dilation with a common factor": Case((1, 3, 23, 30), (2, 3, 3, 4), 4, 3, 2),
    "taps far apart": Case((2, 3, 900), (5, 3, 3), padding=300, dilation=400),
    "windows in the padding": Case((1, 2, 3, 2), (3, 2, 2, 2), padding=20),
    "three axes": Case((2, 3, 6, 7, 8), (4, 3, 2, 3, 2), stride=2, padding=1),
    "a window as wide as the image": Case((3, 1, 9, 40), (5, 1, 3, 40)),
    "a window as high as the image": Case((2, 6, 5, 7), (4, 3, 5, 2)),
    "a window as large as the image": Case((3, 5, 2, 3, 4), (7, 5, 2, 3, 4), stride=2),
    "phases as channels": Case((2, 2, 9, 12), (6, 1, 6, 3), stride=3, padding=3),
    "pixels left over after the phases": Case((2, 2, 23, 31), (3, 2, 10, 15), stride=10, padding=5),
    "groups of the input, added up": Case((3, 48, 7, 9), (4, 48, 3, 4), stride=2, padding=1),
    "groups of the gradient, added up": Case((2, 1, 50), (28, 1, 9), padding=2),
    "groups": Case((2, 6, 6, 7), (34, 3, 3, 2)),
    "depthwise": Case((3, 35, 9, 20), (35, 1, 3, 3), padding=1),
    "depthwise with a multiplier": Case((2, 18, 11, 9), (36, 1, 5, 5), stride=2, padding=2),
    "many small groups": Case((2, 57, 40), (38, 3, 4), dilation=2),
}
WINOGRAD = {
    "several images in a block": Case((9, 16, 8, 8), (33, 16, 3, 3), padding=1),
    "several blocks in an image": Case((1, 17, 31, 70), (16, 17, 3, 3)),
    "slices of the weight": Case((1, 70, 13, 14), (66, 70, 3, 3), padding=2),
    "groups and depth": Case((2, 32, 2, 7, 8), (32, 16, 1, 3, 3), padding=1),
}


def expected(case, x, weight, bias, grad):
    """The output and the three gradients."""
    x, weight, bias, grad = map(wide, (x, weight, bias, grad))
    batch, groups, axes = len(x), case.groups, x.ndim - 2
    padded = np.pad(x, [(0, 0)] * 2 + [(case.padding,) * 2] * axes)
    grads = grad.reshape(batch, groups, len(weight) // groups, -1)
    out, grad_x, grad_weight = np.zeros_like(grads), np.zeros_like(padded), np.zeros_like(weight)
    for tap in np.ndindex(weight.shape[2:]):
        starts = zip(np.multiply(tap, case.dilation), case.positions, strict=True)
        met = (..., *(slice(start, start + count * case.stride, case.stride) for start, count in starts))
        pixels = padded[met].reshape(batch, groups, weight.shape[1], -1)
        filters = weight[(..., *tap)].reshape(groups, -1, weight.shape[1])
        out += filters @ pixels
        grad_x[met] += (filters.mT @ grads).reshape(batch, -1, *case.positions)
        grad_weight[(..., *tap)] = (grads @ pixels.mT).sum(0).reshape(weight.shape[:2])
    inside = (..., *(slice(case.padding, case.padding + size) for size in x.shape[2:]))
    out = out.reshape(grad.shape) + bias.reshape(-1, *[1] * axes)
    return out, grad_x[inside], grad_weight, grads.sum((0, 3)).ravel()


def computed(case, *arrays):
    *operands, grad = (lightgrad.from_numpy(fenced(array)) for array in arrays)
    function = getattr(F, f"conv{grad.ndim - 2}d")
    out = function(*(x.requires_grad_() for x in operands), *case[2:], case.groups)
    return [as_array(x) for x in (out, *lightgrad.autograd.grad(out, operands, grad))]


@pytest.mark.parametrize("name", DIRECT)
def test_sums_of_integers_are_exact_and_rounded_once(name, isa, rng):
    case = DIRECT[name]
    operands = case.operands(lambda shape: rng.integers(-3, 4, shape))
    wanted = expected(case, *operands)
    for dtype in FLOATS:
        for actual, exact in zip(computed(case, *(x.astype(dtype) for x in operands)), wanted, strict=True):
            assert np.array_equal(actual, exact.astype(dtype))


@pytest.mark.parametrize("name", [name for name in DIRECT if name.startswith(("a window as", "phases"))])
def test_phases_that_become_channels_keep_their_bias(name, rng):
    case = DIRECT[name]
    x, weight, bias, grad = case.operands(lambda shape: rng.integers(-3, 4, shape).astype(np.float32))
    offsets = np.arange(x.shape[1], dtype=np.float32)
    function = getattr(F, f"conv_transpose{x.ndim - 2}d")
    out = function(*map(tensor, (grad, weight, offsets)), case.stride, case.padding, groups=case.groups)
    wanted = expected(case, x, weight, bias, grad)[1] + offsets.reshape(-1, *[1] * (x.ndim - 2))
    assert np.array_equal(as_array(out), wanted)


@pytest.mark.parametrize("name", WINOGRAD)
def test_winograds_method_is_accurate(name, isa, rng):
    case = WINOGRAD[name]
    operands = case.operands(lambda shape: rng.standard_normal(shape, np.float32))
    for actual, exact in zip(computed(case, *operands), expected(case, *operands), strict=True):
        assert abs(actual - exact).max() < 5e-6 * abs(exact).max()


@pytest.mark.parametrize("name", WINOGRAD)
def test_filters_of_small_integers_count_exactly(name, rng):
    case = WINOGRAD[name]
    operands = case.operands(lambda shape: rng.integers(-2, 3, shape).astype(np.float32))
    for actual, exact in zip(computed(case, *operands)[:2], expected(case, *operands), strict=False):
        np.testing.assert_array_equal(actual, exact)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("spoilt", [0, 3], ids=["input", "gradient"])
def test_what_is_not_finite_reaches_only_its_windows(spoilt, value, rng):
    case = WINOGRAD["several images in a block"]
    operands = case.operands(lambda shape: rng.standard_normal(shape, np.float32))
    operands[spoilt][4, 2, 0, 5] = value
    with np.errstate(invalid="ignore"):
        wanted = expected(case, *operands)
    for actual, exact in zip(computed(case, *operands), wanted, strict=True):
        np.testing.assert_allclose(actual, exact, atol=1e-3)


@pytest.mark.parametrize("case", [*DIRECT.values(), *WINOGRAD.values()], ids=[*DIRECT, *WINOGRAD])
def test_the_bits_do_not_depend_on_the_threads(case, rng):
    operands = case.operands(lambda shape: rng.standard_normal(shape, np.float32))
    results = []
    for count in (1, 3):
        with threads(count):
            results.append([x.tobytes() for x in computed(case, *operands)])
    assert results[0] == results[1]


def test_a_window_too_large_for_a_threads_own_memory():
    taps = 300_000
    x, weight = (lightgrad.ones(1, 1, size, requires_grad=True) for size in (taps + 2, taps))
    out = F.conv1d(x, weight)
    assert (out == taps).all() and (lightgrad.autograd.grad(out.sum(), weight)[0] == 3).all()


def test_strides_and_paddings_may_be_vast():
    x, weight = (lightgrad.ones(1, 1, size, requires_grad=True) for size in (3, 2))
    out = F.conv1d(x, weight, stride=2**50, padding=2**50)
    out.sum().backward()
    assert [y.flatten().tolist() for y in (out, x.grad, weight.grad)] == [[0, 2, 0], [1, 1, 0], [1, 1]]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        ((0,), ((0, 0),), (1,), 1),
        ((1,), ((-1, 0),), (1,), 1),
        ((1,), ((0, 0),), (2**57,), 1),
        ((1, 1), ((0, 0),), (1,), 1),
        ((1,), ((0, 0),), (1,), 0),
    ],
)
def test_the_compiled_function_checks_its_settings(settings, transposed):
    with pytest.raises(LightgradError):
        convolve("conv", lightgrad.ones(1, 1, 5), lightgrad.ones(1, 1, 4), None, *settings, transposed)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_are_exact_and_wrap(dtype, rng):
    limits = np.iinfo(dtype)
    x, weight, bias = (rng.integers(limits.min, limits.max, size, dtype) for size in (20, 5, 1))
    out = F.conv1d(tensor(x[None]), tensor(weight[None, None]), tensor(bias))
    assert np.array_equal(as_array(out)[0], np.correlate(x, weight) + bias) and as_array(out).dtype == dtype
