"""Basic indexing, which gives views, and concatenation, which undoes it."""

cimport cython
from cpython.number cimport PyIndex_Check
from cpython.slice cimport PySlice_GetIndicesEx
from libc.stdint cimport int64_t

from lightgrad.errors import ArgumentError, OutOfRangeError, ShapeError

from lightgrad._core.kernels.array cimport Array, common_dtype, element_count, item_size
from lightgrad._core.kernels.codes cimport BOOL, UINT8, DType
from lightgrad._core.kernels.devices cimport device
from lightgrad._core.ops.regions cimport Region, record_view
from lightgrad._core.ops.views cimport expanded, new_view
from lightgrad._core.tape.actions cimport GradientSlots, Op, read_output_shape
from lightgrad._core.tape.observers cimport op_finished, op_started, report
from lightgrad._core.tape.recording cimport add_input, add_output, begin_record, needs_grad, recording
from lightgrad._core.tape.threads cimport grad_enabled
from lightgrad._core.tensor.base cimport check_same_device, expect_tensor, kernels_of, new_filled, new_tensor
from lightgrad._core.tensor.shapes cimport (
    append_axis, check_ndim, checked_count, copy_layout, dim_or_axis, parse_axis, parse_int, same_shape,
    same_strides, set_row_major, shape_of,
)


# A view in the making. Each step is taken twice: in the tensor, and in a row-major model for the gradient.
cdef struct Cut:
    Array source
    Array view
    int64_t offset
    Region region
    int axis  # the next one of the source


cdef inline void start_cut(Cut* cut, TensorBase x) noexcept:
    copy_layout(&cut.source, &x.array)
    copy_layout(&cut.region.whole, &x.array)
    set_row_major(&cut.region.whole)
    cut.view.ndim = cut.region.part.ndim = cut.axis = 0
    cut.offset = cut.region.offset = 0


cdef inline void take_element(Cut* cut, int64_t position) noexcept:
    cut.offset += position * cut.source.strides[cut.axis]
    cut.region.offset += position * cut.region.whole.strides[cut.axis]
    cut.axis += 1


cdef inline int take_range(Cut* cut, int64_t start, int64_t length, int64_t step) except -1:
    check_ndim("index", cut.view.ndim + 1)
    if length <= 1:
        step = 1
    append_axis(&cut.view, length, step * cut.source.strides[cut.axis])
    append_axis(&cut.region.part, length, step * cut.region.whole.strides[cut.axis])
    take_element(cut, start if length else 0)
    return 0


cdef inline int keep_axes(Cut* cut, int end) except -1:
    while cut.axis < end:
        take_range(cut, 0, cut.source.shape[cut.axis], 1)
    return 0


cdef inline TensorBase unrecorded_cut(Cut* cut, TensorBase x):
    keep_axes(cut, cut.source.ndim)
    if (
        cut.source.data != x.array.data or cut.source.dtype != x.array.dtype
        or not same_strides(&cut.source, &x.array)
    ):
        raise ArgumentError("index: the tensor's .data was replaced while its index was being read")
    cut.view.data, cut.view.dtype = cut.source.data, cut.source.dtype
    if element_count(&cut.view) != 0:
        cut.view.data += cut.offset * item_size(cut.view.dtype)
    return new_view(x, &cut.view)


cdef TensorBase finish_cut(Cut* cut, TensorBase x):
    cdef double started = op_started()
    cdef TensorBase out = unrecorded_cut(cut, x)
    if recording(x, None, None):
        record_view(out, x, &cut.region)
    op_finished(started, "Slice", out, x, None, None)
    return out


cdef int take_checked_element(str op, Cut* cut, object index) except -1:
    cdef int64_t position = parse_int(op, "an index", index), size = cut.source.shape[cut.axis]
    if not -size <= position < size:
        raise OutOfRangeError(f"{op}: index {position} is out of range for dim {cut.axis} of size {size}")
    take_element(cut, position + size if position < 0 else position)
    return 0


cdef inline bint is_integer(object item) noexcept:
    if type(item) is int:
        return True
    if isinstance(item, TensorBase):
        return (<TensorBase>item).array.ndim == 0 and (<TensorBase>item).array.dtype not in (BOOL, UINT8)
    return PyIndex_Check(item) and not isinstance(item, bool) and not hasattr(item, "__len__")


cdef TensorBase basic_index(TensorBase x, object index):
    """x[index] for ints, slices, None and Ellipsis. Returns None if the index holds anything else."""
    cdef tuple items = <tuple>index if type(index) is tuple else (index,)
    cdef Py_ssize_t named = 0, ellipses = 0, start, stop, step, length
    for item in items:
        if item is Ellipsis:
            ellipses += 1
        elif type(item) is slice or is_integer(item):
            named += 1
        elif item is not None:
            return None
    cdef Cut cut
    start_cut(&cut, x)
    if named > cut.source.ndim:
        raise OutOfRangeError(f"index: {named} indices are too many for shape {shape_of(&cut.source)}")
    if ellipses > 1:
        raise OutOfRangeError("index: only one Ellipsis (...) is allowed")
    for item in items:
        if item is Ellipsis:
            keep_axes(&cut, cut.axis + cut.source.ndim - named)
        elif item is None:
            check_ndim("index", cut.view.ndim + 1)
            append_axis(&cut.view, 1, 1)
            append_axis(&cut.region.part, 1, 1)
        elif type(item) is slice:
            PySlice_GetIndicesEx(item, cut.source.shape[cut.axis], &start, &stop, &step, &length)
            take_range(&cut, start, length, step)
        else:
            take_checked_element("index", &cut, item)
    return finish_cut(&cut, x)


cdef int start_cut_at(str op, Cut* cut, TensorBase x, object dim) except -1:
    start_cut(cut, x)
    if cut.source.ndim == 0:
        raise OutOfRangeError(f"{op}: a 0-d tensor has no dim {dim}")
    return keep_axes(cut, parse_axis(op, dim, cut.source.ndim))


def select(input, dim, index):
    """The view at `index` along `dim`, without that axis."""
    cdef TensorBase x = expect_tensor("select", input)
    cdef Cut cut
    start_cut_at("select", &cut, x, dim)
    take_checked_element("select", &cut, index)
    return finish_cut(&cut, x)


cpdef TensorBase narrow(input, dim, start, length):
    """The view of `length` elements from `start` along `dim`."""
    cdef TensorBase x = expect_tensor("narrow", input)
    cdef Cut cut
    start_cut_at("narrow", &cut, x, dim)
    cdef int64_t size = cut.source.shape[cut.axis]
    cdef int64_t first = parse_int("narrow", "start", start), count = parse_int("narrow", "length", length)
    if first < 0:
        first += size
    if not (0 <= first <= size and 0 <= count <= size - first):
        raise OutOfRangeError(
            f"narrow: start {start} and length {length} do not fit dim {dim} of size {size}"
        )
    take_range(&cut, first, count, 1)
    return finish_cut(&cut, x)


def diagonal(input, offset=0, dim1=0, dim2=1):
    """A view without `dim1` and `dim2`, and with their diagonal as its last axis. Offset 1 is above it."""
    cdef TensorBase x = expect_tensor("diagonal", input)
    cdef Cut cut
    start_cut(&cut, x)
    cdef int rows = parse_axis("diagonal", dim1, cut.source.ndim), axis
    cdef int columns = parse_axis("diagonal", dim2, cut.source.ndim)
    cdef int64_t shift = parse_int("diagonal", "offset", offset)
    if rows == columns:
        raise ArgumentError(f"diagonal: dims {dim1} and {dim2} are one axis of shape {shape_of(&cut.source)}")
    for axis in range(cut.source.ndim):
        if axis != rows and axis != columns:
            cut.axis = axis
            take_range(&cut, 0, cut.source.shape[axis], 1)
    cdef int64_t length = max(
        min(cut.source.shape[rows] + min(shift, 0), cut.source.shape[columns] - max(shift, 0)), 0
    )
    if length:
        cut.axis = columns if shift > 0 else rows
        take_element(&cut, shift if shift > 0 else -shift)
    append_axis(&cut.view, length, cut.source.strides[rows] + cut.source.strides[columns])
    append_axis(&cut.region.part, length, cut.region.whole.strides[rows] + cut.region.whole.strides[columns])
    cut.axis = cut.source.ndim
    return finish_cut(&cut, x)


@cython.final
cdef class Split(Op):
    """One entry for all the pieces, so that each element of the whole's gradient is written once."""

    cdef int axis

    cdef int propagate(self, GradientSlots grads) except -1:
        if not grads.wants(self, 0):
            return 0
        cdef list parts = [grads.incoming(self, piece) for piece in range(self.output_count)]
        cdef TensorBase zero = None
        cdef Array shaped
        for piece in range(self.output_count):
            if parts[piece] is not None:
                continue
            if zero is None:
                shaped.ndim = 0
                zero = new_filled(&shaped, self.outputs[0].dtype, <device>self.outputs[0].device, 0)
            read_output_shape(&self.outputs[piece], &shaped)
            parts[piece] = expanded(zero, &shaped)
        return grads.add(self, 0, joined(parts, self.axis))


def split(input, dim, list sizes not None):
    """Views of consecutive pieces along `dim`, whose sizes add up to its length."""
    cdef double started = op_started()
    cdef TensorBase x = expect_tensor("split", input), piece
    cdef Cut whole, cut
    start_cut_at("split", &whole, x, dim)
    cdef int64_t start = 0, length = whole.source.shape[whole.axis], count
    cdef list pieces = []
    for size in tuple(sizes):
        count = parse_int("split", "a size", size)
        if not 0 <= count <= length - start:
            break
        cut = whole
        take_range(&cut, start, count, 1)
        pieces.append(unrecorded_cut(&cut, x))
        start += count
    if start != length or len(pieces) != len(sizes):
        raise ShapeError(f"split: cannot cut dim {dim} of size {length} by {sizes}")
    cdef Split action
    if pieces and recording(x, None, None):
        action = Split.__new__(Split)
        action.axis = whole.axis
        begin_record(action, 1, len(pieces))
        add_input(action, x)
        for piece in pieces:
            add_output(action, piece, True)
    if started:
        report(started, "Split", None, tuple(pieces), (x,))
    return tuple(pieces)


@cython.final
cdef class Cat(Op):
    cdef int axis
    cdef list bounds  # operand i fills [bounds[i], bounds[i + 1]) of the axis; empty vectors come last

    cdef TensorBase derivative(self, int operand, TensorBase grad):
        if operand + 1 >= len(self.bounds):
            return narrow(grad, self.axis, 0, 0).flatten()
        return narrow(grad, self.axis, self.bounds[operand], self.bounds[operand + 1] - self.bounds[operand])


def cat(tensors, dim=None, *, axis=None):
    """Joins tensors along an existing axis, by default the first."""
    dim = dim_or_axis("cat", dim, axis)
    return joined(tensors, 0 if dim is None else dim)


cdef inline bint is_empty_vector(TensorBase x) noexcept:
    return x.array.ndim == 1 and x.array.shape[0] == 0


cdef TensorBase joined(object tensors, object dim):
    cdef double started = op_started()
    if not isinstance(tensors, (tuple, list)):
        raise TypeError(f"cat: expected a list or tuple of tensors, got {type(tensors).__name__}")
    cdef list parts = [expect_tensor("cat", tensor) for tensor in tensors]
    if not parts:
        raise ArgumentError("cat: needs at least one tensor")
    cdef TensorBase part
    cdef DType dtype = BOOL
    for part in parts:
        dtype = common_dtype(dtype, part.array.dtype)
    # PyTorch lets an empty 1-D tensor join anything, and programs start accumulating from one.
    cdef list bare = [part for part in parts if is_empty_vector(part)]
    if 0 < len(bare) < len(parts):
        parts = [part for part in parts if not is_empty_vector(part)]
    else:
        bare = []

    cdef Array shaped, window
    cdef TensorBase first = parts[0]
    copy_layout(&shaped, &first.array)
    if shaped.ndim == 0:
        raise ShapeError("cat: cannot join 0-d tensors; use stack")
    cdef int axis = parse_axis("cat", dim, shaped.ndim)
    cdef bint any_needs_grad = False
    bounds = [0]
    shaped.shape[axis] = 0
    for part in parts:
        copy_layout(&window, &part.array)
        window.shape[axis] = shaped.shape[axis]
        if not same_shape(&window, &shaped):
            raise ShapeError(
                f"cat: shapes {shape_of(&first.array)} and {shape_of(&part.array)} differ outside dim {axis}"
            )
        check_same_device("cat", first, part)
        shaped.shape[axis] += part.array.shape[axis]
        checked_count(&shaped)
        bounds.append(shaped.shape[axis])
        any_needs_grad |= needs_grad(part)

    cdef TensorBase out = new_tensor(&shaped, dtype, first.buffer.device)
    copy_layout(&window, &out.array)
    for part in parts if element_count(&shaped) else ():
        window.shape[axis] = part.array.shape[axis]
        kernels_of(out).copy(&window, &part.array)
        window.data += window.shape[axis] * window.strides[axis] * item_size(dtype)

    for part in bare:
        any_needs_grad |= needs_grad(part)
    parts += bare
    cdef Cat action
    if any_needs_grad and grad_enabled():
        action = Cat.__new__(Cat)
        action.axis, action.bounds = axis, bounds
        begin_record(action, len(parts), 1)
        for part in parts:
            add_input(action, part)
        add_output(action, out, True)
    if started:
        report(started, "Cat", None, (out,), tuple(parts))
    return out
