"""Which lines of Python a call runs, and which names those lines use."""

from __future__ import annotations

import dis
import gc
import re
import sys
import threading
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from importlib.util import resolve_name
from types import CodeType, FrameType
from typing import Any, NamedTuple


class Ran(NamedTuple):
    code: CodeType
    namespace: dict[str, Any]  # its globals
    lines: set[int | None]

    @property
    def module(self) -> str:
        return str(self.namespace.get("__name__"))

    def uses(self) -> Iterator[tuple[str, str, str]]:
        """(kind, name, "file:line") for each name on the lines that ran."""
        for line, kind, name in _uses(self.code):
            if line is None or line in self.lines:
                if kind == "import":
                    name = resolve_name(name, self.namespace.get("__package__"))
                yield kind, name, f"{self.code.co_filename}:{line or self.code.co_firstlineno}"


Lines = dict[tuple[int, int], Ran]  # by the ids of the code and its globals


@lru_cache(4096)
def _uses(code: CodeType) -> list[tuple[int | None, str, str]]:
    found: list[tuple[int | None, str, str]] = []
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for position, step in enumerate(steps):
        line, names = step.positions and step.positions.lineno, step.argval
        if step.opname == "IMPORT_NAME":
            kind, names = "import", "." * steps[position - 2].argval + names
        elif step.opcode in dis.hasname:
            kind = "global" if step.opname.endswith(("GLOBAL", "GLOBALS", "NAME")) else "attribute"
            if (
                names in ("getattr", "hasattr")
                and kind == "global"
                and _has_literal_name(steps[position + 1 :])
            ):
                kind = "plain global"
            after = steps[position + 1]
            if after.opname not in ("LOAD_ATTR", "LOAD_METHOD") or after.argval.startswith("__"):
                found.append((line, "whole", names))  # its value goes on to more than a dot
        elif step.opcode in dis.hasconst:
            kind = "text"
        elif step.opcode in dis.hasfree or step.opcode in dis.haslocal:
            kind = "variable"
        elif step.opname == "IS_OP" and steps[position - 1].opname != "LOAD_CONST":
            kind, names = "identity", "is"
        elif step.opname == "PUSH_EXC_INFO" and steps[position + 1].opname != "WITH_EXCEPT_START":
            line, kind, names = None, "handler", "try"
        else:
            continue
        parts = names if isinstance(names, tuple) else (names,)
        found += [(line, kind, name) for name in parts if isinstance(name, str)]
    return found


def _has_literal_name(steps: list[dis.Instruction]) -> bool:
    """Whether these go on from `getattr` as `(a.b.c, "name")` or `(a.b.c, "name", 0)` do."""
    kinds = " ".join(step.opname for step in steps[:12])
    return bool(re.match(r"LOAD_(FAST|DEREF|GLOBAL) (LOAD_ATTR )*(LOAD_CONST ){1,2}(PRE)?CALL\b", kinds))


@lru_cache(256)
def is_returning_item(code: CodeType, offset: int) -> bool:
    """Whether the instruction at that offset is in the call of `return x.item()`."""
    steps = [s for s in dis.get_instructions(code) if s.opname not in ("PRECALL", "EXTENDED_ARG")]
    return any(
        (load.argval, call.opname, call.arg, after.opname) == ("item", "CALL", 0, "RETURN_VALUE")
        and load.opname in ("LOAD_METHOD", "LOAD_ATTR")
        and load.offset < offset < after.offset
        for load, call, after in zip(steps, steps[1:], steps[2:], strict=False)
    )


def traced(lines: Lines, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls the function, and notes in `lines` what it runs, but for imports, the recorder and CUDA.

    What the garbage collector runs meanwhile, such as others' callbacks, is no part of the call either.
    """
    tracers: dict[tuple[int, int], Any] = {}
    muted, collecting, thread = False, False, threading.get_ident()

    def note_phase(only: str, phase: str, details: Any) -> None:
        nonlocal collecting
        if phase == only and threading.get_ident() == thread:
            collecting = phase == "start"

    def unmute(frame: FrameType, event: str, value: Any) -> Any:
        nonlocal muted
        muted = event != "return"
        return unmute

    def enter(frame: FrameType, event: str, value: Any) -> Any:
        nonlocal muted
        key = id(frame.f_code), id(frame.f_globals)
        if muted or collecting:
            return None
        if key in tracers:
            return tracers[key](frame, event, value)
        ran = Ran(frame.f_code, frame.f_globals, {frame.f_lineno})
        if ran.module.startswith(("importlib", "_frozen_importlib", "lightgrad.cuda._", __package__)):
            return unmute(frame, event, value)

        def note(frame: FrameType, event: str, value: Any, add: Any = ran.lines.add) -> Any:
            add(frame.f_lineno)
            return note

        lines[key], tracers[key] = ran, note
        return note

    first, last = partial(note_phase, "start"), partial(note_phase, "stop")
    gc.callbacks[:] = first, *gc.callbacks, last
    sys.settrace(enter)
    try:
        return function(*args, **kwargs)
    finally:
        if sys.gettrace() is enter:  # or the function has started a debugger
            sys.settrace(None)
        gc.callbacks[:] = [other for other in gc.callbacks if other is not first and other is not last]


def covers(known: Lines, lines: Lines) -> bool:
    return all(key in known and ran.lines <= known[key].lines for key, ran in lines.items())


def are_same(known: Lines | None, lines: Lines) -> bool:
    return known is not None and covers(known, lines) and covers(lines, known)


def joined(known: Lines, lines: Lines) -> Lines:
    both = {
        key: ran._replace(lines=ran.lines | known[key].lines) for key, ran in lines.items() if key in known
    }
    return known | lines | both
