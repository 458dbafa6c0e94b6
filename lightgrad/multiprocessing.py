"""Python's multiprocessing, and `spawn`. A tensor that is sent to another process arrives as a copy."""

import multiprocessing as _standard
from collections.abc import Callable
from multiprocessing import *  # noqa: F403
from multiprocessing.connection import wait as _wait
from typing import Any

from lightgrad.errors import UnsupportedError, WorkerError

__all__ = [*_standard.__all__, "get_sharing_strategy", "set_sharing_strategy", "spawn", "start_processes"]


def spawn(
    fn: Callable[..., Any],
    args: tuple[Any, ...] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> None:
    """Runs `fn(index, *args)` in `nprocs` processes. If one fails, ends the others and raises WorkerError."""
    if not join:
        raise UnsupportedError("spawn: join=False is not supported; start each Process yourself")
    context: Any = _standard.get_context(start_method)
    running = {}
    try:
        for index in range(nprocs):
            process = context.Process(target=fn, args=(index, *args), daemon=daemon)
            process.start()
            running[process.sentinel] = index, process
        while running:
            index, process = running.pop(_wait(running)[0])
            process.join()
            if process.exitcode:
                raise WorkerError(f"spawn: process {index} ended with exit code {process.exitcode}")
    finally:
        for _, process in running.values():
            process.kill()
            process.join()


start_processes = spawn


def get_sharing_strategy() -> str:
    return "file_system"


def set_sharing_strategy(new_strategy: str) -> None:
    """Has no effect: tensors are pickled, and hold no file descriptors."""
