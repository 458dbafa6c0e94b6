import pytest

import lightgrad
from lightgrad.errors import ArgumentError
from lightgrad.quasirandom import SobolEngine

pytest.importorskip("scipy")


def test_unscrambled_points_are_pytorchs(torch):
    def draws(engine):
        parts = engine.draw(3), engine.fast_forward(2).draw(), engine.reset().draw_base2(3)
        return [part.tolist() for part in parts], engine.num_generated

    assert draws(SobolEngine(40)) == draws(torch.quasirandom.SobolEngine(40))


def test_scrambled_points_follow_the_seed_and_fill_every_stratum():
    def points(seed):
        lightgrad.manual_seed(seed)
        return SobolEngine(2, scramble=True).draw(8, dtype=lightgrad.float64)

    assert points(0).equal(points(0)) and not points(0).equal(points(1))
    assert (points(0) * 8).long().sort(0).values.T.tolist() == [list(range(8))] * 2


def test_counts_are_checked():
    assert SobolEngine(2).draw(0).shape == (0, 2)
    for call in (lambda: SobolEngine(0), lambda: SobolEngine(1).fast_forward(1).draw_base2(1)):
        with pytest.raises(ArgumentError, match="SobolEngine"):
            call()
