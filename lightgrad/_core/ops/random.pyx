"""Random draws, each in the shape and type of another tensor, and dropout. A stream is (key, counter)."""

cimport cython
from libc.stdint cimport int64_t

from lightgrad.errors import ArgumentError

from lightgrad._core.kernels.array cimport is_complex
from lightgrad._core.kernels.codes cimport INT64
from lightgrad._core.kernels.dtypes cimport refuse_complex
from lightgrad._core.kernels.table cimport Stream
from lightgrad._core.ops.operands cimport expect_floating
from lightgrad._core.tape.actions cimport GradientSlots, Op
from lightgrad._core.tape.gradients cimport may_overwrite_incoming
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tape.recording cimport record, recording
from lightgrad._core.tensor.base cimport expect_tensor, kernels_of, new_like, new_tensor, raw_row_major


cdef Stream parse_stream(object stream) except *:
    cdef Stream parsed
    parsed.key, parsed.counter = stream
    return parsed


cdef int check_probability(str op, double p) except -1:
    if not 0 <= p <= 1:
        raise ArgumentError(f"{op}: the probability must be between 0 and 1, got {p}")
    return 0


def uniform(like, stream, double shift, double scale):
    cdef TensorBase out = new_like(expect_floating("uniform", "the result", like))
    kernels_of(out).uniform(&out.array, parse_stream(stream), shift, scale)
    return out


def normal(like, stream, double shift, double scale):
    cdef TensorBase out = new_like(expect_floating("normal", "the result", like))
    kernels_of(out).normal(&out.array, parse_stream(stream), shift, scale)
    return out


def integers(like, stream, int64_t lowest, int64_t highest):
    """These are int64, and include `highest`."""
    cdef TensorBase model = expect_tensor("integers", like)
    cdef TensorBase out = new_tensor(&model.array, INT64, model.buffer.device)
    kernels_of(out).integers(&out.array, parse_stream(stream), lowest, highest)
    return out


def bernoulli(like, stream, double p):
    check_probability("bernoulli", p)
    cdef TensorBase out = new_like(expect_tensor("bernoulli", like))
    if is_complex(out.array.dtype):
        refuse_complex("bernoulli")
    kernels_of(out).bernoulli(&out.array, parse_stream(stream), p)
    return out


@cython.final
cdef class Drop(Op):
    """It is its own adjoint, and draws its mask again, so it saves nothing."""

    cdef Dropout settings

    cdef str op_name(self):
        return "Dropout"

    cdef int propagate(self, GradientSlots grads) except -1:
        if not (grads.wants(self, 0) and may_overwrite_incoming(grads, self)):
            return Op.propagate(self, grads)
        cdef TensorBase grad = grads.incoming(self, 0)
        kernels_of(grad).dropout(&grad.array, &grad.array, &self.settings)
        return grads.add(self, 0, grad)

    cdef TensorBase derivative(self, int operand, TensorBase grad):
        return dropped(grad, &self.settings)


cdef Dropout parse_dropout(str op, double p, object stream) except *:
    check_probability(op, p)
    cdef Dropout parsed
    parsed.stream, parsed.p = parse_stream(stream), p
    return parsed


cdef TensorBase dropped(TensorBase x, const Dropout* settings):
    cdef double started = op_started()
    cdef TensorBase dense = raw_row_major(x, x.array.dtype), out = new_like(x) if dense is x else dense
    kernels_of(out).dropout(&out.array, &dense.array, settings)
    cdef Drop action
    if recording(x, None, None):
        action = Drop.__new__(Drop)
        action.settings = settings[0]
        record(action, out, x, None, None)
    op_finished(started, "Dropout", out, x, None, None)
    return out


def dropout(input, stream, double p):
    cdef Dropout settings = parse_dropout("dropout", p, stream)
    return dropped(expect_floating("dropout", "the input", input), &settings)
