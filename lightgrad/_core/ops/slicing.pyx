"""Basic indexing, which gives views, and splitting and joining."""

cimport cython
from cpython.number cimport PyIndex_Check
from cpython.slice cimport PySlice_GetIndicesEx
from libc.stdint cimport int64_t

from collections.abc import Sequence

from lightgrad.errors import ArgumentError, OutOfRangeError, ShapeError

from lightgrad._core.kernels.array cimport Array, common_dtype, element_count, item_size
from lightgrad._core.kernels.codes cimport BOOL, UINT8, DType
from lightgrad._core.kernels.devices cimport device
from lightgrad._core.ops.regions cimport Region, record_view
from lightgrad._core.ops.views cimport expanded, new_view
from lightgrad._core.tape.actions cimport GradientSlots, Op, read_output_shape
from lightgrad._core.tape.gradients cimport Gradients, batch_axes, put_axis_first
from lightgrad._core.tape.observers cimport op_finished, op_started, report
from lightgrad._core.tape.recording cimport add_input, add_output, begin_record, needs_grad, recording
from lightgrad._core.tape.threads cimport grad_enabled
from lightgrad._core.tensor.base cimport check_same_device, expect_tensor, kernels_of, new_filled, new_tensor
from lightgrad._core.tensor.shapes cimport (
    append_axis, check_ndim, checked_count, copy_layout, dim_or_axis, parse_axis, parse_int, same_shape,
    same_strides, set_row_major, shape_of,
)


cdef enum:
    MOST_PIECES = 1 << 24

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
    cut.region.part.dtype = x.array.dtype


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


cdef TensorBase finish_cut(Cut* cut, TensorBase x):
    cdef double started = op_started()
    keep_axes(cut, cut.source.ndim)
    if (
        cut.source.data != x.array.data or cut.source.dtype != x.array.dtype
        or not same_strides(&cut.source, &x.array)
    ):
        raise ArgumentError("index: the tensor's .data was replaced while its index was being read")
    cut.view.data, cut.view.dtype = cut.source.data, cut.source.dtype
    if element_count(&cut.view) != 0:
        cut.view.data += cut.offset * item_size(cut.view.dtype)
    cdef TensorBase out = new_view(x, &cut.view)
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
cdef class Cat(Op):
    cdef int axis
    cdef list bounds  # operand i fills [bounds[i], bounds[i + 1]) of the axis; empty vectors come last

    cdef TensorBase derivative(self, int operand, TensorBase grad):
        cdef int lead = batch_axes(self, grad)
        if operand + 1 >= len(self.bounds):
            return narrow(grad, self.axis + lead, 0, 0).flatten(lead)
        cdef int64_t start = self.bounds[operand], stop = self.bounds[operand + 1]
        cdef Cut cut
        start_cut(&cut, grad)
        keep_axes(&cut, self.axis + lead)
        take_range(&cut, start, stop - start, 1)
        return finish_cut(&cut, grad)


def cat(tensors, dim=None, *, axis=None):
    """Joins tensors along an existing axis, by default the first."""
    dim = dim_or_axis("cat", dim, axis)
    return joined(tensors, 0 if dim is None else dim)


cdef inline bint is_empty_vector(TensorBase x) noexcept:
    return x.array.ndim == 1 and x.array.shape[0] == 0


cdef list tensor_list(str op, object tensors):
    if not isinstance(tensors, (tuple, list)):
        raise TypeError(f"{op}: expected a list or tuple of tensors, got {type(tensors).__name__}")
    return [expect_tensor(op, tensor) for tensor in tensors]


cdef bint recording_any(list parts) except -1:
    cdef bint any_needs_grad = False
    for part in parts:
        any_needs_grad |= needs_grad(<TensorBase>part)
    return any_needs_grad and grad_enabled()


cdef int record_join(Op action, TensorBase out, list parts) except -1:
    begin_record(action, len(parts), 1)
    for part in parts:
        add_input(action, <TensorBase>part)
    return add_output(action, out, True)


cdef TensorBase joined(object tensors, object dim):
    cdef double started = op_started()
    cdef list parts = tensor_list("cat", tensors)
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

    cdef TensorBase out = new_tensor(&shaped, dtype, first.buffer.device)
    copy_layout(&window, &out.array)
    for part in parts if element_count(&shaped) else ():
        window.shape[axis] = part.array.shape[axis]
        kernels_of(out).copy(&window, &part.array)
        window.data += window.shape[axis] * window.strides[axis] * item_size(dtype)

    parts += bare
    cdef Cat action
    if recording_any(parts):
        action = Cat.__new__(Cat)
        action.axis, action.bounds = axis, bounds
        record_join(action, out, parts)
    if started:
        report(started, "Cat", None, (out,), tuple(parts))
    return out


@cython.final
cdef class Stack(Op):
    cdef int axis

    cdef TensorBase derivative(self, int operand, TensorBase grad):
        cdef Cut cut
        start_cut(&cut, grad)
        keep_axes(&cut, self.axis + batch_axes(self, grad))
        take_element(&cut, operand)
        return finish_cut(&cut, grad)


def stack(tensors, dim=None, *, axis=None):
    """Joins tensors of one shape along a new axis, by default the first."""
    dim = dim_or_axis("stack", dim, axis)
    return stacked(tensor_list("stack", tensors), 0 if dim is None else parse_int("stack", "dim", dim))


cdef TensorBase stacked(list parts, int64_t dim):
    cdef double started = op_started()
    if not parts:
        raise ShapeError("stack: needs at least one tensor")
    cdef TensorBase first = parts[0], part
    cdef DType dtype = BOOL
    for part in parts:
        if not same_shape(&part.array, &first.array):
            shapes = sorted({shape_of(&(<TensorBase>x).array) for x in parts})
            raise ShapeError(f"stack: needs tensors of one shape, got shapes {shapes}")
        check_same_device("stack", first, part)
        dtype = common_dtype(dtype, part.array.dtype)
    check_ndim("stack", first.array.ndim + 1)
    cdef int axis = parse_axis("stack", dim, first.array.ndim + 1), own
    cdef Array shaped, window
    shaped.ndim = 0
    for own in range(first.array.ndim + 1):
        append_axis(&shaped, len(parts) if own == axis else first.array.shape[own - (own > axis)], 0)

    cdef TensorBase out = new_tensor(&shaped, dtype, first.buffer.device)
    copy_layout(&window, &out.array)
    drop_axis(&window, axis)
    for part in parts if element_count(&shaped) else ():
        kernels_of(out).copy(&window, &part.array)
        window.data += out.array.strides[axis] * item_size(dtype)

    cdef Stack action
    if recording_any(parts):
        action = Stack.__new__(Stack)
        action.axis = axis
        record_join(action, out, parts)
    if started:
        report(started, "Stack", None, (out,), tuple(parts))
    return out


cdef inline void drop_axis(Array* array, int axis) noexcept:
    array.ndim -= 1
    for axis in range(axis, array.ndim):
        array.shape[axis], array.strides[axis] = array.shape[axis + 1], array.strides[axis + 1]


@cython.final
cdef class Split(Op):
    """One entry for all pieces, so that their gradients are joined in one pass, also under create_graph."""

    cdef int axis
    cdef bint keeps_axis

    cdef int propagate(self, GradientSlots grads) except -1:
        if not grads.wants(self, 0):
            return 0
        cdef list parts = [grads.incoming(self, output) for output in range(self.output_count)]
        cdef TensorBase zero = None
        cdef Array shaped
        cdef int64_t batch = (<Gradients>grads).batch
        cdef int piece, axis = self.axis + (batch != 0)
        for piece in range(self.output_count):
            if parts[piece] is None:
                if zero is None:
                    shaped.ndim = 0
                    zero = new_filled(&shaped, self.outputs[0].dtype, <device>self.outputs[0].device, 0)
                read_output_shape(&self.outputs[piece], &shaped)
                if batch:
                    put_axis_first(&shaped, batch, 0)
                parts[piece] = expanded(zero, &shaped)
        return grads.add(self, 0, joined(parts, axis) if self.keeps_axis else stacked(parts, axis))


cdef tuple pieces_of(TensorBase x, int axis, list sizes, bint keeps_axis):
    """Consecutive views along an axis. There is at least one size, and they add up to its length."""
    cdef double started = op_started()
    cdef Array layout
    copy_layout(&layout, &x.array)
    cdef int64_t step = layout.strides[axis] * item_size(layout.dtype) * (element_count(&layout) != 0)
    cdef int64_t size, start = 0
    cdef list pieces = []
    if not keeps_axis:
        drop_axis(&layout, axis)
    for size in sizes:
        if keeps_axis:
            layout.shape[axis] = size
        layout.data = x.array.data + (start * step if size else 0)
        pieces.append(new_view(x, &layout))
        start += size
    cdef Split action
    if recording(x, None, None):
        action = Split.__new__(Split)
        action.axis, action.keeps_axis = axis, keeps_axis
        begin_record(action, 1, len(pieces))
        add_input(action, x)
        for piece in pieces:
            add_output(action, <TensorBase>piece, True)
    if started:
        report(started, "Split", None, tuple(pieces), (x,))
    return tuple(pieces)


cdef int existing_axis(str op, TensorBase x, object dim) except -1:
    dim = 0 if dim is None else parse_int(op, "dim", dim)  # first: an `__index__` could change x
    if x.array.ndim == 0:
        raise OutOfRangeError(f"{op}: a 0-d tensor has no dim {dim}")
    return parse_axis(op, dim, x.array.ndim)


cdef list equal_sizes(str op, int64_t count, int64_t size):
    if count > MOST_PIECES:  # an empty or expanded axis can be any length
        raise ShapeError(f"{op}: {count:,} pieces are more than the limit of {<int>MOST_PIECES:,}")
    return [size] * count


cdef list sizes_up_to(str op, int64_t size, int64_t length):
    """Both are positive."""
    cdef list sizes = equal_sizes(op, (length - 1) // size + 1, size)
    sizes[len(sizes) - 1] = (length - 1) % size + 1
    return sizes


def split(tensor, split_size_or_sections, dim=0):
    """Views of consecutive pieces along `dim`: of one size (the last may be shorter), or of those given."""
    cdef TensorBase x = expect_tensor("split", tensor)
    given = split_size_or_sections
    cdef bint listed = type(given) is not int and isinstance(given, Sequence)
    cdef list sizes = [parse_int("split", "a size", size) for size in (given if listed else (given,))]
    cdef int axis = existing_axis("split", x, dim)
    cdef int64_t length = x.array.shape[axis]
    if not listed and sizes[0] > 0:
        sizes = sizes_up_to("split", sizes[0], length) if length else [0]
    if sum(sizes) != length or min(sizes, default=0) < 0:
        raise ShapeError(f"split: cannot cut dim {dim} of size {length} by {given}")
    return pieces_of(x, axis, sizes, True) if sizes else ()


def chunk(input, chunks, dim=None, *, axis=None):
    """At most `chunks` views of equal size along `dim`, by default the first; the last may be shorter."""
    cdef TensorBase x = expect_tensor("chunk", input)
    cdef int64_t count = parse_int("chunk", "chunks", chunks)
    cdef int along = existing_axis("chunk", x, dim_or_axis("chunk", dim, axis))
    cdef int64_t length = x.array.shape[along]
    if count < 1:
        raise ArgumentError(f"chunk: chunks must be at least 1, got {chunks}")
    if length == 0:
        return pieces_of(x, along, equal_sizes("chunk", count, 0), True)
    return pieces_of(x, along, sizes_up_to("chunk", (length - 1) // count + 1, length), True)


def unbind(input, dim=None, *, axis=None):
    """The views at each index along `dim`, by default the first."""
    cdef TensorBase x = expect_tensor("unbind", input)
    cdef int along = existing_axis("unbind", x, dim_or_axis("unbind", dim, axis))
    cdef int64_t length = x.array.shape[along]
    return pieces_of(x, along, equal_sizes("unbind", length, 1), False) if length else ()
