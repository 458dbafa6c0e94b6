"""One process for each contender. It is stopped while another is timed, since idle thread pools spin."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import resource
import signal
import sys
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.records import Answer, Prepared, Row
from benchmarks.rows import ROWS

SAMPLE_SECONDS = 0.02
COMPARED_VALUES = 4096
EXIT_SECONDS = 10


class NotInstalled(Exception):
    pass


def _answer(result: Any) -> np.ndarray[Any, Any]:
    if isinstance(result, tuple | list):
        return np.concatenate([_answer(part) for part in result])
    values = np.asarray(result.detach() if hasattr(result, "detach") else result).ravel()
    return values[:: len(values) // COMPARED_VALUES + 1].astype(np.float64)


def _peak_bytes() -> int:
    if sys.platform == "linux":  # where getrusage starts from the parent's peak
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _prepared(row: Row, index: int, made: Callable[[], Any] | Prepared) -> Prepared:
    if isinstance(made, Prepared):
        return made
    results = np.concatenate([_answer(made()) for _ in range(row.checked_calls)])
    return Prepared(made, {"result": Answer(results, row.tolerance)}, row.cases[index].flops)


def _seconds_per_call(run: Any, calls: int) -> float:
    started = time.perf_counter()
    for _ in range(calls):
        run()
    return (time.perf_counter() - started) / calls


def _move_to_core(turn: int) -> None:
    """A round's contenders start on the same core, since those of a shared machine differ in speed."""
    if sys.platform == "linux":
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[turn % len(cores)]])
        os.sched_setaffinity(0, cores)


def _serve(pipe: Connection, row_name: str, contender: str) -> None:
    row = ROWS[row_name]
    run, calls, baseline = None, 1, 0
    for request, index in iter(pipe.recv, None):
        try:
            if request == "prepare":
                run = made = prepared = None
                made = row.contenders[contender](*row.cases[index].arguments)
                baseline = _peak_bytes() if row.memory == "growth" else 0
                prepared = _prepared(row, index, made)
                run = prepared.run
                reply: Any = prepared.answers, prepared.flops
                calls = 1
                while (seconds := _seconds_per_call(run, calls)) * calls < SAMPLE_SECONDS / 4:
                    calls *= 4
                calls = max(1, round(SAMPLE_SECONDS / seconds))
                warm_up = calls // 4 + (seconds < 0.5)
            elif request == "time":
                _move_to_core(index)
                if warm_up:  # wakes the threads and refills the caches
                    _seconds_per_call(run, warm_up)
                reply = _seconds_per_call(run, calls)
            else:
                reply = _peak_bytes() - baseline
        except ModuleNotFoundError as error:
            reply = NotInstalled(error.name)
        except Exception:
            reply = RuntimeError(f"{contender} failed:\n{traceback.format_exc()}")
        pipe.send(reply)


class Worker:
    def __init__(self, row_name: str, contender: str) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, other_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(other_end, row_name, contender))
        self._process.start()
        other_end.close()
        self.ask("memory")

    def ask(self, request: str, index: int = 0) -> Any:
        """To "prepare" a case gives answers and flops; "time" seconds per call; "memory" the row's bytes."""
        assert self._process.pid is not None
        os.kill(self._process.pid, signal.SIGCONT)
        self._pipe.send((request, index))
        reply = self._pipe.recv()
        os.kill(self._process.pid, signal.SIGSTOP)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self) -> None:
        """A worker that is killed outright leaves its libraries' semaphores behind."""
        assert self._process.pid is not None
        with contextlib.suppress(OSError):  # it may have died
            os.kill(self._process.pid, signal.SIGCONT)
            self._pipe.send(None)
        self._process.join(EXIT_SECONDS)
        self._process.kill()
        self._process.join()
