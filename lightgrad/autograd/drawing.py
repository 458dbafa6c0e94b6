"""Graphs in Graphviz's DOT language."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lightgrad._core.scalar_graph import AutogradGraph, NodeId
from lightgrad._core.tape.actions import TapeAction, describe
from lightgrad._core.tape.graph import ComputationGraph
from lightgrad._core.tensor.ids import TensorId
from lightgrad.ops.basics import expect_tensor
from lightgrad.tensor import Tensor

_OP = 'fillcolor="#f2f2f2"'
_LEAF = 'fillcolor="#cfe5fa"'
_RESULT = 'fillcolor="#d3efd0"'
_OUTSIDE = 'style="rounded,dashed"'

# Graphviz reads backslash sequences and HTML entities even in a quoted label.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n"})


def to_dot(
    tensor_or_graph: Tensor | Sequence[Tensor] | ComputationGraph | AutogradGraph,
    names: Mapping[str, Any] | None = None,
) -> str:
    """DOT source for the ops that lead to some tensors, for a ComputationGraph, or for a scalar graph.

    An op shows its name, the shapes of its results and the bytes that it keeps for backward. `names` maps
    labels to tensors, as `dict(model.named_parameters())` does, or to a scalar graph's node ids.

        Path("graph.dot").write_text(to_dot(loss))  # then: dot -Tsvg graph.dot -o graph.svg
    """
    if not isinstance(names, Mapping | None):
        raise TypeError(f"to_dot: names must be a dictionary, got {type(names).__name__}")
    drawing, subject, names = _Drawing(), tensor_or_graph, names or {}
    if isinstance(subject, AutogradGraph):
        _draw_scalars(drawing, subject, {node_id: str(name) for name, node_id in names.items()})
        return drawing.source()
    labels = {expect_tensor("to_dot", x).id: str(name) for name, x in names.items()}
    if isinstance(subject, ComputationGraph):
        _draw_actions(drawing, subject, labels, follow=False)
    elif isinstance(subject, Tensor | list | tuple):
        tensors = [subject] if isinstance(subject, Tensor) else subject
        _draw_tensors(drawing, [expect_tensor("to_dot", x) for x in tensors], labels)
    else:
        raise TypeError(f"to_dot: expected tensors or a graph, got {type(subject).__name__}")
    return drawing.source()


def _quoted(text: str) -> str:
    visible = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    return f'"{visible.translate(_ESCAPES)}"'


class _Drawing:
    def __init__(self) -> None:
        self.statements = ['node [shape=box, style="rounded,filled", fontname="Helvetica", fontsize=11]']

    def node(self, key: str, lines: Iterable[str], style: str) -> None:
        label = _quoted("\n".join(line for line in lines if line))
        self.statements.append(f"{key} [label={label}, {style}]")

    def edge(self, source: str, target: str, label: str = "") -> None:
        self.statements.append(f"{source} -> {target}" + (f" [label={_quoted(label)}]" if label else ""))

    def source(self) -> str:
        return "digraph {\n" + "".join(f"  {statement};\n" for statement in self.statements) + "}\n"


def _bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} GiB"


def _output_ids(action: TapeAction) -> tuple[TensorId, ...]:
    """The recorded ids, whatever a subclass has stored under the same name."""
    return vars(TapeAction)["output_ids"].__get__(action)  # type: ignore[no-any-return]


def _output_label(action: TapeAction, index: int) -> str:
    return f"result {index}" if len(describe(action)[2]) > 1 else ""


def _draw_actions(
    drawing: _Drawing, first: Iterable[TapeAction], labels: dict[TensorId, str], follow: bool
) -> dict[int, str]:
    """Draws the actions and their producers; with `follow`, all behind them too. Returns their keys."""
    actions = list({id(action): action for action in first}.values())
    given = len(actions)
    keys = {id(action): f"op{number}" for number, action in enumerate(actions)}
    for number, action in enumerate(actions):  # the list grows as producers are found
        op, producers, shapes, saved_bytes = describe(action)
        output_ids = _output_ids(action)
        named = ", ".join(labels[output_id] for output_id in output_ids if output_id in labels)
        shown_shapes = ", ".join(map(str, shapes))
        if op == "Leaf" and not producers:
            drawing.node(f"op{number}", [named or repr(output_ids[0]), shown_shapes], _LEAF)
            continue
        inside = follow or number < given
        lines = [f"{named} = {op}" if named else op, shown_shapes]
        if saved_bytes:
            lines.append(f"saves {_bytes(saved_bytes)}")
        drawing.node(f"op{number}", lines, _OP if inside else _OUTSIDE)
        for producer, index in filter(None, producers if inside else ()):
            if id(producer) not in keys:
                keys[id(producer)] = f"op{len(actions)}"
                actions.append(producer)
            drawing.edge(keys[id(producer)], f"op{number}", _output_label(producer, index))
    return keys


def _draw_tensors(drawing: _Drawing, tensors: list[Tensor], labels: dict[TensorId, str]) -> None:
    result_ids = {x.id for x in tensors if not x.is_leaf}
    inner_labels = {tensor_id: name for tensor_id, name in labels.items() if tensor_id not in result_ids}
    producers = [x.grad_fn for x in tensors if x.grad_fn is not None]
    keys = _draw_actions(drawing, producers, inner_labels, follow=True)
    for number, x in enumerate(tensors):
        drawing.node(f"result{number}", [labels.get(x.id, repr(x.id)), str(tuple(x.shape))], _RESULT)
        if (action := x.grad_fn) is not None:
            index = _output_ids(action).index(x.id)
            drawing.edge(keys[id(action)], f"result{number}", _output_label(action, index))


def _draw_scalars(drawing: _Drawing, graph: AutogradGraph, labels: dict[NodeId, str]) -> None:
    for node_id, node in graph.nodes.items():
        op = node.op if node.exponent is None else f"{node.op} {node.exponent:g}"
        lines = [f"{labels.get(node_id, int(node_id))}: {op}", f"value {node.value:.6g}"]
        if node.grad is not None:
            lines.append(f"grad {node.grad:.6g}")
        style = _OP if node.inputs else _LEAF if node.requires_grad else _OUTSIDE
        drawing.node(f"node{int(node_id)}", lines, style)
        for source in node.inputs:
            drawing.edge(f"node{int(source)}", f"node{int(node_id)}")
