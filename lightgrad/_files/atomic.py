"""Replacing a file so that no failure leaves half of one."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightgrad._files import PathLike
from lightgrad.errors import ArgumentError

_SCRATCH = ".lightgrad-*.tmp"


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a temporary file to write, then flushes it and renames it to `path`.

    A link is replaced, and what it leads to stays: in the hub's cache, other snapshots share that file.
    """
    target = Path(path)
    if target.exists() and not target.is_file():
        raise ArgumentError(f"cannot save to {os.fspath(path)}: it exists and is not a regular file")
    # A folder, because safetensors makes a temporary file of its own beside the one that it writes.
    scratch = target.with_name(_SCRATCH.replace("*", os.urandom(8).hex()))
    try:
        scratch.mkdir()
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    temporary = scratch / "new"
    try:
        temporary.touch()
        # Noted now, because safetensors puts a file of mode 0600 in the temporary one's place.
        mode = stat.S_IMODE((target if target.exists() else temporary).stat().st_mode)
        yield temporary
        _flush(temporary)
        temporary.chmod(mode)
        temporary.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, os.fspath(temporary)):
            error.filename = os.fspath(path)
        raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    _flush(target.parent)


def remove_leftovers(folder: Path) -> None:
    """Removes what `replacing` left when its process was killed. Nobody may be writing in the folder."""
    for scratch in folder.glob(_SCRATCH):
        shutil.rmtree(scratch, ignore_errors=True)
