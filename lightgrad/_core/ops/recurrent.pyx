"""The time loops of LSTM and GRU layers, unrecorded. lightgrad/ops/recurrent.py makes an op of them."""

cimport cython
from libc.stdint cimport int64_t

from lightgrad.errors import DTypeError, ShapeError

from lightgrad._core.kernels.array cimport Array, is_wide_float, item_size
from lightgrad._core.kernels.table cimport Recurrence, RecurrenceGradients
from lightgrad._core.ops.operands cimport check_matches, with_dense_last_axis
from lightgrad._core.tensor.base cimport (
    TensorBase, array_or_null, check_writable, expect_tensor, kernels_of, new_like, new_tensor, raw_copy,
    raw_fill, raw_row_major, tensor_over,
)
from lightgrad._core.tensor.shapes cimport set_row_major, shape_of


@cython.final
@cython.internal
cdef class Layer:
    """Checks a layer's operands against its gates, and shows them to the kernels in the steps' order."""

    cdef str op
    cdef bint reverse
    cdef int64_t steps, batch, units
    cdef TensorBase gates, weight, bias, hidden, memory
    cdef Array ordered[3]
    cdef Recurrence problem

    def __cinit__(self, bint is_lstm, bint reverse, gates, weight):
        self.op, self.reverse, self.problem.is_lstm = "LSTM" if is_lstm else "GRU", reverse, is_lstm
        cdef TensorBase given = expect_tensor(self.op, gates)
        cdef int count = 4 if is_lstm else 3
        if not is_wide_float(given.array.dtype):
            raise DTypeError(f"{self.op}: the gates must be float32 or float64, not {gates.dtype}")
        if given.array.ndim != 3 or given.array.shape[2] % count:
            raise ShapeError(f"{self.op}: shape {shape_of(&given.array)} does not hold {count} gates")
        self.gates = raw_row_major(given, given.array.dtype)
        self.steps, self.batch = given.array.shape[0], given.array.shape[1]
        self.units = given.array.shape[2] // count
        self.weight = self.checked("weight_hh", weight, (count * self.units, self.units))

    cdef TensorBase checked(self, str role, value, tuple shape):
        cdef TensorBase x = expect_tensor(self.op, value)
        check_matches(self.op, role, x, "the input", self.gates)
        if shape_of(&x.array) != shape:
            raise ShapeError(f"{self.op}: {role} must have shape {shape}, got {shape_of(&x.array)}")
        return x

    cdef TensorBase row_major(self, str role, value, tuple shape):
        return raw_row_major(self.checked(role, value, shape), self.gates.array.dtype)

    cdef TensorBase state(self, value):
        return self.checked("a state", value, (self.batch, self.units))

    cdef const Array* in_order(self, TensorBase sequence, Array* ordered) noexcept:
        ordered[0] = sequence.array
        if self.reverse and ordered.shape[0] > 0:
            ordered.data += (ordered.shape[0] - 1) * ordered.strides[0] * item_size(ordered.dtype)
            ordered.strides[0] = -ordered.strides[0]
        return ordered

    cdef TensorBase new_states(self, first):
        """Room for the state before each step and after the last. `first` may be None."""
        cdef Array shaped = self.gates.array, slot
        shaped.shape[0], shaped.shape[2] = self.steps + 1, self.units
        cdef TensorBase states = new_tensor(&shaped, shaped.dtype, self.gates.buffer.device)
        self.in_order(states, &slot)
        slot.ndim, slot.shape[0], slot.shape[1] = 2, self.batch, self.units
        set_row_major(&slot)
        if first is None:
            raw_fill(tensor_over(states.buffer, &slot), 0)
        else:
            kernels_of(states).copy(&slot, &self.state(first).array)
        return states

    cdef const Recurrence* described(self) noexcept:
        self.problem.weight, self.problem.bias = &self.weight.array, array_or_null(self.bias)
        self.problem.gates = self.in_order(self.gates, &self.ordered[0])
        self.problem.hidden = self.in_order(self.hidden, &self.ordered[1])
        self.problem.memory = self.in_order(self.memory, &self.ordered[2])
        return &self.problem


def run_steps(bint is_lstm, bint reverse, gates, weight, bias, hidden, memory):
    """`(gates, hidden, memory)` as table.pxd describes them, from the first states. Overwrites `gates`."""
    cdef Layer layer = Layer(is_lstm, reverse, gates, weight)
    check_writable(layer.op, layer.gates)
    if bias is not None:
        layer.bias = layer.row_major("bias_hh", bias, (layer.gates.array.shape[2],))
    layer.hidden, layer.memory = layer.new_states(hidden), layer.new_states(memory)
    layer.gates.buffer.version += 1
    kernels_of(layer.gates).recurrent(layer.described())
    return layer.gates, layer.hidden, layer.memory


def run_steps_backward(bint is_lstm, bint reverse, gates, weight, hidden, memory, grad_out, grad_hidden,
                       grad_memory):
    """The gradients `(gates, scores, hidden, carried)` of table.pxd, from those of the last states."""
    cdef Layer layer = Layer(is_lstm, reverse, gates, weight)
    cdef tuple states = (layer.steps + 1, layer.batch, layer.units)
    layer.hidden = layer.row_major("the states", hidden, states)
    layer.memory = layer.row_major("the states", memory, states)
    cdef TensorBase out = with_dense_last_axis(
        layer.checked("the gradient", grad_out, (layer.steps, layer.batch, layer.units))
    )
    cdef TensorBase of_hidden = raw_copy(layer.state(grad_hidden), out.array.dtype)
    cdef TensorBase carried = raw_copy(layer.state(grad_memory), out.array.dtype)
    cdef TensorBase of_gates = new_like(layer.gates), of_scores = of_gates if is_lstm else new_like(of_gates)
    cdef Array ordered[3]
    cdef RecurrenceGradients grads
    grads.out, grads.gates = layer.in_order(out, &ordered[0]), layer.in_order(of_gates, &ordered[1])
    grads.scores = layer.in_order(of_scores, &ordered[2])
    grads.hidden, grads.carried = &of_hidden.array, &carried.array
    kernels_of(out).recurrent_backward(&grads, layer.described())
    return of_gates, of_scores, of_hidden, carried
