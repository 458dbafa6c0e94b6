"""For mypy, which reports an `ignore` that is not needed: names that lightgrad lacks must be errors."""

import lightgrad

REAL = lightgrad.zeros, lightgrad.nn.Linear, lightgrad.save, lightgrad.utils.data


def never_called() -> object:
    return (
        lightgrad.zeroes,  # type: ignore[attr-defined]
        lightgrad.utils.datum,  # type: ignore[attr-defined]
    )


def declared_ops_are_typed(x: lightgrad.Tensor) -> lightgrad.Tensor:
    x.lgamma(2)  # type: ignore[call-arg]
    x.lgama()  # type: ignore[attr-defined]
    return lightgrad.log10(x).clamp_(min=0).lgamma()
