"""Ops that keep every element: copies, and views with another shape or order of axes."""

cimport cython
from libc.stdint cimport int64_t

import warnings

from lightgrad._core.tensor import formats
from lightgrad.errors import ArgumentError, AutogradError, DTypeError, ShapeError

from lightgrad._core.kernels.array cimport (
    MAX_DIMS, common_dtype, compute_dtype, element_count, is_complex, is_inexact, is_wide_float, item_size,
)
from lightgrad._core.kernels.codes cimport BOOL, COMPLEX64
from lightgrad._core.kernels.devices cimport parse_device
from lightgrad._core.kernels.dtypes cimport dtype as ElementType, dtype_of, parse_dtype
from lightgrad._core.tape.actions cimport Op, read_operand_shape
from lightgrad._core.tape.gradients cimport batch_axes, put_axis_first
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tape.recording cimport forget_entry, needs_grad, record, recording, tape_ops
from lightgrad._core.tape.threads cimport grad_enabled
from lightgrad._core.tensor.base cimport (
    alias_of, expect_tensor, is_in_format, kernels_of, new_in_format, new_tensor, raw_copy, raw_moved,
    set_base, tensor_over,
)
from lightgrad._core.tensor.shapes cimport (
    append_axis, broadcasts_to, check_ndim, checked_count, copy_layout, dim_or_axis, find_view_strides,
    parse_axes, parse_axis, parse_int, parse_ints, positional_or_named, set_row_major, shape_of,
)


cdef TensorBase new_view(TensorBase x, const Array* layout):
    """A view of x's buffer that follows in-place writes. The caller records how it was made."""
    cdef bint cut_off = needs_grad(x) and not grad_enabled()
    cdef TensorBase view = tensor_over(x.buffer, layout)
    set_base(view, x)
    view.cut_off |= cut_off
    return view


@cython.final
cdef class Copy(Op):
    cdef TensorBase derivative(self, int operand, TensorBase grad):
        return grad


cdef TensorBase copied(TensorBase x, DType dtype):
    return copied_into(x, new_tensor(&x.array, dtype, x.buffer.device))


cdef inline TensorBase copied_into(TensorBase x, TensorBase out):
    cdef double started = op_started()
    kernels_of(x).copy(&out.array, &x.array)
    if is_inexact(out.array.dtype) and recording(x, None, None):
        record(Copy.__new__(Copy), out, x, None, None)
    op_finished(started, "Copy", out, x, None, None)
    return out


cdef TensorBase moved(TensorBase x, device place):
    if x.buffer.device is place:
        return x
    cdef double started = op_started()
    cdef TensorBase out = raw_moved(x, place)
    if recording(x, None, None):
        record(Copy.__new__(Copy), out, x, None, None)
    op_finished(started, "Copy", out, x, None, None)
    return out


@cython.final
cdef class Reshape(Op):
    cdef TensorBase derivative(self, int operand, TensorBase grad):
        cdef Array shaped
        read_operand_shape(self, 0, &shaped)
        if batch_axes(self, grad):
            put_axis_first(&shaped, grad.array.shape[0], 0)
        return reshaped(grad, &shaped)


cdef TensorBase reshaped(TensorBase x, const Array* shaped):
    """A view if the strides allow it, else a copy. `shaped` has as many elements as x."""
    cdef double started = op_started()
    cdef Array layout
    cdef TensorBase out
    copy_layout(&layout, &x.array)
    layout.ndim = 0
    cdef int axis
    for axis in range(shaped.ndim):
        append_axis(&layout, shaped.shape[axis], 0)
    if find_view_strides(&layout, &x.array):
        out = new_view(x, &layout)
    else:
        out = raw_copy(x, x.array.dtype)
        layout.data = out.array.data
        set_row_major(&layout)
        copy_layout(&out.array, &layout)
    if recording(x, None, None):
        record(Reshape.__new__(Reshape), out, x, None, None)
    op_finished(started, "Reshape", out, x, None, None)
    return out


cdef TensorBase flattened_to_rows(TensorBase x):
    """(..., n) -> (rows, n)"""
    if x.array.ndim == 2:
        return x
    cdef Array shaped
    cdef int axis
    shaped.ndim, shaped.shape[0], shaped.shape[1] = 2, 1, x.array.shape[x.array.ndim - 1]
    for axis in range(x.array.ndim - 1):
        shaped.shape[0] *= x.array.shape[axis]
    return reshaped(x, &shaped)


cdef TensorBase with_axis(TensorBase x, int axis):
    check_ndim("unsqueeze", x.array.ndim + 1)
    cdef Array shaped
    cdef int i
    shaped.ndim = 0
    for i in range(x.array.ndim + 1):
        append_axis(&shaped, 1 if i == axis else x.array.shape[i - (i > axis)], 0)
    return reshaped(x, &shaped)


cdef TensorBase without_axes(TensorBase x, int mask):
    """Drops those of the axes in `mask` that have size 1."""
    cdef Array shaped
    cdef int axis
    shaped.ndim = 0
    for axis in range(x.array.ndim):
        if x.array.shape[axis] != 1 or not mask >> axis & 1:
            append_axis(&shaped, x.array.shape[axis], 0)
    return reshaped(x, &shaped)


@cython.final
cdef class Permute(Op):
    cdef int inverse[MAX_DIMS]

    cdef TensorBase derivative(self, int operand, TensorBase grad):
        cdef int order[MAX_DIMS]
        cdef int axis, lead = batch_axes(self, grad)
        for axis in range(grad.array.ndim):
            order[axis] = 0 if axis < lead else self.inverse[axis - lead] + lead
        return permuted(grad, order)


cdef TensorBase permuted(TensorBase x, const int* order):
    cdef double started = op_started()
    cdef Array layout
    cdef int axis
    cdef Permute action
    layout.data, layout.dtype, layout.ndim = x.array.data, x.array.dtype, 0
    for axis in range(x.array.ndim):
        append_axis(&layout, x.array.shape[order[axis]], x.array.strides[order[axis]])
    cdef TensorBase out = new_view(x, &layout)
    if recording(x, None, None):
        action = Permute.__new__(Permute)
        for axis in range(layout.ndim):
            action.inverse[order[axis]] = axis
        record(action, out, x, None, None)
    op_finished(started, "Permute", out, x, None, None)
    return out


cdef TensorBase swapped(TensorBase x, int first, int second):
    cdef int order[MAX_DIMS]
    cdef int axis
    for axis in range(MAX_DIMS):
        order[axis] = axis
    order[first], order[second] = second, first
    return permuted(x, order)


@cython.final
cdef class Expand(Op):
    cdef TensorBase derivative(self, int operand, TensorBase grad):
        return grad


cdef TensorBase expanded(TensorBase x, const Array* shaped):
    """x, which broadcasts to the shape of `shaped`, as a view of that shape."""
    cdef double started = op_started()
    cdef Array layout
    cdef int axis, own
    layout.data, layout.dtype, layout.ndim = x.array.data, x.array.dtype, 0
    for axis in range(shaped.ndim):
        own = axis - (shaped.ndim - x.array.ndim)
        if own >= 0 and x.array.shape[own] == shaped.shape[axis]:
            append_axis(&layout, shaped.shape[axis], x.array.strides[own])
        else:
            append_axis(&layout, shaped.shape[axis], 0)
    checked_count(&layout)
    cdef TensorBase out = new_view(x, &layout)
    if recording(x, None, None):
        record(Expand.__new__(Expand), out, x, None, None)
    op_finished(started, "Expand", out, x, None, None)
    return out


@cython.final
cdef class ViewAsReal(Op):
    cdef TensorBase derivative(self, int operand, TensorBase grad):
        return view_as_complex(grad if holds_pairs(grad) else copied(grad, grad.array.dtype))


@cython.final
cdef class ViewAsComplex(Op):
    cdef TensorBase derivative(self, int operand, TensorBase grad):
        return view_as_real(grad)


cdef TensorBase regrouped(TensorBase x, const Array* layout, str name, type action):
    cdef double started = op_started()
    cdef TensorBase out = new_view(x, layout)
    if recording(x, None, None):
        record(action.__new__(action), out, x, None, None)
    op_finished(started, name, out, x, None, None)
    return out


cdef bint holds_pairs(TensorBase x) noexcept:
    """For a last axis of 2: whether each pair lies where a complex element could."""
    cdef int axis, last = x.array.ndim - 1
    cdef int64_t odd = (x.array.data - x.buffer.data) // item_size(x.array.dtype)
    for axis in range(last):
        odd |= x.array.strides[axis] * (x.array.shape[axis] > 1)
    return (x.array.strides[last] == 1 and not odd & 1) or element_count(&x.array) == 0


def view_as_real(input):
    """A view of a complex tensor with a new last axis: the real part, and the imaginary part."""
    cdef TensorBase x = expect_tensor("view_as_real", input)
    if not is_complex(x.array.dtype):
        raise DTypeError(f"view_as_real: needs a complex tensor, got {dtype_of(x.array.dtype)}")
    check_ndim("view_as_real", x.array.ndim + 1)
    cdef Array layout = x.array
    cdef int axis
    layout.dtype = compute_dtype(layout.dtype)
    for axis in range(layout.ndim):
        layout.strides[axis] *= 2
    append_axis(&layout, 2, 1)
    return regrouped(x, &layout, "ViewAsReal", ViewAsReal)


def view_as_complex(input):
    """The inverse of `view_as_real`, for float32 or float64."""
    cdef TensorBase x = expect_tensor("view_as_complex", input)
    cdef Array layout = x.array
    cdef int axis
    if not is_wide_float(layout.dtype):
        raise DTypeError(f"view_as_complex: needs float32 or float64, got {dtype_of(layout.dtype)}")
    if layout.ndim == 0 or layout.shape[layout.ndim - 1] != 2 or not holds_pairs(x):
        raise ShapeError(
            f"view_as_complex: needs a last axis of size 2 and stride 1, and even strides and offset; "
            f"got shape {shape_of(&layout)} and strides {input.stride()}"
        )
    layout.dtype, layout.ndim = common_dtype(layout.dtype, COMPLEX64), layout.ndim - 1
    for axis in range(layout.ndim):
        layout.strides[axis] //= 2
    return regrouped(x, &layout, "ViewAsComplex", ViewAsComplex)


cdef object clone_for_tape(object x):
    return copied(<TensorBase>x, (<TensorBase>x).array.dtype)


tape_ops.clone = clone_for_tape


cdef int parse_new_shape(str op, TensorBase x, object sizes, Array* shaped) except -1:
    """Reads a shape with as many elements as x; one size may be -1."""
    shaped.ndim = parse_ints(op, "a size", sizes, shaped.shape)
    cdef Array asked = shaped[0]
    cdef int axis, open_axis = -1
    for axis in range(shaped.ndim):
        if shaped.shape[axis] == -1 and open_axis < 0:
            open_axis, shaped.shape[axis] = axis, 1
        elif shaped.shape[axis] < 0:
            raise ShapeError(f"{op}: shape {shape_of(&asked)} may have one -1 and no other negative size")
    cdef int64_t known = checked_count(shaped), count = element_count(&x.array)
    if open_axis >= 0 and known != 0 and count % known == 0:
        shaped.shape[open_axis] = count // known
    elif open_axis >= 0 or known != count:
        raise ShapeError(
            f"{op}: cannot give shape {shape_of(&asked)} to the {count} elements of shape "
            f"{shape_of(&x.array)}"
        )
    return 0


def reshape(input, *sizes, shape=None):
    """The same elements in another shape: a view if the strides allow it, else a copy. One size may be -1."""
    cdef TensorBase x = expect_tensor("reshape", input)
    cdef Array shaped
    parse_new_shape("reshape", x, positional_or_named("reshape", "shape", sizes, shape), &shaped)
    return reshaped(x, &shaped)


cdef TensorBase reinterpreted(TensorBase x, DType dtype):
    cdef Array layout = x.array
    cdef int64_t old = item_size(layout.dtype), new = item_size(dtype)
    cdef int axis, last = layout.ndim - 1
    cdef bint fits = <size_t>layout.data % min(new, 8) == 0 or element_count(&layout) == 0
    if dtype == layout.dtype:
        return reshaped(x, &layout)
    layout.dtype = dtype
    if old != new:
        fits &= last >= 0 and (layout.strides[last] == 1 or layout.shape[last] <= 1)
        fits = fits and layout.shape[last] * old % new == 0
        for axis in range(last):
            fits &= layout.strides[axis] * old % new == 0 or layout.shape[axis] <= 1
            layout.strides[axis] = layout.strides[axis] * old // new
        if fits:
            layout.shape[last], layout.strides[last] = layout.shape[last] * old // new, 1
    if not fits:
        raise ShapeError(
            f"view: {dtype_of(dtype)} needs a dense last axis that starts and ends at multiples of {new} "
            f"bytes; got {dtype_of(x.array.dtype)} of shape {shape_of(&x.array)}"
        )
    op_finished(op_started(), "Detach", None, x, None, None)
    return tensor_over(x.buffer, &layout)


def view(input, *sizes, size=None, dtype=None):
    """Like `reshape`, but raises where that would copy. With a dtype, it is the same bytes as that type."""
    cdef TensorBase x = expect_tensor("view", input)
    if len(sizes) == 1 and dtype is None and type(sizes[0]) is ElementType:
        dtype, sizes = sizes[0], ()
    if dtype is not None:
        if sizes or size is not None:
            raise TypeError("view: takes a shape or a dtype, not both")
        return reinterpreted(x, <DType>parse_dtype("view", dtype, BOOL))
    cdef Array shaped
    parse_new_shape("view", x, positional_or_named("view", "size", sizes, size), &shaped)
    if not find_view_strides(&shaped, &x.array):
        raise ShapeError(
            f"view: the strides of this tensor of shape {shape_of(&x.array)} do not allow a view of shape "
            f"{shape_of(&shaped)}; use reshape"
        )
    return reshaped(x, &shaped)


def view_as_class(input, cls):
    """A view of the whole tensor that is an instance of a subclass."""
    cdef TensorBase x = expect_tensor("as_subclass", input)
    public_class = type(alias_of(x))
    cdef TensorBase made = public_class.__new__(cls)  # not the subclass's own, which may want arguments
    made.buffer = x.buffer
    copy_layout(&made.array, &x.array)
    set_base(made, x)
    made.cut_off |= needs_grad(x) and not grad_enabled()
    if recording(x, None, None):
        record(Copy.__new__(Copy), made, x, None, None)
    op_finished(op_started(), "Reshape", made, x, None, None)
    return made


def flatten(input, start_dim=0, end_dim=-1):
    """Merges the axes from `start_dim` to `end_dim` into one."""
    cdef TensorBase x = expect_tensor("flatten", input)
    cdef int first = parse_axis("flatten", start_dim, x.array.ndim)
    cdef int last = parse_axis("flatten", end_dim, x.array.ndim)
    if first > last:
        raise ArgumentError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    if x.array.ndim == 0:
        return with_axis(x, 0)
    cdef Array shaped
    cdef int axis
    shaped.ndim = 0
    for axis in range(x.array.ndim):
        if first < axis <= last:
            shaped.shape[first] *= x.array.shape[axis]
        else:
            append_axis(&shaped, x.array.shape[axis], 0)
    return x if first == last else reshaped(x, &shaped)


def squeeze(input, dim=None, *, axis=None):
    """A view without the axes of size 1: all of them, or those among `dim`."""
    cdef TensorBase x = expect_tensor("squeeze", input)
    dim = dim_or_axis("squeeze", dim, axis)
    no_axes = isinstance(dim, (tuple, list)) and not dim
    return without_axes(x, 0 if no_axes else parse_axes("squeeze", dim, x.array.ndim))


def unsqueeze(input, dim):
    """A view with a new axis of size 1 at `dim`."""
    cdef TensorBase x = expect_tensor("unsqueeze", input)
    dim = parse_int("unsqueeze", "dim", dim)  # before looking at x, which an `__index__` could change
    return with_axis(x, parse_axis("unsqueeze", dim, x.array.ndim + 1))


def transpose(input, dim0, dim1):
    """A view with two axes swapped."""
    cdef TensorBase x = expect_tensor("transpose", input)
    dim0, dim1 = parse_int("transpose", "dim", dim0), parse_int("transpose", "dim", dim1)
    cdef int ndim = x.array.ndim  # only now: an `__index__` could have changed x
    return swapped(x, parse_axis("transpose", dim0, ndim), parse_axis("transpose", dim1, ndim))


def permute(input, *order, dims=None):
    """A view whose axis i is the input's axis dims[i]."""
    cdef TensorBase x = expect_tensor("permute", input)
    cdef Array asked
    given = positional_or_named("permute", "dims", order, dims)
    asked.ndim = parse_ints("permute", "dim", given, asked.shape)
    if asked.ndim != x.array.ndim:
        raise ShapeError(
            f"permute: dims {shape_of(&asked)} do not fit a tensor of shape {shape_of(&x.array)}"
        )
    parse_axes("permute", shape_of(&asked), x.array.ndim)
    cdef int axes[MAX_DIMS]
    cdef int i
    for i in range(asked.ndim):
        axes[i] = <int>(asked.shape[i] + asked.ndim) % asked.ndim
    return permuted(x, axes)


def expand(input, *sizes, size=None):
    """A view that repeats axes of size 1, and adds axes in front, without copying. -1 keeps a size."""
    cdef TensorBase x = expect_tensor("expand", input)
    cdef Array asked
    given = positional_or_named("expand", "size", sizes, size)
    asked.ndim = parse_ints("expand", "a size", given, asked.shape)
    cdef Array shaped = asked
    cdef int axis, lead = asked.ndim - x.array.ndim
    cdef bint fits = lead >= 0
    for axis in range(asked.ndim if fits else 0):
        if axis >= lead and asked.shape[axis] == -1:
            shaped.shape[axis] = x.array.shape[axis - lead]
        fits &= shaped.shape[axis] >= 0
    if not (fits and broadcasts_to(x.array.ndim, x.array.shape, &shaped)):
        raise ShapeError(f"expand: cannot expand shape {shape_of(&x.array)} to {shape_of(&asked)}")
    return expanded(x, &shaped)


def clone(input, *, memory_format=None):
    """A copy, through which gradients flow. It is row-major, unless `memory_format` has channels last."""
    cdef TensorBase x = expect_tensor("clone", input)
    if memory_format is None:
        return copied(x, x.array.dtype)
    memory_format = formats.resolved(memory_format, x)
    return copied_into(x, new_in_format("clone", &x.array, x.array.dtype, x.buffer.device, memory_format))


def contiguous(input, *, memory_format=None):
    """The tensor itself if it is row-major, or has this `memory_format`; else a copy that does."""
    cdef TensorBase x = expect_tensor("contiguous", input)
    if is_in_format("contiguous", &x.array, memory_format):
        return x
    return clone(x, memory_format=memory_format)


def convert(input, dtype, device=None):
    """The tensor itself if `dtype` and `device` are None or its own, else a copy that has them."""
    cdef TensorBase x = expect_tensor("to", input)
    cdef DType code = <DType>parse_dtype("to", dtype, x.array.dtype)
    if is_complex(x.array.dtype) and code == BOOL:
        x = view_as_real(x).any(-1)
    elif is_complex(x.array.dtype) and not is_complex(code):
        warnings.warn("to: converting complex values to a real dtype discards the imaginary part")
        x = copied(x.real, code)
    x = cast(x, code)
    return x if device is None else moved(x, parse_device(device))


def detach_(input):
    """Makes the tensor a leaf that needs no gradient. A view cannot be."""
    cdef TensorBase x = expect_tensor("detach_", input)
    if x.base is not None:
        raise AutogradError("detach_: a view follows its base, so cannot be detached in place; use detach()")
    forget_entry(x)
    return x


def detach(input):
    """A tensor on the same memory that needs no gradient."""
    cdef double started = op_started()
    cdef TensorBase x = expect_tensor("detach", input)
    op_finished(started, "Detach", None, x, None, None)
    return alias_of(x)
