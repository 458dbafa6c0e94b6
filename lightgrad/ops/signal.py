"""The short-time Fourier transform, its inverse, and their windows."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from lightgrad._declaring import op
from lightgrad.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from lightgrad.fft import fft, ifft, irfft, rfft
from lightgrad.ops.basics import expect_tensor
from lightgrad.ops.complex import view_as_real
from lightgrad.ops.creation import arange, empty
from lightgrad.ops.host import host_call
from lightgrad.ops.shapes import cat
from lightgrad.tensor import Tensor

_LEAST_OVERLAP = 1e-11  # of the squared windows, at which istft still divides by it


def _window(
    op: str, length: int, periodic: bool, options: dict[str, Any], shape: Callable[..., Any]
) -> Tensor:
    """Samples `shape(xp, t)`, for t from -1 to 1. A periodic window stops a step short of 1."""
    if operator.index(length) < 0:
        raise ArgumentError(f"{op}: window_length must not be negative, got {length}")
    made = empty(length, **options)
    if not made.is_floating_point():
        raise DTypeError(f"{op}: needs a floating-point dtype, got {made.dtype}")
    values = host_call(
        lambda xp: shape(xp, xp.linspace(-1, 1, length, endpoint=not periodic)), device=made.device
    )
    made.detach().copy_(1 if length == 1 else values)
    return made


def _cosines(*weights: float) -> Callable[..., Any]:
    return lambda xp, t: sum(weight * xp.cos(k * math.pi * t) for k, weight in enumerate(weights))


@op(method=False)
def hann_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A raised cosine. Like the other windows, it takes the options of `empty`."""
    return _window("hann_window", window_length, periodic, options, _cosines(0.5, 0.5))


@op(method=False)
def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Any
) -> Tensor:
    """`alpha` plus `beta` times a cosine."""
    return _window("hamming_window", window_length, periodic, options, _cosines(alpha, beta))


@op(method=False)
def blackman_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A sum of three cosines, with lower side lobes than Hann's."""
    return _window("blackman_window", window_length, periodic, options, _cosines(0.42, 0.5, 0.08))


@op(method=False)
def bartlett_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A triangle."""
    return _window("bartlett_window", window_length, periodic, options, lambda xp, t: 1 - abs(t))


@op(method=False)
def kaiser_window(window_length: int, periodic: bool = True, beta: float = 12.0, **options: Any) -> Tensor:
    """A Bessel window, which a larger `beta` narrows."""

    def shape(xp: Any, t: Any) -> Any:
        return xp.i0(beta * xp.sqrt(1 - t * t)) / xp.i0(xp.full(1, float(beta)))

    return _window("kaiser_window", window_length, periodic, options, shape)


def _framing(
    op: str, x: Tensor, n_fft: int, hop: int | None, length: int | None, window: Tensor | None
) -> tuple[int, Tensor]:
    """The step between frames, and the window in the middle of a frame."""
    hop, length = n_fft // 4 if hop is None else hop, n_fft if length is None else length
    if not (hop > 0 and 0 < length <= n_fft):
        raise ArgumentError(f"{op}: frames of {n_fft} cannot have hop_length {hop} and win_length {length}")
    window = x.real.new_ones(length) if window is None else expect_tensor(op, window)
    if window.shape != (length,):
        raise ShapeError(f"{op}: the window must have shape ({length},), got {tuple(window.shape)}")
    before = (n_fft - length) // 2
    return hop, cat([window.new_zeros(before), window, window.new_zeros(n_fft - length - before)])


def _padded(x: Tensor, width: int, mode: str) -> Tensor:
    length = x.shape[-1]
    if mode not in ("constant", "reflect", "replicate", "circular"):
        raise ArgumentError(f"stft: unknown pad_mode {mode!r}")
    if length < {"constant": 0, "reflect": width + 1, "replicate": 1, "circular": width}[mode]:
        raise ShapeError(f"stft: {length} samples are too few to {mode}-pad by {width}")
    if mode == "reflect":
        ends = [x[..., 1 : width + 1].flip(-1), x[..., length - 1 - width : -1].flip(-1)]
    elif mode == "circular":
        ends = [x[..., length - width :], x[..., :width]]
    else:
        ends = [x.new_zeros(1)] * 2 if mode == "constant" else [x[..., :1], x[..., -1:]]
    return cat([ends[0].expand(*x.shape[:-1], width), x, ends[1].expand(*x.shape[:-1], width)], -1)


@op
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """The spectra of windowed frames: ([batch,] samples) -> ([batch,] frequencies, frames)."""
    if not expect_tensor("stft", input).real.is_floating_point():
        raise DTypeError(f"stft: needs a floating-point or complex tensor, got {input.dtype}")
    if align_to_window:
        raise UnsupportedError("stft: align_to_window is not supported")
    hop, window = _framing("stft", input, n_fft, hop_length, win_length, window)
    if input.ndim not in (1, 2) or input.shape[-1] + n_fft // 2 * 2 * bool(center) < n_fft:
        raise ShapeError(f"stft: shape {tuple(input.shape)} holds no signals with a frame of {n_fft}")
    frames = (_padded(input, n_fft // 2, pad_mode) if center else input).unfold(-1, n_fft, hop) * window
    if onesided if frames.is_complex() else return_complex is None:
        raise ArgumentError("stft: a real signal needs return_complex, and a complex one cannot be onesided")
    transform = fft if frames.is_complex() or onesided is False else rfft
    spectra: Tensor = transform(frames, norm="ortho" if normalized else None).mT
    return view_as_real(spectra) if return_complex is False else spectra


@op
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal whose `stft` is nearest to the input, cropped or zero-padded to `length`."""
    if not expect_tensor("istft", input).is_complex():
        raise DTypeError(f"istft: needs a complex tensor, got {input.dtype}")
    hop, window = _framing("istft", input, n_fft, hop_length, win_length, window)
    onesided = input.shape[-2:-1] != (n_fft,) if onesided is None else onesided
    bins = n_fft // 2 + 1 if onesided else n_fft
    if input.ndim not in (2, 3) or input.shape[-2] != bins or not input.numel():
        raise ShapeError(f"istft: needs shape ([batch,] {bins}, frames), got {tuple(input.shape)}")
    if onesided if return_complex else window.is_complex():
        raise ArgumentError("istft: a complex window needs return_complex, which cannot be onesided")
    if length is not None and length < 0:
        raise ArgumentError(f"istft: length must not be negative, got {length}")
    frames = (ifft if return_complex else irfft)(input.mT, n_fft, norm="ortho" if normalized else None)
    count, start = input.shape[-1], n_fft // 2 * bool(center)
    total = n_fft + hop * (count - 1)
    places = arange(total, device=input.device).unfold(0, n_fft, hop).flatten()

    def overlapped(x: Tensor) -> Tensor:
        sums = x.new_zeros(*x.shape[:-2], total).index_add_(-1, places, x.flatten(-2))
        return sums[..., start : total - start if length is None else start + length]

    overlap = overlapped((window * window).expand(count, n_fft))
    if (overlap.abs() < _LEAST_OVERLAP).any():
        raise ArgumentError("istft: the windows leave samples out, which cannot be recovered")
    signal = overlapped(frames * window) / overlap
    missing = (length or 0) - signal.shape[-1]
    return cat([signal, signal.new_zeros(*signal.shape[:-1], missing)], -1) if missing > 0 else signal
