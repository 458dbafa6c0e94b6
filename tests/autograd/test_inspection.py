import re
import shutil
import subprocess
import time
from xml.etree import ElementTree

import numpy as np
import pytest

import lightgrad
import lightgrad.nn.functional as F
from lightgrad.autograd import (
    ComputationGraph,
    Function,
    detect_anomaly,
    profiler,
    set_detect_anomaly,
    to_dot,
)
from lightgrad.errors import ArgumentError, AutogradError
from lightgrad.scalar import AutogradGraph
from lightgrad.utils.checkpoint import checkpoint


def leaf(*values):
    return lightgrad.tensor(values, dtype=lightgrad.float32, requires_grad=True)


def parsed(source):
    """The nodes' labels, and the edges between their first lines."""
    labels = dict(re.findall(r'^  (\w+) \[label="(.*)", ', source, re.MULTILINE))
    titles = {key: label.split(r"\n")[0] for key, label in labels.items()}
    return list(labels.values()), sorted(
        (titles[a], titles[b]) for a, b in re.findall(r"(\w+) -> (\w+)", source)
    )


class TestToDot:
    def test_tensor(self):
        x, weight = lightgrad.ones(4, 128), lightgrad.ones(128, 2, requires_grad=True)
        hidden = x @ weight
        loss = (hidden + hidden).sum()
        labels, edges = parsed(to_dot(loss, {"weight": weight, "loss": loss}))
        assert set(labels) == {
            r"weight\n(128, 2)",
            r"MatMul\n(4, 2)\nsaves 2 KiB",
            r"Add\n(4, 2)",
            r"Sum\n()",
            r"loss\n()",
        }
        assert edges == [
            ("Add", "Sum"),
            ("MatMul", "Add"),
            ("MatMul", "Add"),
            ("Sum", "loss"),
            ("weight", "MatMul"),
        ]
        loss.backward()
        assert "saves" not in to_dot(loss)

    def test_several_outputs_and_tensors_without_a_graph(self):
        q = lightgrad.ones(1, 1, 1, 2, requires_grad=True)
        source = to_dot([*lightgrad.rope(q, q), q, lightgrad.ones(7)])
        assert source.count("Rope") == 1 and "(7,)" in source
        assert '-> result0 [label="result 0"]' in source and '-> result1 [label="result 1"]' in source

    def test_computation_graph_stops_at_its_border(self):
        x = leaf(1)
        before = x.cos().neg()
        with ComputationGraph() as graph:
            kept = before.exp(), x.sin()
        _, edges = parsed(to_dot(graph, {"x": x, "y": kept[0]}))
        assert edges == [("Neg", "y = Exp"), ("x", "Sin")]
        assert parsed(to_dot(ComputationGraph())) == ([], [])

    def test_scalar_graph(self):
        graph = AutogradGraph()
        x = graph.input(3.0)
        graph.backward(graph.mul(graph.pow(x, 2.0), graph.constant(0.5)))
        labels, edges = parsed(to_dot(graph, {"x": x}))
        assert labels[0] == r"x: input\nvalue 3\ngrad 3" and labels[2] == r"2: constant\nvalue 0.5"
        assert edges == [("1: pow 2", "3: mul"), ("2: constant", "3: mul"), ("x: input", "1: pow 2")]

    def test_deep_graph(self):
        y = leaf(1)
        for _ in range(5000):
            y = y + y
        assert to_dot(y).count("->") == 10001

    def test_bad_argument(self):
        with pytest.raises(TypeError, match="to_dot"):
            to_dot(np.ones(2))
        with pytest.raises(TypeError, match="names must be a dictionary"):
            to_dot(lightgrad.ones(2), ["x"])

    @pytest.mark.skipif(shutil.which("dot") is None, reason="needs Graphviz")
    @pytest.mark.parametrize("text", ['a"]; b -> c [label="', "ends in \\", r"\N \n <b>&lt;</b> {x|y} é"])
    def test_graphviz_shows_labels_as_they_are(self, text):
        identity = type(text, (Function,), {"forward": staticmethod(lambda ctx, x: x)})
        x = leaf(1)
        source = to_dot(identity.apply(x), {text: x})
        source_with_controls = to_dot(x, {"\0\x1b\ud800": x})
        shown = []
        for dot in (source, source_with_controls):
            svg = subprocess.run(["dot", "-Tsvg"], input=dot.encode(), capture_output=True, check=True).stdout
            shown.append([node.text for node in ElementTree.fromstring(svg).findall(".//{*}text")])
        assert shown[0].count(text) == 2 and len(shown[0]) == 6
        assert shown[1][0] == r"\x00\x1b\ud800"


def anomaly_in(function):
    with pytest.raises(AutogradError) as caught, detect_anomaly():
        function()
    return str(caught.value)


class TestDetectAnomaly:
    @pytest.mark.parametrize(("value", "fault"), [(-1, "made a NaN"), (0, "made an infinity")])
    def test_forward(self, value, fault):
        def model():
            hidden = leaf(value) * 2
            hidden = hidden.log()
            return hidden + 1

        message = anomaly_in(model)
        assert f"the forward pass of Log {fault}" in message
        assert f'"{__file__}", line {model.__code__.co_firstlineno + 2}\n' in message
        assert message.endswith("hidden = hidden.log()")

    @pytest.mark.parametrize("call", [lambda function, x: function(x), checkpoint])
    def test_backward_names_the_forward_line(self, call):
        def model(x):
            root = x.sqrt()
            return root * 2

        message = anomaly_in(lambda: call(model, leaf(0)).backward())
        assert "the backward pass of Sqrt made an infinity" in message and message.endswith("root = x.sqrt()")

    def test_backward_after_a_forward_pass_outside(self):
        assert "ran outside" in anomaly_in(leaf(0).sqrt().backward)

    def test_line_is_the_users_not_a_layers(self):
        layer, x = lightgrad.nn.Sequential(lightgrad.nn.Linear(1, 1)), leaf(np.nan)

        def model():
            return layer(x)

        message = anomaly_in(model)
        assert "Linear was given a NaN" in message and message.endswith("return layer(x)")

    def test_users_function(self):
        class Broken(Function):
            @staticmethod
            def forward(ctx, x):
                return x + 1

            @staticmethod
            def backward(ctx, grad):
                return lightgrad.full_like(grad, np.nan)

        assert "backward pass of Broken made a NaN" in anomaly_in(lambda: Broken.apply(leaf(1)).backward())

    def test_in_place_overflow(self):
        assert "Mul made an infinity" in anomaly_in(lambda: lightgrad.full((2,), 1e30).mul_(1e30))

    @detect_anomaly()
    def test_no_false_alarms(self):
        scores, future = lightgrad.randn(3, 3, requires_grad=True), lightgrad.ones(3, 3).triu(1).bool()
        masked = scores.masked_fill(future, -np.inf)
        (masked.softmax(-1).square().sum() + masked.logsumexp(-1).sum()).backward()
        F.cross_entropy(scores.masked_fill(future, -np.inf), lightgrad.tensor([0, 1, -100])).backward()
        (leaf(0, 3) ** leaf(2, 2) + leaf(0, 0).norm()).sum().backward()
        assert scores.detach().clone().masked_fill_(future, -np.inf).div_(2).isinf().sum() == 3
        uninitialised = lightgrad.full((2, 2), np.nan)
        for row in uninitialised.T:
            row.zero_()

    def test_switches(self):
        x = leaf(-1)
        with detect_anomaly():
            with detect_anomaly(), set_detect_anomaly(False):
                x.log()
            with pytest.raises(AutogradError):
                x.log()
        set_detect_anomaly(True)
        try:
            with pytest.raises(AutogradError):
                x.log()
        finally:
            set_detect_anomaly(False)
        assert x.log().isnan().all()


def rows_of(measured):
    return {(row.op, row.phase): row for row in measured.rows()}


class TestProfile:
    def test_counts_calls_and_new_bytes(self):
        x, weight = lightgrad.ones(8, 16), lightgrad.ones(16, 4, requires_grad=True)
        with lightgrad.profile() as measured:
            for _ in range(3):
                (x @ weight).reshape(-1).tanh().sum().backward()
                x.mul_(1)
        x.exp()
        found = {key: (row.calls, row.bytes) for key, row in rows_of(measured).items()}
        assert found == {
            ("MatMul", "forward"): (3, 3 * 128),
            ("Reshape", "forward"): (3, 0),
            ("Tanh", "forward"): (3, 3 * 128),
            ("Sum", "forward"): (3, 3 * 4),
            ("Sum", "backward"): (3, 0),
            ("Tanh", "backward"): (3, 3 * 128),
            ("Reshape", "backward"): (3, 0),
            ("MatMul", "backward"): (3, 3 * 256),
            ("Mul", "forward"): (3, 0),
        }

    def test_nested_ops_count_once(self):
        class Slow(Function):
            @staticmethod
            def forward(ctx, x):
                time.sleep(0.01)
                return x.exp()

        class Outer(Function):
            @staticmethod
            def forward(ctx, x):
                return Slow.apply(x)

        x, started = leaf(1), time.perf_counter()
        with lightgrad.profile() as measured:
            Outer.apply(x)
        elapsed, rows = time.perf_counter() - started, measured.rows()
        assert rows_of(measured)["Slow", "forward"].seconds >= 0.01
        assert sum(row.seconds for row in rows) <= elapsed and sum(row.bytes for row in rows) == 4

    def test_table(self):
        with lightgrad.profile() as measured:
            lightgrad.ones(1000).exp().sum().sin().sin()
        header, first, *_ = measured.table(sort_by="bytes").splitlines()
        assert header.split() == ["op", "phase", "calls", "time", "(ms)", "share", "bytes"]
        assert first.split()[:3] == ["Exp", "forward", "1"] and first.endswith("4,000")
        assert measured.rows("calls")[0].op == "Sin" and str(measured) == measured.table()
        assert len(str(profiler.profile()).splitlines()) == 1
        with pytest.raises(ArgumentError, match="sort_by"):
            measured.table("name")

    def test_changes_no_result_and_does_not_count_anomaly_checks(self):
        x = lightgrad.randn(5, 5, requires_grad=True)
        (expected,) = lightgrad.autograd.grad((x @ x @ x).sum(), x)
        with lightgrad.profile() as measured, detect_anomaly():
            (x @ x @ x).sum().backward()
        np.testing.assert_allclose(x.grad.numpy(), expected.numpy(), rtol=1e-5, atol=1e-5)
        assert {row.op for row in measured.rows()} == {"MatMul", "Sum"}
