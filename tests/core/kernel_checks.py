"""What the tests of the elementwise, reduction and row-wise kernels share."""

import ml_dtypes
import numpy as np

import lightgrad

bfloat16 = ml_dtypes.bfloat16
FLOATS = [np.float32, np.float64, bfloat16]
INTEGERS = [np.uint8, np.int32, np.int64]
DTYPES = [np.bool_, *INTEGERS, *FLOATS]

# Each gives the same values in other memory. They need at least two axes.
LAYOUTS = {
    "contiguous": lambda x: x.copy(),
    "transposed": lambda x: x.T.copy().T,
    "padded rows": lambda x: np.concatenate([x[..., :1], x], axis=-1)[..., 1:],
    "every other": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "reversed": lambda x: np.flip(np.flip(x).copy()),
}


def tensor(array, requires_grad=False):
    """Shares the array's memory and strides."""
    return lightgrad.from_numpy(np.asarray(array)).requires_grad_(requires_grad)


def wide(x):
    """A tensor's or an array's values in float64."""
    return (x.detach().numpy() if isinstance(x, lightgrad.Tensor) else np.asarray(x)).astype(np.float64)


def small_integers(rng, shape, dtype):
    """Values that every type holds, and whose sums and products are exact."""
    return np.asarray(rng.integers(0, 2 if dtype is np.bool_ else 12, shape)).astype(dtype)


def assert_rounded_once(actual, expected):
    """Allows a few roundings in the type of the arithmetic, and for bfloat16 one more at the end."""
    dtype = actual.detach().numpy().dtype
    arithmetic = 16 * np.finfo(np.float64 if dtype == np.float64 else np.float32).eps
    scale = np.abs(expected).max(initial=0, where=np.isfinite(expected))
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(
        wide(actual), expected, rtol=2.0**-8 if dtype == bfloat16 else 0, atol=arithmetic * scale
    )


def assert_same_bits_at_any_thread_count(compute):
    """`compute` returns a list of tensors."""
    before, results = lightgrad.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            lightgrad.set_num_threads(threads)
            results.append([x.detach().numpy().tobytes() for x in compute()])
    finally:
        lightgrad.set_num_threads(before)
    assert results[0] and results.count(results[0]) == len(results)
