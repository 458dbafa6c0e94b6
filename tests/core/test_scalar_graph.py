import cmath
import math
import random
import runpy
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest

from lightgrad.errors import ArgumentError, OutOfRangeError
from lightgrad.scalar import AutogradGraph, AutogradNode

# The oracle is complex-step differentiation: Im f(x + ih) / h is f'(x) to rounding, with no derivative rule.
STEP = 1e-30
UNARY = {
    "neg": lambda a: -a,
    "exp": cmath.exp,
    "ln": cmath.log,
    "sqrt": cmath.sqrt,
    "tanh": cmath.tanh,
    "relu": lambda a: a if a.real > 0 else 0j,
    "sin": cmath.sin,
    "cos": cmath.cos,
}
BINARY = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
}
REFERENCE = UNARY | BINARY


def complex_step(function, point):
    nudged = [[x + (STEP * 1j if i == j else 0j) for j, x in enumerate(point)] for i in range(len(point))]
    return function(*map(complex, point)).real, [function(*args).imag / STEP for args in nudged]


def differentiate(op, point, *extra):
    graph = AutogradGraph()
    inputs = [graph.input(x) for x in point]
    output = getattr(graph, op)(*inputs, *extra)
    graph.backward(output)
    return graph.value(output), [graph.grad(node) for node in inputs]


@pytest.mark.parametrize("op", REFERENCE)
def test_each_op(op):
    point = [0.7] if op in UNARY else [0.7, -1.9]
    value, grads = differentiate(op, point)
    expected_value, expected_grads = complex_step(REFERENCE[op], point)
    assert [value, *grads] == pytest.approx([expected_value, *expected_grads], rel=1e-14)


@pytest.mark.parametrize(
    ("op", "point", "extra", "value", "grads"),
    [
        ("pow", [2.0], [3.0], 8.0, [12.0]),
        ("pow", [-2.0], [3], -8.0, [12.0]),
        ("pow", [4.0], [-0.5], 0.5, [-0.0625]),
        ("pow", [0.0], [0.0], 1.0, [0.0]),
        ("pow", [0.0], [1.0], 0.0, [1.0]),
        ("pow", [-1.0], [0.5], math.nan, [math.nan]),
        ("ln", [0.0], [], -math.inf, [math.inf]),
        ("ln", [-1.0], [], math.nan, [-1.0]),
        ("sqrt", [0.0], [], 0.0, [math.inf]),
        ("exp", [1000.0], [], math.inf, [math.inf]),
        ("div", [1.0, 0.0], [], math.inf, [math.inf, -math.inf]),
        ("div", [2.0**600, 2.0**600], [], 1.0, [2.0**-600, -(2.0**-600)]),
        ("relu", [0.0], [], 0.0, [0.0]),
        ("relu", [-1.0], [], 0.0, [0.0]),
        ("relu", [math.nan], [], math.nan, [1.0]),
    ],
)
def test_special_points(op, point, extra, value, grads):
    np.testing.assert_equal(differentiate(op, point, *extra), (value, grads))


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs_with_shared_nodes_are_right_after_re_evaluation(seed):
    rng = random.Random(seed)
    program = []
    for size in range(3, 40):
        op = rng.choice(["add", "sub", "mul", "neg", "tanh", "sin", "cos"])
        program.append((op, [rng.randrange(max(0, size - 5), size) for _ in range(1 + (op in BINARY))]))

    def run(functions, values):
        for op, operands in program:
            values.append(functions(op)(*(values[i] for i in operands)))
        return values[-1]

    graph = AutogradGraph()
    inputs = [graph.input(0.0) for _ in range(3)]
    output = run(lambda op: getattr(graph, op), list(inputs))
    for _ in range(2):
        point = [rng.uniform(-1, 1) for _ in inputs]
        for node, value in zip(inputs, point, strict=True):
            graph.set_value(node, value)
        graph.forward()
        value, grads = complex_step(lambda *args: run(REFERENCE.get, list(args)), point)
        assert graph.value(output) == pytest.approx(value, rel=1e-10)
        graph.zero_grad()
        graph.backward(output)
        assert [graph.grad(node) for node in inputs] == pytest.approx(grads, rel=1e-9)


def test_inputs_accumulate_and_interior_nodes_start_afresh():
    graph = AutogradGraph()
    x = graph.input(2.0)
    inner = graph.mul(x, graph.constant(3.0))
    y = graph.mul(inner, graph.constant(5.0))
    graph.backward(y)
    graph.backward(y)
    assert [graph.grad(node) for node in (x, inner, y)] == [30.0, 5.0, 1.0]
    graph.backward(inner)
    assert [graph.grad(node) for node in (x, inner, y)] == [33.0, 1.0, 0.0]
    graph.backward(x)
    assert graph.grad(x) == 34.0
    graph.backward(y)
    graph.zero_grad()
    assert [graph.grad(node) for node in (x, inner, y)] == [0.0, 0.0, 0.0]


def test_constants_take_no_gradient():
    graph = AutogradGraph()
    x, two = graph.input(3.0), graph.constant(2.0)
    four = graph.mul(two, two)
    graph.backward(graph.mul(four, x))
    graph.backward(four)
    assert [graph.grad(node) for node in (x, two, four)] == [4.0, None, None]


def test_a_nan_outside_the_ancestors_does_not_leak():
    graph = AutogradGraph()
    x = graph.input(0.0)
    graph.mul(graph.ln(x), graph.input(math.nan))
    graph.backward(graph.sin(x))
    assert graph.grad(x) == 1.0


def test_backward_after_set_value_uses_the_new_values():
    graph = AutogradGraph()
    x, scale = graph.input(1.0), graph.constant(1.0)
    y = graph.exp(graph.mul(x, scale))
    graph.set_value(scale, 2.0)
    graph.backward(y)
    assert graph.grad(x) == 2 * math.exp(2.0)
    with pytest.raises(ArgumentError, match="set_value: node 3 is the result of exp"):
        graph.set_value(y, 0.0)


def calls_with(wrong, x):
    calls = [(op, [wrong]) for op in (*UNARY, "backward")]
    calls += [(op, args) for op in BINARY for args in ([x, wrong], [wrong, x])]
    return [*calls, ("pow", [wrong, 2.0]), ("set_value", [wrong, 2.0])]


def test_another_graphs_id_is_unknown():
    graph = AutogradGraph()
    x, foreign = graph.input(1.0), AutogradGraph().input(1.0)
    assert int(x) == int(foreign) == 0 and x != foreign
    assert graph.value(foreign) is None
    assert graph.grad(foreign) is None
    assert foreign not in graph.nodes
    for op, args in calls_with(foreign, x):
        with pytest.raises(OutOfRangeError, match=f"{op}: .* belongs to another graph"):
            getattr(graph, op)(*args)
    assert len(graph) == 1


@pytest.mark.parametrize("number", [0, 1, -1, True, 0.0, np.int64(0), 10**30])
def test_a_number_is_never_taken_for_a_node(number):
    graph = AutogradGraph()
    x, _ = graph.input(1.0), graph.input(2.0)
    assert number not in graph.nodes
    for op, args in [*calls_with(number, x), ("value", [number]), ("grad", [number])]:
        with pytest.raises(TypeError, match=f"{op}: expected a NodeId"):
            getattr(graph, op)(*args)
    assert len(graph) == 2


def test_a_node_is_never_taken_for_a_number():
    graph = AutogradGraph()
    x = graph.input(1.0)
    for op, args in [("pow", [x, x]), ("constant", [x]), ("input", [x]), ("set_value", [x, x])]:
        with pytest.raises(TypeError, match=r"expected a number, got NodeId\(0\)"):
            getattr(graph, op)(*args)


def test_argument_forms():
    graph = AutogradGraph()
    x = graph.input(value=3)
    square = graph.pow(base=x, exponent=np.float32(2))
    assert graph.value(square) == 9.0
    assert sorted([square, x]) == list(graph.nodes) and ["first", "second"][square] == "second"
    with pytest.raises(TypeError):
        graph.input("3")
    with pytest.raises(TypeError):
        AutogradGraph(10)


def test_nodes_is_a_live_read_only_mapping():
    graph = AutogradGraph()
    nodes = graph.nodes
    x, c = graph.input(3.0), graph.constant(2.0)
    square = graph.pow(x, 2.0)
    y = graph.sub(c, square)
    graph.backward(y)
    assert isinstance(nodes, Mapping)
    assert dict(nodes) == {
        x: AutogradNode("input", (), 3.0, -6.0, True, None),
        c: AutogradNode("constant", (), 2.0, None, False, None),
        square: AutogradNode("pow", (x,), 9.0, -1.0, True, 2.0),
        y: AutogradNode("sub", (c, square), -7.0, 1.0, True, None),
    }
    assert nodes.get("x") is None
    with pytest.raises(TypeError):
        nodes[x] = nodes[c]


def test_ten_million_nodes_then_many_small_backward_passes():
    graph = AutogradGraph()
    x = y = graph.input(0.5)
    for _ in range(10_000_000):
        y = graph.add(y, x)
    graph.backward(y)
    assert (graph.value(y), graph.grad(x)) == (5_000_000.5, 10_000_001.0)

    # Each output is ten million ids from its input: a pass that scanned them would take hours here.
    graph.zero_grad()
    for _ in range(200_000):
        graph.backward(graph.neg(x))
    assert graph.grad(x) == -200_000.0


def test_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "scalar_graph.py"))
    assert capsys.readouterr().out == "minimum 0.000000 at (1.0000, 1.0000)\n"
