from collections import OrderedDict, defaultdict, deque, namedtuple

import pytest

from lightgrad.utils import _pytree

Pair = namedtuple("Pair", "a b")
TREE = {
    "z": [1, (None,)],
    "a": Pair(3, deque([4], 2)),
    "o": OrderedDict(k=5),
    "d": defaultdict(list, k="s"),
}


def test_trees_are_taken_apart_and_rebuilt_as_in_pytorch(torch):
    def results(pytree):
        leaves, spec = pytree.tree_flatten(TREE)
        return repr(
            [
                leaves,
                pytree.tree_unflatten(leaves, spec),
                pytree.tree_leaves(TREE, is_leaf=lambda x: isinstance(x, tuple)),
                pytree.tree_map_only(int, lambda x: -x, TREE),
                pytree.tree_map(lambda x, y: (x, y), {"a": 1, "b": 2}, {"b": [3], "a": 4}),
            ]
        )

    assert results(_pytree) == results(torch.utils._pytree)


def test_trees_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="nested differently"):
        _pytree.tree_map(max, [1, 2], (1, 2))
    with pytest.raises(ValueError, match="expected 2 leaves"):
        _pytree.tree_unflatten([1], _pytree.tree_structure([1, 2]))
