"""For mypy, which reports an `ignore` that is not needed: names that lightgrad lacks must be errors."""

import lightgrad

REAL = lightgrad.zeros, lightgrad.nn.Linear, lightgrad.save, lightgrad.utils.data


def never_called() -> object:
    return (
        lightgrad.zeroes,  # type: ignore[attr-defined]
        lightgrad.utils.datum,  # type: ignore[attr-defined]
    )
