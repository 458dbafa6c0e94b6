import pytest

import lightgrad


@pytest.mark.parametrize(
    "options",
    [
        {"precision": 2},
        {"threshold": 5, "edgeitems": 1},
        {"linewidth": 30},
        {"profile": "short", "threshold": 3},
        {"profile": "long", "precision": 5},
        {"sci_mode": True, "precision": 1},
    ],
    ids=str,
)
def test_options_show_what_pytorch_shows(torch, options):
    shown = []
    for library in (lightgrad, torch):
        library.set_printoptions(**options)
        shown.append(repr(library.arange(1, 9) / 7))
        library.set_printoptions(profile="default")
    assert shown[0].split() == shown[1].split()
    assert shown[0].count("\n") == shown[1].count("\n")
