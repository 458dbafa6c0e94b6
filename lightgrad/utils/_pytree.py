"""Values nested in containers, under the name by which PyTorch's libraries import this. None is a leaf."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lightgrad.errors import ArgumentError

PyTree = Any
Context = Any
IsLeaf = Callable[[Any], bool] | None


class NodeDef(NamedTuple):
    flatten_fn: Callable[[Any], tuple[Iterable[Any], Context]]
    unflatten_fn: Callable[[list[Any], Context], Any]


def _dict_flatten(tree: dict[Any, Any]) -> tuple[list[Any], Context]:
    return list(tree.values()), list(tree)


def _dict_unflatten(values: Iterable[Any], context: Context) -> dict[Any, Any]:
    return dict(zip(context, values, strict=True))


def _dict_flatten_with_keys(tree: dict[Any, Any]) -> tuple[list[Any], Context]:
    return list(tree.items()), list(tree)


SUPPORTED_NODES: dict[Any, NodeDef] = {
    tuple: NodeDef(lambda x: (x, None), lambda values, _: tuple(values)),
    list: NodeDef(lambda x: (x, None), lambda values, _: values),
    dict: NodeDef(_dict_flatten, _dict_unflatten),
    NamedTuple: NodeDef(lambda x: (x, type(x)), lambda values, kind: kind(*values)),
    deque: NodeDef(lambda x: (x, x.maxlen), deque),
    OrderedDict: NodeDef(_dict_flatten, lambda values, keys: OrderedDict(_dict_unflatten(values, keys))),
    defaultdict: NodeDef(
        lambda x: (x.values(), (x.default_factory, list(x))),
        lambda values, context: defaultdict(context[0], _dict_unflatten(values, context[1])),
    ),
}


def register_pytree_node(cls: type, flatten_fn: Any, unflatten_fn: Any, **for_export: Any) -> None:
    """Makes instances of exactly this class containers."""
    SUPPORTED_NODES[cls] = NodeDef(flatten_fn, unflatten_fn)


@dataclass(frozen=True)
class TreeSpec:
    """A tree without its leaves. A leaf's type is None."""

    type: Any = None
    context: Context = None
    children_specs: Sequence[TreeSpec] = ()

    @property
    def num_leaves(self) -> int:
        return 1 if self.type is None else sum(child.num_leaves for child in self.children_specs)

    def _filled(self, leaves: Iterator[Any]) -> PyTree:
        if self.type is None:
            return next(leaves)
        children = [child._filled(leaves) for child in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(children, self.context)

    def flatten_up_to(self, tree: PyTree) -> list[Any]:
        """What `tree` has in the places of this spec's leaves."""
        if self.type is None:
            return [tree]
        kind = _get_node_type(tree)
        if {kind, self.type} <= {dict, OrderedDict} and tree.keys() == set(self.context):
            kind, tree = self.type, {key: tree[key] for key in self.context}
        children, context = SUPPORTED_NODES[kind].flatten_fn(tree) if kind is self.type else ((), None)
        branches = list(children)
        if (kind, context, len(branches)) != (self.type, self.context, len(self.children_specs)):
            raise ArgumentError(f"tree_map: the trees are nested differently, at a {type(tree).__name__}")
        pairs = zip(self.children_specs, branches, strict=True)
        return [leaf for spec, branch in pairs for leaf in spec.flatten_up_to(branch)]


LeafSpec = TreeSpec


def _get_node_type(tree: PyTree) -> Any:
    if type(tree) in SUPPORTED_NODES:
        return type(tree)
    return NamedTuple if isinstance(tree, tuple) and hasattr(tree, "_fields") else None


def tree_flatten(tree: PyTree, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    if (kind := _get_node_type(tree)) is None or (is_leaf and is_leaf(tree)):
        return [tree], TreeSpec()
    children, context = SUPPORTED_NODES[kind].flatten_fn(tree)
    parts = [tree_flatten(child, is_leaf) for child in children]
    leaves = [leaf for found, _ in parts for leaf in found]
    return leaves, TreeSpec(kind, context, tuple(spec for _, spec in parts))


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> PyTree:
    if len(given := list(leaves)) != treespec.num_leaves:
        raise ArgumentError(f"tree_unflatten: expected {treespec.num_leaves} leaves, got {len(given)}")
    return treespec._filled(iter(given))


def tree_leaves(tree: PyTree, is_leaf: IsLeaf = None) -> list[Any]:
    return tree_flatten(tree, is_leaf)[0]


def tree_structure(tree: PyTree, is_leaf: IsLeaf = None) -> TreeSpec:
    return tree_flatten(tree, is_leaf)[1]


def tree_map(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    leaves, spec = tree_flatten(tree, is_leaf)
    return tree_unflatten(map(func, leaves, *map(spec.flatten_up_to, rests)), spec)


def tree_map_only(kind: Any, /, func: Callable[[Any], Any], tree: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """`kind` is a type, several, or a predicate. Other leaves stay as they are."""
    chosen = kind if callable(kind) and not isinstance(kind, type) else lambda x: isinstance(x, kind)
    return tree_map(lambda x: func(x) if chosen(x) else x, tree, is_leaf=is_leaf)
