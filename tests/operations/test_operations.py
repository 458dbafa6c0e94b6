import copy

import numpy as np
import pytest

import lightgrad
from lightgrad import nn, optim
from lightgrad._core.kernels import allocator
from lightgrad.autograd import ComputationGraph, detect_anomaly, grad, gradcheck, gradgradcheck
from lightgrad.errors import (
    ArgumentError,
    AutogradError,
    DeviceError,
    DTypeError,
    OutOfRangeError,
    ShapeError,
    UnsupportedError,
)
from lightgrad.operations import (
    BuildContext,
    LinearOp,
    Operation,
    OperationType,
    PairedOperation,
    RopeOp,
    TrainingMode,
)
from lightgrad.utils.checkpoint import checkpoint

F64 = lightgrad.float64


def built(op, *shape):
    op.build(BuildContext(input_shape=shape))
    return op


def randn(*shape, requires_grad=False):
    return lightgrad.randn(shape, dtype=F64, requires_grad=requires_grad)


def garbage_like(*tensors):
    return [lightgrad.full_like(x, np.nan) for x in tensors]


def array(x):
    return x.detach().double().numpy()


def assert_close(found, expected, tolerance=1e-12):
    expected = array(expected) if isinstance(expected, lightgrad.Tensor) else expected
    np.testing.assert_allclose(array(found), expected, rtol=tolerance, atol=tolerance, equal_nan=False)


class Butterfly(PairedOperation):
    keeps_activations = False

    def forward(self, in_a, in_b, out_a, out_b):
        out_a.copy_(in_a + in_b)
        out_b.copy_(in_a - in_b)

    def backward(self, grad_out_a, grad_out_b, grad_in_a, grad_in_b):
        grad_in_a.copy_(grad_out_a + grad_out_b)
        grad_in_b.copy_(grad_out_a - grad_out_b)


class Gate(PairedOperation):
    """(a * b, exp(b)) in NumPy. It keeps views of its inputs and of an output."""

    def forward(self, a, b, product, growth):
        self.a, self.b, self.growth = a.numpy(), b.numpy(), growth.numpy()
        np.multiply(self.a, self.b, out=product.numpy())
        np.exp(self.b, out=self.growth)

    def backward(self, grad_product, grad_growth, grad_a, grad_b):
        grad_a.numpy()[...] = grad_product.numpy() * self.b
        grad_b.numpy()[...] = grad_product.numpy() * self.a + grad_growth.numpy() * self.growth


def gate_by_ops(a, b):
    return a * b, b.exp()


@pytest.fixture
def gate():
    return built(Gate(dtype=F64), 4, 3)


class TestOperation:
    def test_is_abstract(self):
        class ForwardOnly(PairedOperation):
            def forward(self, in_a, in_b, out_a, out_b):
                pass

        for abstract in (Operation, PairedOperation, ForwardOnly):
            with pytest.raises(TypeError, match="abstract"):
                abstract()

    def test_properties(self):
        op = Butterfly()
        assert (op.name, op.operation_type, op.dtype) == (
            "Butterfly",
            OperationType.CUSTOM,
            lightgrad.float32,
        )
        assert op.device == lightgrad.device("cpu") and op.state_memory_size == 0
        assert not op.is_built and built(op, 2).is_built
        for mode in (TrainingMode.EVAL, TrainingMode.NORMAL):
            assert op.is_eval_mode == (mode is TrainingMode.NORMAL)
            op.set_training_mode(mode)
        assert Butterfly(name="mixer").name == "mixer"

    def test_bad_settings(self):
        with pytest.raises(DTypeError, match="precision"):
            Butterfly(dtype=lightgrad.int32)
        with pytest.raises(DTypeError):
            Butterfly(dtype="float16")
        with pytest.raises(DeviceError):
            Butterfly(device="tpu")
        with pytest.raises(TypeError, match="BuildContext"):
            Butterfly().build((2, 3))
        with pytest.raises(ShapeError):
            BuildContext(input_shape=(-1, 3))
        with pytest.raises(TypeError, match="TrainingMode"):
            Butterfly().set_training_mode(True)

    def test_state_memory_size_counts_scratch_once_and_not_what_is_bound(self):
        op = Butterfly()
        op.scratch, op.tables = lightgrad.zeros(10), [np.zeros(3)]
        op.half, op.by_length = op.scratch[5:], {2: (lightgrad.zeros(2),)}
        op.set_parameters(lightgrad.zeros(100), None)
        assert op.state_memory_size == 40 + 24 + 8


class TestPairedOperation:
    def test_overwrites_its_outputs_and_records_nothing(self):
        op, a, b = built(Butterfly(dtype=F64), 3), randn(3, requires_grad=True), randn(3)
        first, second = garbage_like(b, b)
        op.forward(a, b, first, second)
        assert_close(first, array(a) + array(b))
        assert not first.requires_grad and not second.requires_grad
        op.backward(grad_in_b=second, grad_in_a=first, grad_out_a=b, grad_out_b=b)
        assert_close(first, 2 * array(b))
        assert second.tolist() == [0, 0, 0]

    @pytest.mark.parametrize("method", ["forward", "backward"])
    @pytest.mark.parametrize("position", range(4))
    @pytest.mark.parametrize(
        ("bad", "error"),
        [(np.zeros((2, 3)), TypeError), (lightgrad.zeros(2, 3), DTypeError), (randn(2, 2), ShapeError)],
    )
    def test_checks_all_four_tensors(self, gate, method, position, bad, error):
        tensors = [randn(2, 3) for _ in range(4)]
        tensors[position] = bad
        with pytest.raises(error, match="Gate"):
            getattr(gate, method)(*tensors)

    def test_refuses_use_before_build_and_beyond_the_built_shape(self, gate):
        with pytest.raises(ArgumentError, match="build"):
            Gate(dtype=F64)(randn(3), randn(3))
        for shape in ((5, 3), (3,), (4, 2)):
            with pytest.raises(ShapeError, match="built for"):
                gate(randn(*shape), randn(*shape))

    def test_input_dtypes_and_output_shapes(self):
        class Repeat(PairedOperation):
            """(a * counts summed over the last axis, counts)"""

            @property
            def input_b_dtype(self):
                return lightgrad.int64

            def output_shapes(self, shape_a, shape_b):
                return shape_a[:-1], shape_b

            def forward(self, a, counts, total, counts_out, bonus=0):
                self.counts = counts + bonus
                total.copy_((a * self.counts).sum(-1))
                counts_out.copy_(counts)

            def backward(self, grad_total, grad_counts_out, grad_a, grad_counts):
                grad_a.copy_(grad_total[..., None] * self.counts)

        op = Butterfly(dtype=F64)
        assert op.input_a_dtype is F64
        op.input_a_dtype = lightgrad.bfloat16
        assert op.input_b_dtype is lightgrad.bfloat16
        a = lightgrad.ones(2, requires_grad=True)
        total, counts = built(Repeat(), 2)(a, lightgrad.tensor([2, 3]), bonus=1)
        assert total.item() == 7 and counts.tolist() == [2, 3] and grad(total, a)[0].tolist() == [3, 4]

    def test_second_dtype_follows_a_later_change_of_the_first(self):
        op = Butterfly()
        assert op.input_b_dtype is lightgrad.float32
        op.input_a_dtype = F64
        assert op.input_b_dtype is F64

    def test_refuses_outputs_that_a_graph_depends_on(self, gate):
        a, b, spare, weight = randn(3, 3), randn(3, 3), randn(3, 3), randn(3, 3, requires_grad=True)
        hidden = weight * 2
        with lightgrad.no_grad():
            cut_off = hidden[:]
        for output in (weight, weight.T, hidden, hidden.T, cut_off):
            with pytest.raises(AutogradError):
                gate.forward(a, b, output, spare)
        recorded = hidden, hidden.T
        with lightgrad.no_grad():
            for output in recorded:
                with pytest.raises(AutogradError, match="out_b is part of a graph"):
                    gate.forward(a, b, spare, output)
            gate.forward(a, b, weight, spare)

    def test_backward_notices_that_a_saved_tensor_was_an_output(self, gate):
        buffer = randn(2, 3)
        loss = (randn(2, 3, requires_grad=True) * buffer).sum()
        gate.forward(randn(2, 3), randn(2, 3), buffer, randn(2, 3))
        with pytest.raises(AutogradError, match="modified in place"):
            loss.backward()

    def test_refuses_overlapping_and_unwritable_outputs(self, gate):
        a, b, both = randn(2, 3), randn(2, 3), randn(2, 6)
        for outputs in ((a, both[:, :3]), (both[:, :3], both[:, 2:5]), (randn(3).expand(2, 3), both[:, :3])):
            with pytest.raises(ArgumentError, match="share memory"):
                gate.forward(a, b, *outputs)
        gate.forward(a, b, both[:, :3], both[:, 3:])
        assert_close(both, np.hstack([array(a) * array(b), np.exp(array(b))]))

    def test_call_records_one_entry_with_two_outputs(self, gate):
        a, b = randn(2, 3, requires_grad=True), randn(2, 3, requires_grad=True)
        with ComputationGraph() as graph, detect_anomaly():
            product, growth = gate(a, b)
        (entry,) = graph
        assert entry.output_ids == (product.id, growth.id) and entry.name() == f"Gate({a.id}, {b.id})"
        assert gradcheck(gate, (a, b)) and gradcheck(built(Butterfly(dtype=F64), 2, 3), (a, b))

    def test_trains_inside_a_model(self, gate):
        def losses(mix):
            lightgrad.manual_seed(0)
            first, last = nn.Linear(2, 6).double(), nn.Linear(3, 1).double()
            optimizer, history = optim.SGD([*first.parameters(), *last.parameters()], lr=0.02), []
            for batch in [4, 3] * 10:
                x = randn(batch, 2)
                hidden, growth = mix(*first(x).chunk(2, 1))
                loss = (last(hidden.add_(growth).relu_()) - 3).square().mean()
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                history.append(loss.item())
            return history

        found = losses(gate)
        np.testing.assert_allclose(found, losses(gate_by_ops), rtol=1e-9)
        assert found[-1] < found[0] / 4

    @pytest.mark.parametrize("again", ["call", "no_grad", "forward", "build"])
    def test_stateful_op_used_again_before_backward_raises(self, gate, again):
        a, b = randn(2, 3, requires_grad=True), randn(2, 3)
        loss = gate(a, b)[0].sum()
        {
            "call": lambda: gate(a, a),
            "no_grad": lightgrad.no_grad(lambda: gate(a, a)),
            "forward": lambda: gate.forward(b, b, *garbage_like(b, b)),
            "build": lambda: built(gate, 2, 3),
        }[again]()
        with pytest.raises(AutogradError, match="Gate has run or been built again"):
            loss.backward()
        assert a.grad is None

    def test_stateless_op_may_be_called_twice(self):
        op, a, b = built(Butterfly(dtype=F64), 1), randn(1, requires_grad=True), randn(1, requires_grad=True)
        twice_a, twice_b = op(*op(a, b))
        assert [g.item() for g in grad(twice_a + 10 * twice_b, [a, b])] == [2, 20]

    def test_stateful_op_in_two_checkpoints_is_right(self, gate):
        a, b = randn(2, 3, requires_grad=True), randn(2, 3, requires_grad=True)
        found = grad(sum(checkpoint(gate, *checkpoint(gate, a, b))).sum(), [a, b])
        expected = grad(sum(gate_by_ops(*gate_by_ops(a, b))).sum(), [a, b])
        for ours, reference in zip(found, expected, strict=True):
            assert_close(ours, reference)

    def test_kept_outputs_may_change_but_kept_inputs_may_not(self, gate):
        a, b = randn(2, 3), randn(2, 3, requires_grad=True)
        loss = gate(a, b)[1].mul_(2).sum()
        assert_close(grad(loss, b, retain_graph=True)[0], 2 * np.exp(array(b)))
        a.zero_()
        with pytest.raises(AutogradError, match="modified in place"):
            loss.backward()

    def test_new_data_between_the_passes(self):
        class Scale(PairedOperation):
            def forward(self, a, b, out_a, out_b):
                self.b = b
                out_a.copy_(a * b * self.weight)
                out_b.copy_(b)

            def backward(self, grad_out_a, grad_out_b, grad_a, grad_b):
                grad_a.copy_(grad_out_a * self.b * self.weight)

        op, a, b = built(Scale(), 1), lightgrad.ones(1, requires_grad=True), lightgrad.tensor([2.0])
        op.set_parameters(lightgrad.tensor([3.0]))
        out = op(a, b)[0]
        b.data = lightgrad.zeros(1)
        assert grad(out, a, retain_graph=True)[0].item() == 6
        op.weight.data = lightgrad.zeros(1)
        with pytest.raises(AutogradError, match="other parameters"):
            out.backward()

    def test_eval_mode_refuses_backward(self, gate):
        gate.set_training_mode(TrainingMode.EVAL)
        loss = gate(randn(2, 3, requires_grad=True), randn(2, 3))[0].sum()
        gate.set_training_mode(TrainingMode.NORMAL)
        with pytest.raises(AutogradError, match="EVAL"):
            loss.backward()

    def test_second_derivative_raises(self, gate):
        a = randn(2, 3, requires_grad=True)
        (slope,) = grad((gate(a, a)[0] + a**3).sum(), a, create_graph=True)
        with pytest.raises(AutogradError, match="Gate has a first derivative only"):
            grad(slope.sum(), a)


def rotated(x, positions, base=10000.0, interleaved=False, rotary_dim=None, scaling=None):
    """RoPE as a product of complex numbers."""
    values, pairs = array(x).copy(), (rotary_dim or x.shape[-1]) // 2
    real = np.arange(pairs) * (2 if interleaved else 1)
    imaginary = real + (1 if interleaved else pairs)
    angles = np.asarray(positions)[..., None, None] * base ** (-np.arange(pairs) / pairs)
    turned = (values[..., real] + 1j * values[..., imaginary]) * np.exp(
        1j * angles / (scaling or {}).get("factor", 1)
    )
    values[..., real], values[..., imaginary] = turned.real, turned.imag
    return values


ROPE_OPTIONS = [
    {},
    {"interleaved": True, "base": 100.0},
    {"rotary_dim": 4},
    {"scaling": {"rope_type": "linear", "factor": 4.0}},
]


class TestRopeOp:
    @pytest.fixture
    def op(self):
        return built(RopeOp(8, 16, dtype=F64), 2, 5, 4, 8)

    @pytest.fixture
    def qk(self):
        return randn(2, 5, 4, 8), randn(2, 5, 2, 8)

    def test_known_values(self):
        q = lightgrad.tensor([[[[1.0, 2, 3, 4]]]])
        op = built(RopeOp(4, 2, base=100), *q.shape)
        assert op.operation_type is OperationType.ROPE and op.state_memory_size == 2 * 4 * 4
        assert_close(op(q, q, offset=1)[1].flatten(), [-1.98411, 1.59067, 2.46238, 4.17968], 1e-5)

    @pytest.mark.parametrize("options", ROPE_OPTIONS, ids=str)
    @pytest.mark.parametrize("in_place", [False, True])
    @pytest.mark.parametrize(
        ("dtype", "tolerance"), [(F64, 1e-12), (lightgrad.float32, 1e-6), (lightgrad.bfloat16, 2**-8)]
    )
    def test_forward_and_backward(self, qk, options, in_place, dtype, tolerance):
        op = built(RopeOp(8, 1100, device="cpu", dtype=dtype, **options), 2, 5, 4, 8)
        for method, arguments, sign in ((op.forward, {"offset": 1000}, 1), (op.backward, {}, -1)):
            inputs = [x.to(dtype, copy=True) for x in qk]
            expected = [rotated(x, sign * np.arange(1000, 1005), **options) for x in inputs]
            outputs = inputs if in_place else garbage_like(*inputs)
            method(*inputs, *outputs, **arguments)
            for output, reference in zip(outputs, expected, strict=True):
                assert_close(output, reference, tolerance)

    def test_can_be_copied_with_its_model(self, op, qk):
        assert_close(copy.deepcopy(op)(*qk, offset=3)[0], rotated(qk[0], range(3, 8)))

    def test_prefill_then_decoding(self, op, qk):
        q, k = (x.clone() for x in qk)
        for start, stop in ((0, 3), (3, 4), (4, 5)):
            op.forward(*[q[:, start:stop], k[:, start:stop]] * 2, start)
        assert_close(q, rotated(qk[0], range(5)))
        assert_close(k, rotated(qk[1], range(5)))

    def test_positions_and_an_offset_for_backward(self, op, qk):
        positions, outputs = np.array([[3, 1, 4, 1, 5], [9, 2, 6, 15, 0]]), garbage_like(*qk)
        op.forward(*qk, *outputs, positions=lightgrad.tensor(positions))
        assert_close(outputs[1], rotated(qk[1], positions))
        op.backward(*qk, *outputs)
        assert_close(outputs[1], rotated(qk[1], -positions))
        op.backward(*qk, *outputs, offset=2)
        assert_close(outputs[1], rotated(qk[1], -np.arange(2, 7)))

    def test_outputs_may_be_each_others_inputs(self, op):
        q, k = randn(2, 5, 4, 8), randn(2, 5, 4, 8)
        expected = rotated(q, range(5)), rotated(k, range(5))
        op.forward(q, k, k, q)
        assert_close(k, expected[0])
        assert_close(q, expected[1])

    @pytest.mark.parametrize("dtype", [F64, lightgrad.float32, lightgrad.bfloat16])
    def test_allocates_nothing_after_build(self, dtype):
        op = built(RopeOp(8, 16, dtype=dtype), 2, 5, 4, 8)
        q, k, q_out, k_out, fused = (randn(2, 5, heads, 8).to(dtype) for heads in (4, 2, 4, 2, 8))
        expected = rotated(fused[:, :, :6], range(3, 8))
        before = allocator.statistics()["allocations"]
        for offset in range(12):
            op.forward(q, k, q_out, k_out, offset)
            op.forward(q, k, q, k, offset)
            op.forward(q[:, :1], k[:, :1], q_out[:, :1], k_out[:, :1], offset)
            op.backward(q_out, k_out, q, k)
        op.forward(fused[:, :, :4], fused[:, :, 4:6], q_out, k_out)
        op.forward(*[fused[:, :, :4], fused[:, :, 4:6]] * 2, offset=3)
        assert allocator.statistics()["allocations"] == before
        assert_close(fused[:, :, :6], expected, 2**-8)

    def test_calls_keep_their_own_offsets(self, op, qk):
        q, k = (x.requires_grad_() for x in qk)
        seed = randn(*q.shape)
        with ComputationGraph() as graph:
            first, second = op(q, k, offset=2), op(q, k, offset=7)
        assert len(graph) == 2 and first[0].grad_fn is first[1].grad_fn
        assert_close(grad(first[0], q, seed)[0], rotated(seed, -np.arange(2, 7)))
        assert_close(grad(second[0], q, seed)[0], rotated(seed, -np.arange(7, 12)))

    def test_a_call_never_skips_an_override(self, qk):
        class Doubled(RopeOp):
            def forward(self, q, k, q_out, k_out):
                super().forward(2 * q, k, q_out, k_out)

        class DoubledCall(Doubled):
            def __call__(self, q, k):
                return super().__call__(2 * q, k)

        with pytest.raises(UnsupportedError, match="override __call__"):
            built(Doubled(8, 16, dtype=F64), 2, 5, 4, 8)(*qk)
        found = built(DoubledCall(8, 16, dtype=F64), 2, 5, 4, 8)(*qk)[0]
        assert_close(found, 2 * rotated(qk[0], range(5)))

    def test_third_derivative(self):
        op = built(RopeOp(4, 8, dtype=F64), 1, 2, 1, 4)

        def gradients(q, k):
            q_out, k_out = op(q, k, offset=3)
            return grad((q_out * k_out).sin().sum(), [q, k], create_graph=True)

        assert gradgradcheck(gradients, [randn(1, 2, 1, 4, requires_grad=True) for _ in range(2)])

    def test_refusals(self, op, qk):
        q, k = qk
        with pytest.raises(ArgumentError, match="build"):
            RopeOp(8, 16, dtype=F64).forward(q, k, q, k)
        with pytest.raises(ArgumentError, match="build"):
            RopeOp(8, 16, dtype=F64)(q, k)
        for too_far in (
            lambda: op.forward(q, k, q, k, offset=12),
            lambda: op.backward(q, k, q, k, offset=12),
            lambda: op(q, k, positions=lightgrad.arange(12, 17)),
            lambda: built(op, 1, 17, 4, 8),
        ):
            with pytest.raises(OutOfRangeError, match="position 16 is past max_seq_len=16"):
                too_far()
        for misshapen in (
            lambda: op(q, k[:, :4]),
            lambda: op(k, k),
            lambda: built(op, 2, 5, 4, 6),
            lambda: RopeOp(7, 16),
        ):
            with pytest.raises(ShapeError):
                misshapen()
        with pytest.raises(OutOfRangeError):
            op(q, k, positions=lightgrad.arange(-1, 4))
        with pytest.raises(ArgumentError, match="offset"):
            op(q, k, offset=-1)
        with pytest.raises(ArgumentError, match="share memory"):
            op.forward(q, q, q, q)


class TestLinearOp:
    @pytest.fixture
    def op(self):
        op = built(LinearOp(3, 2, dtype=F64), 4, 5, 3)
        op.set_parameters(randn(2, 3), randn(2))
        return op

    def test_accumulates_into_bound_gradients_until_they_are_cleared(self, op):
        weight_grad, bias_grad = lightgrad.ones(2, 3, dtype=F64), lightgrad.ones(2, dtype=F64)
        op.set_gradients(weight_grad, bias_grad)
        x, seed = randn(4, 5, 3), randn(4, 5, 2)
        output, grad_input = garbage_like(seed, x)
        for step in range(3):
            if step == 2:
                op.clear_gradients()
            op.forward(x, output)
            op.backward(seed, grad_input)
        assert op.operation_type is OperationType.LINEAR and op.weight_grad is None
        assert_close(output, array(x) @ array(op.weight).T + array(op.bias))
        assert_close(grad_input, array(seed) @ array(op.weight))
        assert_close(weight_grad, 1 + 2 * np.einsum("bso,bsi->oi", array(seed), array(x)))
        assert_close(bias_grad, 1 + 2 * array(seed).sum((0, 1)))

    def test_sees_updates_of_the_owners_tensors(self, op):
        weight = randn(2, 3)
        op.set_parameters(weight, None)
        weight.fill_(2)
        assert op(lightgrad.ones(1, 1, 3, dtype=F64)).tolist() == [[[6, 6]]]

    @pytest.mark.parametrize("binding", ["none", "the .grad", "other tensors", "other tensors, frozen"])
    def test_call_gives_each_gradient_once(self, op, binding):
        layer, x = nn.Linear(3, 2).double(), randn(4, 5, 3)
        parameters = list(layer.parameters())
        expected = grad(layer(x).sin().sum(), parameters)
        op.set_parameters(*parameters)
        bound = [lightgrad.zeros_like(parameter) for parameter in parameters]
        if binding == "the .grad":
            layer.weight.grad, layer.bias.grad = bound
        if binding != "none":
            op.set_gradients(*bound)
        layer.requires_grad_("frozen" not in binding)
        op(x).sin().sum().backward()
        for parameter, total, reference in zip(parameters, bound, expected, strict=True):
            if parameter.requires_grad:
                assert_close(parameter.grad, reference)
            if binding != "none":
                assert_close(total, reference)

    def test_gradcheck(self, op):
        def function(x, weight, bias):
            op.set_parameters(weight, bias)
            return op(x)

        assert gradcheck(function, [randn(*shape, requires_grad=True) for shape in ((2, 2, 3), (2, 3), (2,))])

    def test_backward_refuses_stale_or_missing_activations(self, op):
        x, output = randn(4, 5, 3), randn(4, 5, 2)
        for spoil in (x.zero_, op.weight.zero_, lambda: op.set_parameters(randn(2, 3))):
            op.forward(x, output)
            spoil()
            with pytest.raises(AutogradError, match="changed after the forward pass"):
                op.backward(output, randn(4, 5, 3))
        assert op.state_memory_size == x.nbytes
        op.set_training_mode(TrainingMode.EVAL)
        op.forward(x, output)
        assert op.state_memory_size == 0
        with pytest.raises(AutogradError, match="NORMAL"):
            op.backward(output, randn(4, 5, 3))

    def test_refuses_to_write_over_its_parameters(self, op):
        x, before = randn(1, 1, 3), (op.weight.tolist(), op.bias.tolist())
        for role, output in (("weight", op.weight[:, 0]), ("bias", op.bias)):
            with pytest.raises(ArgumentError, match=f"output must not share memory with {role}"):
                op.forward(x, output[None, None])
        op.forward(x, randn(1, 1, 2))
        op.set_gradients(None, op.bias)
        with pytest.raises(ArgumentError, match="bias_grad must not share memory with bias"):
            op.backward(randn(1, 1, 2), randn(1, 1, 3))
        assert (op.weight.tolist(), op.bias.tolist()) == before

    def test_bad_bindings(self, op):
        with pytest.raises(ShapeError, match="weight must have shape"):
            op.set_parameters(randn(3, 2), None)
        with pytest.raises(ShapeError, match="bias_grad must have shape"):
            op.set_gradients(randn(2, 3), randn(1))
        with pytest.raises(DTypeError, match="weight_grad"):
            op.set_gradients(lightgrad.zeros(2, 3), None)
        with pytest.raises(ArgumentError, match="set_parameters"):
            built(LinearOp(3, 2), 3)(lightgrad.zeros(3))
