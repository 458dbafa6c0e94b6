"""Ways to place the same values in memory. Each takes an ndarray and a device, and gives a tensor."""

import numpy as np

import lightgrad


def contiguous(values, device):
    return lightgrad.tensor(values, device=device)


def transposed(values, device):
    return contiguous(values.T, device).T


def _inside(values, device, shape, index):
    # The gaps hold values that spoil the result if a kernel reads them.
    whole = np.full(shape, 77 if values.dtype.kind in "biu" else np.nan).astype(values.dtype)
    whole[index] = values
    return contiguous(whole, device)[index]


def sliced(values, device):
    return _inside(values, device, [2 * n + 1 for n in values.shape], (slice(1, None, 2),) * values.ndim)


def padded(values, device):
    """Rows are dense, but apart and off the vector alignment."""
    return _inside(values, device, [n + 2 for n in values.shape], (slice(1, -1),) * values.ndim)


def negative_step(values, device):
    backwards = (slice(None, None, -1),) * values.ndim
    return contiguous(np.array(values[backwards]), device)[backwards]


def broadcast(values, device):
    """For values that are the same all along the first axis."""
    return contiguous(values[:1] if values.ndim else values, device).expand(values.shape)


def read_only(values, device):
    frozen = values.copy()
    frozen.flags.writeable = False
    return lightgrad.from_numpy(frozen).to(device)


WRITABLE = (transposed, sliced, padded, negative_step)
