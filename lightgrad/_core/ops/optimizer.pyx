"""The per-parameter loops of the optimizers and of gradient clipping."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t

from collections import defaultdict

from lightgrad.errors import ArgumentError, ShapeError

from lightgrad._core.kernels.array cimport (
    Array, common_dtype, compute_dtype, element_count, is_complex, is_inexact, is_row_major,
)
from lightgrad._core.kernels.codes cimport ADD, FLOAT16, FLOAT32, DType
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.kernels.table cimport AdamSettings, AdamTensor
from lightgrad._core.ops.operands cimport check_matches, expect_floating
from lightgrad._core.tape.actions cimport GradientHolder
from lightgrad._core.tape.observers cimport op_started, report
from lightgrad._core.tensor.base cimport (
    TensorBase, check_same_device, check_writable, expect_tensor, kernels_of, new_filled, new_tensor,
    raw_copy, raw_operand_on, raw_row_major,
)
from lightgrad._core.tensor.shapes cimport same_shape, shape_of
from lightgrad._core.tensor.storage cimport Buffer

cdef type usual_state = defaultdict

cdef enum:
    HELD = 6  # objects that an update keeps for each parameter: its state, its step and four buffers


cdef inline TensorBase grad_of(TensorBase param):
    return None if param.holder is None else (<GradientHolder>param.holder).grad


def clear_grads(list params not None):
    """Sets each `.grad` to None."""
    for param in params:
        holder = expect_tensor("zero_grad", param).holder
        if holder is not None:
            (<GradientHolder>holder).set_grad(None)


cdef inline DType moment_dtype(TensorBase param) noexcept:
    """The squares of ordinary gradients are too small for float16."""
    return FLOAT32 if param.array.dtype == FLOAT16 else param.array.dtype


cdef inline TensorBase checked_like(TensorBase param, str role, object value):
    cdef TensorBase x = expect_tensor("Adam", value)
    if x.array.dtype != moment_dtype(param) or x.buffer.device is not param.buffer.device:
        check_matches("Adam", role, x, "its parameter", param)
    if not same_shape(&x.array, &param.array):
        raise ShapeError(
            f"Adam: {role} has shape {shape_of(&x.array)}, its parameter {shape_of(&param.array)}"
        )
    return x


cdef inline char* run_to_update(TensorBase x, DType dtype, list held, Py_ssize_t place,
                                list copies) except NULL:
    """x's elements in row-major order and in `dtype`. A copy is noted, to be written back."""
    cdef bint is_dense = is_row_major(&x.array)
    if x.buffer.readonly or not is_dense:
        check_writable("Adam", x)
    x.buffer.version += 1
    if x.array.dtype != dtype or not is_dense:
        copies.append((x, raw_copy(x, dtype)))
        x = <TensorBase>copies[len(copies) - 1][1]
    held[place] = x.buffer
    return x.array.data


cdef object state_of(TensorBase param, object state):
    cdef Array no_axes
    no_axes.ndim = 0
    entry = (<dict>state).get(param) if type(state) is usual_state else state.get(param)
    if entry is None:
        entry = state[param] = {}
    if not (len(<dict>entry) if type(entry) is dict else entry):
        entry.update(  # in place, since a wrapper may hold it
            step=new_filled(&no_axes, FLOAT32, CPU, 0),
            exp_avg=new_filled(&param.array, moment_dtype(param), param.buffer.device, 0),
            exp_avg_sq=new_filled(&param.array, moment_dtype(param), param.buffer.device, 0),
        )
    return entry


cdef inline bint is_counter(object step) noexcept:
    """Whether it is the kind of tensor that state_of makes. Users and wrappers also put numbers there."""
    if not isinstance(step, TensorBase):
        return False
    cdef Buffer buffer = (<TensorBase>step).buffer
    cdef const Array* array = &(<TensorBase>step).array
    return array.dtype == FLOAT32 and array.ndim == 0 and buffer.device is CPU and not buffer.readonly


cdef inline Array number_at(float* place) noexcept:
    cdef Array number
    number.data, number.dtype, number.ndim = <char*>place, FLOAT32, 0
    return number


cdef inline int64_t steps_taken(object step) except? -1:
    if not is_counter(step):
        return int(step)
    cdef float count
    cdef Array target = number_at(&count)
    CPU.kernels.copy(&target, &(<TensorBase>step).array)
    return <int64_t>count if abs(count) < 2.0 ** 62 else int(count)


cdef inline int count_step(object entry, object step) except -1:
    cdef float one = 1
    cdef Array addend = number_at(&one)
    if is_counter(step):
        CPU.kernels.binary(ADD, FLOAT32, &(<TensorBase>step).array, &(<TensorBase>step).array, &addend)
        (<TensorBase>step).buffer.version += 1
    else:
        entry["step"] += 1
    return 0


def adam_step(list params not None, state, double lr, double beta1, double beta2, double eps,
              double weight_decay, bint decoupled, bint maximize):
    """One Adam or AdamW update of the parameters that have a gradient, in one kernel call.

    `state` maps a parameter to its "step", "exp_avg" and "exp_avg_sq", which are made on first use.
    Everything is checked before anything changes.
    """
    cdef double started = op_started()
    cdef list updated = [param for param in params if grad_of(expect_tensor("Adam", param)) is not None]
    if not updated:
        return
    cdef AdamSettings settings = AdamSettings(lr, beta1, beta2, eps, weight_decay, decoupled, maximize)
    cdef AdamTensor* runs = <AdamTensor*>PyMem_Malloc(len(updated) * sizeof(AdamTensor))
    if runs == NULL:
        raise MemoryError("Adam: cannot allocate the list of tensors")
    cdef list held = [None] * (HELD * len(updated)), copies = []
    cdef TensorBase x, dense
    cdef Py_ssize_t i
    try:
        for i in range(len(updated)):
            x = <TensorBase>updated[i]
            if not is_inexact(x.array.dtype):  # each part of a complex element counts as a parameter
                expect_floating("Adam", "a parameter", x)
            check_same_device("Adam", <TensorBase>updated[0], x)
            entry = state_of(x, state)
            step = entry["step"]
            dtype = moment_dtype(x)
            dense = raw_row_major(checked_like(x, "a gradient", grad_of(x)), dtype)
            mean = checked_like(x, "exp_avg", entry["exp_avg"])
            square = checked_like(x, "exp_avg_sq", entry["exp_avg_sq"])
            held[HELD * i], held[HELD * i + 1], held[HELD * i + 2] = entry, step, dense.buffer
            runs[i] = AdamTensor(
                run_to_update(x, dtype, held, HELD * i + 3, copies),
                dense.array.data,
                run_to_update(mean, dtype, held, HELD * i + 4, copies),
                run_to_update(square, dtype, held, HELD * i + 5, copies),
                element_count(&x.array) << is_complex(dtype),
                compute_dtype(dtype) if is_complex(dtype) else dtype,
                steps_taken(step) + 1,
            )
            if not runs[i].step >= 1:
                raise ArgumentError(f"Adam: the state's step must not be negative, got {step}")
        kernels_of(x).adam(runs, len(updated), &settings)
    finally:
        PyMem_Free(runs)
    for x, dense in copies:
        kernels_of(x).copy(&x.array, &dense.array)
    for i in range(len(updated)):
        count_step(held[HELD * i], held[HELD * i + 1])
    if started:
        report(started, "Adam", None, tuple(updated), ())


cdef list as_runs(str op, tuple tensors, bytearray room):
    """Writes an Array for each tensor's numbers into `room`. Returns the tensors or copies that own them."""
    cdef Array* run = <Array*><char*>room
    cdef list holders = []
    cdef TensorBase x
    for value in tensors:
        x = expect_tensor(op, value)
        check_same_device(op, tensors[0], x)
        dtype = x.array.dtype
        if not is_complex(dtype):
            expect_floating(op, "a tensor", x)
        x = raw_row_major(x, dtype)
        run.data, run.dtype = x.array.data, compute_dtype(dtype) if is_complex(dtype) else dtype
        run.ndim, run.shape[0], run.strides[0] = 1, element_count(&x.array) << is_complex(dtype), 1
        holders.append(x)
        run += 1
    return holders


def joint_norm(str op, tuple tensors not None):
    """The Euclidean norm of all the elements of one or more tensors, without a gradient."""
    cdef double started = op_started()
    cdef bytearray room = bytearray(len(tensors) * sizeof(Array))
    cdef list holders = as_runs(op, tensors, room)
    cdef TensorBase first = holders[0]
    cdef const Array* runs = <Array*><char*>room
    cdef DType dtype = runs[0].dtype
    for i in range(len(tensors)):
        dtype = common_dtype(dtype, runs[i].dtype)
    cdef Array no_axes
    no_axes.ndim = 0
    # A norm that overflowed float16 would scale every gradient to 0.
    cdef TensorBase norm = new_tensor(&no_axes, FLOAT32 if dtype == FLOAT16 else dtype, first.buffer.device)
    kernels_of(norm).joint_norm(&norm.array, runs, len(tensors))
    if started:
        report(started, "Norm", None, tensors, (norm,))
    return norm


def clip(str op, tuple tensors not None, TensorBase norm not None, double limit):
    """Scales one or more tensors, in place, by as much as takes the 0-d `norm` down to `limit`."""
    cdef double started = op_started()
    cdef bytearray room = bytearray(len(tensors) * sizeof(Array))
    cdef list holders = as_runs(op, tensors, room)
    cdef TensorBase x, dense = holders[0]
    norm = raw_operand_on(op, expect_floating(op, "the norm", norm), dense.buffer.device)
    for x in tensors:
        check_writable(op, x)
        x.buffer.version += 1
    kernels_of(norm).clip(<Array*><char*>room, len(tensors), &norm.array, limit)
    for x, dense in zip(tensors, holders):
        if dense is not x:
            kernels_of(x).copy(&x.array, &dense.array)
    if started:
        report(started, "Clip", None, tensors, ())
