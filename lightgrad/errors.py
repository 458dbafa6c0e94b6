"""The exceptions that lightgrad raises.

Each derives from the built-in exceptions that PyTorch raises in the same places, so that an `except`
clause written for PyTorch keeps working.
"""

import pickle

__all__ = [
    "ArgumentError",
    "AutogradError",
    "DTypeError",
    "DeviceError",
    "FileFormatError",
    "LightgradError",
    "OutOfRangeError",
    "ShapeError",
    "UnsafeFileError",
    "UnsupportedError",
    "WorkerError",
]


class LightgradError(Exception):
    """The base of all of lightgrad's own exceptions."""


class ArgumentError(LightgradError, RuntimeError, ValueError):
    """An argument has a value that the function cannot take."""


class ShapeError(ArgumentError):
    """Shapes do not fit the op or each other."""


class DTypeError(LightgradError, RuntimeError, TypeError):
    """A dtype does not fit the op or the other operands."""


class DeviceError(LightgradError, RuntimeError):
    """A device is unknown or unavailable, or operands are on different devices."""


class OutOfRangeError(LightgradError, IndexError, RuntimeError):
    """An axis or an index is out of range."""


class AutogradError(LightgradError, RuntimeError):
    """A gradient cannot be computed, or would be wrong."""


class UnsupportedError(LightgradError, NotImplementedError):
    """PyTorch accepts this argument, but lightgrad does not."""


class FileFormatError(LightgradError, RuntimeError, ValueError):
    """A file is damaged, or is not of the expected format."""


class UnsafeFileError(FileFormatError, pickle.UnpicklingError):
    """A file could be loaded only by running code that it names."""


class WorkerError(LightgradError, RuntimeError):
    """A DataLoader's worker has died, has timed out, or has raised an error that cannot be passed on."""
