"""The per-parameter loops of the optimizers and of gradient clipping."""

from cpython.dict cimport PyDict_Next
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport int64_t

from collections import defaultdict

from lightgrad.errors import ArgumentError, ShapeError

from lightgrad._core.kernels.array cimport (
    Array, common_dtype, compute_dtype, element_count, is_complex, is_inexact,
)
from lightgrad._core.kernels.codes cimport ADD, FLOAT16, FLOAT32, DType
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.kernels.table cimport AdamSettings, AdamTensor
from lightgrad._core.ops.operands cimport check_matches, expect_floating
from lightgrad._core.tape.actions cimport GradientHolder
from lightgrad._core.tape.observers cimport op_started, report
from lightgrad._core.tensor.base cimport (
    TensorBase, check_same_device, check_writable, expect_tensor, kernels_of, new_filled, new_tensor,
    raw_operand_on, raw_row_major,
)
from lightgrad._core.tensor.shapes cimport same_shape, shape_of
from lightgrad._core.tensor.storage cimport Buffer

cdef type usual_state = defaultdict

cdef enum:
    HELD = 6  # objects that an update keeps for each parameter: its state, its step and four buffers

# Another thread may drop them while the kernel runs. A list would cost a small model's update a tenth.
cdef struct Held:
    PyObject** objects
    Py_ssize_t count


cdef inline TensorBase grad_of(TensorBase param):
    if param.holder is None:
        return None
    return (<GradientHolder>param.holder).grad


def clear_grads(list params not None):
    """Sets each `.grad` to None."""
    for param in params:
        holder = expect_tensor("zero_grad", param).holder
        if holder is not None:
            (<GradientHolder>holder).set_grad(None)


cdef inline DType moment_dtype(TensorBase param) noexcept:
    """The squares of ordinary gradients are too small for float16."""
    return FLOAT32 if param.array.dtype == FLOAT16 else param.array.dtype


cdef inline void hold(Held* held, object value) noexcept:
    Py_INCREF(value)
    held.objects[held.count] = <PyObject*>value
    held.count += 1


cdef inline object next_value(object table, Py_ssize_t* position, object key):
    """The value in a dict's next item if that has this very key, or else None. It saves a look-up."""
    cdef PyObject* found
    cdef PyObject* value
    if type(table) is dict or type(table) is usual_state:
        if PyDict_Next(table, position, &found, &value) and found == <PyObject*>key:
            return <object>value
    return None


cdef inline object member(object entry, Py_ssize_t* position, str key):
    value = next_value(entry, position, key)
    return entry[key] if value is None else value


cdef inline bint is_ready(TensorBase x, TensorBase param, DType dtype) noexcept:
    """Whether the kernel can work on x as it is. An odd stride on an axis of size 1 takes the long way."""
    cdef int64_t stride = 1
    cdef int axis
    if x.array.dtype != dtype or x.array.ndim != param.array.ndim:
        return False
    for axis in range(x.array.ndim - 1, -1, -1):
        if x.array.shape[axis] != param.array.shape[axis] or x.array.strides[axis] != stride:
            return False
        stride *= x.array.shape[axis]
    return x.buffer.device is param.buffer.device and not x.buffer.readonly


cdef TensorBase made_ready(TensorBase x, str role, TensorBase param, DType dtype, list copies):
    """x, or a copy that the kernel can work on. If it is to be written back, it is added to `copies`."""
    if role is not None and (x.array.dtype != dtype or x.buffer.device is not param.buffer.device):
        check_matches("Adam", role, x, "its parameter", param)
    if not same_shape(&x.array, &param.array):
        raise ShapeError(
            f"Adam: {role} has shape {shape_of(&x.array)}, its parameter {shape_of(&param.array)}"
        )
    cdef TensorBase dense = raw_row_major(x, dtype)
    if copies is not None:
        check_writable("Adam", x)
        if dense is not x:
            copies.append((x, dense))
            x.buffer.version += 1
    return dense


cdef inline char* run_of(TensorBase x, str role, TensorBase param, DType dtype, Held* held,
                         list copies) except NULL:
    """x's elements in row-major order and in `dtype`. Without `copies`, they are only to be read."""
    if not is_ready(x, param, dtype):
        x = made_ready(x, role, param, dtype, copies)
    hold(held, x.buffer)
    x.buffer.version += copies is not None
    return x.array.data


cdef object state_of(TensorBase param, object state, Py_ssize_t* position):
    cdef Array no_axes
    no_axes.ndim = 0
    entry = next_value(state, position, param)
    if entry is None:
        entry = (<dict>state).get(param) if type(state) is usual_state else state.get(param)
    if entry is None:
        entry = state[param] = {}
    if not entry:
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


cdef inline const Array* number_at(Array* number, float* place) noexcept:
    number.data, number.dtype, number.ndim = <char*>place, FLOAT32, 0
    return number


cdef inline int64_t steps_taken(object step) except? -1:
    if not is_counter(step):
        return int(step)
    cdef float count
    cdef Array number
    CPU.kernels.copy(number_at(&number, &count), &(<TensorBase>step).array)
    return <int64_t>count if abs(count) < 2.0 ** 62 else int(count)


cdef inline int count_step(object entry, object step) except -1:
    cdef float one = 1
    cdef Array number
    if is_counter(step):
        CPU.kernels.binary(
            ADD, FLOAT32, &(<TensorBase>step).array, &(<TensorBase>step).array, number_at(&number, &one)
        )
        (<TensorBase>step).buffer.version += 1
    else:
        entry["step"] += 1
    return 0


cdef inline int describe(AdamTensor* run, TensorBase x, object entry, Held* held, list copies) except -1:
    cdef DType dtype = moment_dtype(x)
    cdef Py_ssize_t position = 0
    step = member(entry, &position, "step")
    hold(held, entry)
    hold(held, step)
    mean = expect_tensor("Adam", member(entry, &position, "exp_avg"))
    square = expect_tensor("Adam", member(entry, &position, "exp_avg_sq"))
    run.grad = run_of(expect_tensor("Adam", grad_of(x)), "a gradient", x, dtype, held, None)
    run.exp_avg = run_of(mean, "exp_avg", x, dtype, held, copies)
    run.exp_avg_sq = run_of(square, "exp_avg_sq", x, dtype, held, copies)
    run.param = run_of(x, None, x, dtype, held, copies)
    run.size = element_count(&x.array) << is_complex(dtype)  # each part counts as a parameter
    run.dtype = compute_dtype(dtype) if is_complex(dtype) else dtype
    run.step = steps_taken(step) + 1
    if not run.step >= 1:
        raise ArgumentError(f"Adam: the state's step must not be negative, got {step}")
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
    cdef Py_ssize_t i, count = len(updated), position = 0
    cdef AdamTensor* runs = <AdamTensor*>PyMem_Malloc(count * (sizeof(AdamTensor) + HELD * sizeof(PyObject*)))
    if runs == NULL:
        raise MemoryError("Adam: cannot allocate the list of tensors")
    cdef Held held = Held(<PyObject**>(runs + count), 0)
    cdef list copies = []
    cdef TensorBase x, dense, first = <TensorBase>updated[0]
    try:
        for i in range(count):
            x = <TensorBase>updated[i]
            if not is_inexact(x.array.dtype):
                expect_floating("Adam", "a parameter", x)
            check_same_device("Adam", first, x)
            describe(runs + i, x, state_of(x, state, &position), &held, copies)
        kernels_of(first).adam(runs, count, &settings)
        for x, dense in copies:
            kernels_of(x).copy(&x.array, &dense.array)
        for i in range(count):
            count_step(<object>held.objects[HELD * i], <object>held.objects[HELD * i + 1])
    finally:
        for i in range(held.count):
            Py_XDECREF(held.objects[i])
        PyMem_Free(runs)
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
