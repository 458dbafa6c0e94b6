"""The frequencies of rotary embeddings, and a bounded cache of their cosines and sines."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import device as Device
from lightgrad.errors import ArgumentError, UnsupportedError
from lightgrad.interop.data import tensor
from lightgrad.ops.creation import arange
from lightgrad.ops.host import host_call
from lightgrad.tensor import Array, Tensor

CACHE_BYTES = 64 << 20
CACHE_TABLES = 32

_REQUIRED = {
    "default": set(),
    "linear": {"factor"},
    "llama3": {"factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"},
    "yarn": {"factor", "original_max_position_embeddings"},
}
_OPTIONAL = {"yarn": {"attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate"}}


class Spectrum(NamedTuple):
    """All that decides the angle of each pair at each position."""

    rotary_dim: int
    base: float
    scaling: tuple[tuple[str, Any], ...]


def spectrum_of(rotary_dim: int, base: float, scaling: Mapping[str, Any] | None) -> Spectrum:
    """Checks the settings. `scaling` is a Hugging Face `rope_scaling` dictionary."""
    if scaling is None:
        return _checked_spectrum(rotary_dim, float(base), ())
    if not isinstance(scaling, Mapping):
        raise TypeError(f"rope: scaling must be a dictionary or None, got {type(scaling).__name__}")
    settings = tuple(sorted((key, value) for key, value in scaling.items() if value is not None))
    for key, value in settings:
        if not isinstance(value, str | int | float):
            raise UnsupportedError(f"rope: the scaling setting {key}={value!r} is not supported")
    return _checked_spectrum(rotary_dim, float(base), settings)


@lru_cache(maxsize=CACHE_TABLES)
def _checked_spectrum(rotary_dim: int, base: float, settings: tuple[tuple[str, Any], ...]) -> Spectrum:
    spectrum = Spectrum(rotary_dim, base, settings)
    frequencies(spectrum)
    return spectrum


def _checked_settings(spectrum: Spectrum) -> tuple[str, dict[str, Any]]:
    settings = dict(spectrum.scaling)
    old_spelling = settings.pop("type", None)
    kind = settings.pop("rope_type", old_spelling or ("default" if set(settings) <= {"rope_theta"} else None))
    if kind not in _REQUIRED:
        raise UnsupportedError(
            f"rope: the scaling's rope_type must be one of {list(_REQUIRED)}, got {kind!r}"
        )
    if settings.pop("rope_theta", spectrum.base) != spectrum.base:
        raise ArgumentError(f"rope: the scaling's rope_theta differs from base={spectrum.base}")
    if missing := _REQUIRED[kind] - set(settings):
        raise ArgumentError(f"rope: {kind} scaling needs {sorted(missing)}")
    known = _REQUIRED[kind] | _OPTIONAL.get(kind, set()) | {"original_max_position_embeddings"}
    if unknown := set(settings) - known:
        raise UnsupportedError(f"rope: {kind} scaling does not take {sorted(unknown)}")
    for key, value in {**settings, "base": spectrum.base}.items():
        may_be_zero = key in ("mscale", "mscale_all_dim", "truncate")
        if isinstance(value, str) or not (0 < value < math.inf or (may_be_zero and value == 0)):
            raise ArgumentError(f"rope: {key} must be a positive number, got {value!r}")
    return kind, settings


def _llama3_stretch(plain: Array, settings: dict[str, Any]) -> Array:
    """How far each pair is slowed, from 0 to 1: fully if it turns few times in the original context."""
    low, high = settings["low_freq_factor"], settings["high_freq_factor"]
    turns = settings["original_max_position_embeddings"] * plain / (2 * math.pi)
    if high < low:
        raise ArgumentError(f"rope: high_freq_factor {high} is less than low_freq_factor {low}")
    stretch: Array = (
        np.clip((high - turns) / (high - low), 0, 1) if high > low else (turns < low).astype(float)
    )
    return stretch


def _yarn_stretch(spectrum: Spectrum, settings: dict[str, Any]) -> Array:
    def pair_that_turns(times: float) -> float:
        wavelengths = settings["original_max_position_embeddings"] / (2 * math.pi * times)
        return spectrum.rotary_dim / 2 * math.log(wavelengths, spectrum.base)

    first, last = (
        pair_that_turns(settings.get("beta_fast", 32)),
        pair_that_turns(settings.get("beta_slow", 1)),
    )
    if settings.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, spectrum.rotary_dim - 1)
    return np.clip((np.arange(spectrum.rotary_dim // 2) - first) / (last - first or 0.001), 0, 1)


def _yarn_amplitude(settings: dict[str, Any]) -> float:
    def gain(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(settings["factor"], 1))

    if "attention_factor" in settings:
        return float(settings["attention_factor"])
    if settings.get("mscale") and settings.get("mscale_all_dim"):
        return gain(settings["mscale"]) / gain(settings["mscale_all_dim"])
    return gain(1)


@lru_cache(maxsize=CACHE_TABLES)
def frequencies(spectrum: Spectrum) -> tuple[Array, float]:
    """Each pair's angle per position in float64, and the factor on the cosines and sines."""
    kind, settings = _checked_settings(spectrum)
    plain = spectrum.base ** (-np.arange(0, spectrum.rotary_dim, 2) / max(spectrum.rotary_dim, 1))
    stretch: Array | float = 1.0
    if kind == "llama3":
        stretch = _llama3_stretch(plain, settings)
    elif kind == "yarn":
        stretch = _yarn_stretch(spectrum, settings)
    scaled = plain * (1 - stretch) + plain / settings.get("factor", 1) * stretch
    return scaled, _yarn_amplitude(settings) if kind == "yarn" else 1.0


def table_dtype(dtype: dtypes.dtype) -> dtypes.dtype:
    return dtypes.float64 if dtype is dtypes.float64 else dtypes.float32


@lru_cache(maxsize=CACHE_TABLES)
def _frequencies_on(spectrum: Spectrum, device: Device) -> Tensor:
    return tensor(frequencies(spectrum)[0], device=device)


def table_at(spectrum: Spectrum, positions: Tensor, dtype: dtypes.dtype) -> Tensor:
    """(positions, 2, pairs) on their device: cosines and sines, computed in float64 and rounded once."""
    amplitude = frequencies(spectrum)[1]

    def table(xp: Any, angles: Array) -> Any:
        return xp.stack([xp.cos(angles), xp.sin(angles)], axis=1) * amplitude

    angles = positions.double()[:, None] * _frequencies_on(spectrum, positions.device)
    return host_call(table, angles, dtype=table_dtype(dtype))


_tables: dict[tuple[Spectrum, dtypes.dtype, Device], Tensor] = {}


def shared_table(spectrum: Spectrum, length: int, dtype: dtypes.dtype, device: Device) -> Tensor | None:
    """The table of at least positions 0 to `length` - 1, or None if that is too large to keep."""
    key = spectrum, table_dtype(dtype), device
    # Taking the table out and putting it back marks it as recent, and needs no lock.
    table = _tables.pop(key, None)
    if table is not None:
        _tables[key] = table
        if len(table) >= length:
            return table
    rows = 1 << max(length - 1, 63).bit_length()  # doubling keeps decoding from rebuilding it at each step
    if rows * max(spectrum.rotary_dim, 1) * key[1].itemsize > CACHE_BYTES:
        return None
    table = _tables[key] = table_at(spectrum, arange(rows, device=device), dtype)
    kept_bytes = 0
    for age, (other_key, other) in enumerate(reversed(list(_tables.items()))):
        kept_bytes += other.nbytes
        if age >= CACHE_TABLES or kept_bytes > CACHE_BYTES:
            _tables.pop(other_key, None)
    return table
