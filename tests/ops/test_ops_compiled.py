"""Every row of tests/op_table under `compile`."""

from tests.op_table import Op, checks, rows_by_name
from tests.op_table.compiled import check_compiled
from tests.replay.twins import replays

ROWS = [op for rows in rows_by_name(Op).values() for op in rows]


def test_every_op_gives_the_same_when_compiled_and_most_are_replayed():
    replayed = []
    checks.run_checks(ROWS, [lambda op: replayed.append(replays(check_compiled(op)))])
    # The others have results whose shapes depend on values, or rows that look their functions up by name.
    assert sum(map(bool, replayed)) > 0.9 * len(ROWS)
