from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from lightgrad._core.kernels.array cimport MAX_DIMS, Array
from lightgrad._core.kernels.codes cimport DType
from lightgrad._core.tensor.base cimport TensorBase
from lightgrad._core.tensor.lifetime cimport CycleRisk
from lightgrad._core.tensor.ring cimport Link


cdef enum:
    INLINE_INPUTS = 3
    MAX_SAVED = 6

cdef enum ActionState:
    USABLE
    FREED  # by a backward pass
    CLEARED  # by ComputationGraph.clear()
    RESHAPED  # a leaf whose `.data` got another shape or type

cdef struct Edge:
    PyObject* producer  # an owned TapeAction; NULL if the input needs no gradient
    int output_index
    uint64_t uid

cdef struct Output:
    uint64_t uid
    PyObject* tensor  # borrowed; NULL once the tensor has died or been overwritten
    PyObject* device  # devices are never freed
    DType dtype
    int ndim
    int64_t shape[MAX_DIMS]


cdef class TapeAction
cdef class GradientSlots


cdef class Extras:
    cdef dict hooks  # output index -> {handle number: hook}
    cdef dict retained  # output index -> GradientHolder
    cdef dict metadata
    cdef CycleRisk risk


cdef class TapeAction:
    cdef uint64_t sequence  # process-wide recording order: producers come before their consumers
    cdef ActionState state
    cdef bint pinned  # recorded by hand, so backward leaves it on the tape
    cdef int input_count, output_count, saved_count
    cdef Edge* inputs
    cdef Output* outputs
    cdef Extras extras  # None for most entries
    cdef uint64_t claim  # the backward pass that `first_slot` belongs to; 0 for none
    cdef Py_ssize_t first_slot
    cdef Link tape_link
    cdef Link collector_link
    cdef PyObject* saved[MAX_SAVED]
    cdef Edge inline_inputs[INLINE_INPUTS]
    cdef Output inline_output

    cdef str op_name(self)
    cdef str label(self)
    cdef int propagate(self, GradientSlots grads) except -1
    cdef bint release_saved(self) except -1
    cdef list saved_list(self)
    cdef int reserve(self, Py_ssize_t inputs, Py_ssize_t outputs) except -1
    cdef int check_usable(self) except -1
    cdef Extras need_extras(self)


cdef class Op(TapeAction):
    cdef TensorBase derivative(self, int operand, TensorBase grad)
    cdef bint runs_user_code(self) noexcept


# What an action asks of `Gradients`, which is built on this module.
cdef class GradientSlots:
    cdef TensorBase incoming(self, TapeAction action, int output)
    cdef TensorBase incoming_owned(self, TapeAction action, int output)
    cdef bint wants(self, TapeAction action, int operand) except -1
    cdef TensorBase lend(self, TapeAction action, int operand)
    cdef int add(self, TapeAction action, int operand, TensorBase grad) except -1
    cdef int run_alone(self, TapeAction action) except -1


cdef class GradientHolder(TapeAction):
    cdef TensorBase grad
    cdef CycleRisk grad_risk
    cdef bint switched_off  # requires_grad was set to False after ops had read the leaf
    cdef uint64_t tape_token  # the last tape told about this leaf
    cdef uint64_t pass_token  # the last backward pass that added to a retained gradient
    cdef object leaf_views  # None, or weak: id -> a view of the tensor that was made a leaf
    cdef object __weakref__

    cdef int set_grad(self, TensorBase grad) except -1


cdef inline bint has_edge(TapeAction action, int operand) noexcept:
    return operand < action.input_count and action.inputs[operand].producer != NULL


cdef inline void read_operand_shape(TapeAction action, int operand, Array* shaped) noexcept:
    """Copies the shape of an operand that has an edge: its producer remembers it."""
    cdef Edge* edge = &action.inputs[operand]
    read_output_shape(&(<TapeAction>edge.producer).outputs[edge.output_index], shaped)


cdef inline void read_output_shape(const Output* output, Array* shaped) noexcept:
    cdef int axis
    shaped.ndim = output.ndim
    for axis in range(output.ndim):
        shaped.shape[axis] = output.shape[axis]
