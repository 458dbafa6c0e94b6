"""Arithmetic on shapes and strides, and the parsing of size and axis arguments."""

from cpython.number cimport PyIndex_Check, PyNumber_Index

from lightgrad._core.kernels import dtypes
from lightgrad.errors import ArgumentError, OutOfRangeError, ShapeError

from lightgrad._core.kernels.array cimport MAX_DIMS, element_count, item_size

cdef extern from "Python.h":
    object tuple_item "PyTuple_Type.tp_as_mapping->mp_subscript"(object items, object index)


class Size(tuple):
    """A tensor's shape: a tuple of ints."""

    __slots__ = ()

    def numel(self):
        count = 1
        for size in self:
            count *= size
        return count

    def __getitem__(self, index):
        found = tuple_item(self, index)
        return Size(found) if type(index) is slice else found

    def __add__(self, other):
        return Size(tuple.__add__(self, other)) if isinstance(other, tuple) else NotImplemented

    def __radd__(self, other):
        return Size(tuple.__add__(other, self)) if isinstance(other, tuple) else NotImplemented

    def __mul__(self, count):
        return Size(tuple.__mul__(self, count)) if isinstance(count, int) else NotImplemented

    __rmul__ = __mul__

    def __repr__(self):
        return f"{dtypes.shown_package}.Size({list(self)})"


cdef enum:
    RECENT_SIZES = 61

cdef list recent_sizes = [Size()] * RECENT_SIZES


cdef object size_of(const Array* array):
    """A program meets few shapes, and finding one again is much quicker than making a Size."""
    cdef size_t place = array.ndim
    cdef int axis
    for axis in range(array.ndim):
        place = 1_000_003 * place + <size_t>array.shape[axis]
    place %= RECENT_SIZES
    cdef tuple size = <tuple>recent_sizes[place]
    if len(size) == array.ndim:
        for axis in range(array.ndim):
            if <int64_t>size[axis] != array.shape[axis]:
                break
        else:
            return size
    made = recent_sizes[place] = Size(int_tuple(array.ndim, array.shape))
    return made


cdef tuple int_tuple(int count, const int64_t* values):
    return tuple([values[i] for i in range(count)])


cdef int64_t parse_int(str op, str name, object value) except? -1:
    if type(value) is not int:
        if not PyIndex_Check(value) or isinstance(value, bool):
            raise TypeError(f"{op}: {name} must be an integer, got {value!r}")
        value = PyNumber_Index(value)
    try:
        return value
    except OverflowError:
        raise OutOfRangeError(f"{op}: {name} {value} does not fit in 64 bits") from None


cdef int parse_ints(str op, str name, object values, int64_t* parsed) except -1:
    """Reads `n`, `(n, m)` or the `*args` form `((n, m),)` into `parsed`, and returns how many."""
    cdef tuple items = tuple(values) if isinstance(values, (tuple, list)) else (values,)
    if len(items) == 1 and isinstance(items[0], (tuple, list)):
        items = tuple(items[0])
    check_ndim(op, len(items))
    cdef int i
    for i in range(len(items)):
        parsed[i] = parse_int(op, name, items[i])
    return len(items)


cdef int parse_shape(str op, object sizes, Array* shaped) except -1:
    shaped.ndim = parse_ints(op, "a size", sizes, shaped.shape)
    cdef int axis
    for axis in range(shaped.ndim):
        if shaped.shape[axis] < 0:
            raise ShapeError(f"{op}: shape {shape_of(shaped)} has a negative size")
    return 0


cdef int parse_axis(str op, object axis, int ndim) except -1:
    """A non-negative axis. As in PyTorch, a 0-d tensor accepts 0 and -1."""
    cdef int64_t value = parse_int(op, "dim", axis)
    cdef int count = max(ndim, 1)
    if not -count <= value < count:
        raise OutOfRangeError(f"{op}: dim {value} is out of range [{-count}, {count - 1}]")
    return <int>(value + count if value < 0 else value)


cdef int parse_axes(str op, object axes, int ndim) except -1:
    """A bit for each axis named; None and () name them all."""
    cdef int mask = 0, bit
    if axes is not None:
        for axis in (axes if isinstance(axes, (tuple, list)) else (axes,)):
            bit = 1 << parse_axis(op, axis, ndim)
            if mask & bit:
                raise ArgumentError(f"{op}: dim {axis} appears twice in {axes}")
            mask |= bit
    return (mask or -1) & ((1 << ndim) - 1)


cdef object positional_or_named(str op, str name, tuple positional, object named):
    if named is None and positional:
        return positional
    if named is None or positional:
        raise TypeError(f"{op}: give {name} once, by position or by name")
    return named


cdef object dim_or_axis(str op, object dim, object axis):
    """PyTorch also takes NumPy's spelling of the argument."""
    if axis is not None and dim is not None:
        raise TypeError(f"{op}: give dim or axis, not both")
    return dim if axis is None else axis


def axis_index(str op, axis, int ndim):
    """`axis` as a non-negative number, checked against `ndim`."""
    return parse_axis(op, axis, ndim)


def int_arguments(str op, str name, tuple positional not None, named):
    """The integers of a call such as `f(1, 2)`, `f((1, 2))` or `f(name=(1, 2))`."""
    cdef Array parsed
    parsed.ndim = parse_ints(op, name, positional_or_named(op, name, positional, named), parsed.shape)
    return shape_of(&parsed)


cdef int check_ndim(str op, Py_ssize_t ndim) except -1:
    if ndim > MAX_DIMS:
        raise ShapeError(f"{op}: a tensor can have at most {<int>MAX_DIMS} dimensions, not {ndim}")
    return 0


cdef int refuse_size(const Array* shaped) except -1:
    raise ShapeError(f"shape {shape_of(shaped)} has too many elements")


cdef int broadcast_shapes(str op, Array* result, const Array* a, const Array* b) except -1:
    """Sets the shape of `result`, which must be neither of the others."""
    cdef int ndim = max(a.ndim, b.ndim), back
    cdef int64_t size_a, size_b
    for back in range(1, ndim + 1):
        size_a = a.shape[a.ndim - back] if back <= a.ndim else 1
        size_b = b.shape[b.ndim - back] if back <= b.ndim else 1
        if size_a != size_b and size_a != 1 and size_b != 1:
            raise ShapeError(
                f"{op}: shapes {shape_of(a)} and {shape_of(b)} do not broadcast: {size_a} != {size_b}"
            )
        result.shape[ndim - back] = size_b if size_a == 1 else size_a
    result.ndim = ndim
    return 0


cdef bint broadcasts_to(int ndim, const int64_t* shape, const Array* target) noexcept:
    cdef int axis, lead = target.ndim - ndim
    if lead < 0:
        return False
    for axis in range(ndim):
        if shape[axis] != 1 and shape[axis] != target.shape[lead + axis]:
            return False
    return True


cdef bint find_view_strides(Array* reshaped, const Array* source) noexcept:
    """Sets strides that show `source` in the shape of `reshaped`, if there are any. The counts are equal."""
    if element_count(source) <= 1:
        set_row_major(reshaped)
        return True
    # Walk both shapes from the last axis. `run` counts the evenly spaced source elements not yet used.
    cdef int old = source.ndim - 1, axis
    cdef int64_t run = 1, stride = 1
    for axis in range(reshaped.ndim - 1, -1, -1):
        while run % reshaped.shape[axis] != 0:
            if source.shape[old] != 1:
                if run == 1:
                    stride = source.strides[old]
                elif source.strides[old] != stride * run:
                    return False
                run *= source.shape[old]
            old -= 1
        reshaped.strides[axis] = stride
        stride *= reshaped.shape[axis]
        run //= reshaped.shape[axis]
    return True


cdef inline int64_t magnitude(int64_t stride) noexcept:
    return -stride if stride < 0 else stride


cdef void sort_axes(const Array* array, int* axes) noexcept:
    """Lists the axes from the longest stride to the shortest; ties keep their order."""
    cdef int axis, place
    for axis in range(array.ndim):
        place = axis
        while place > 0 and magnitude(array.strides[axes[place - 1]]) < magnitude(array.strides[axis]):
            axes[place] = axes[place - 1]
            place -= 1
        axes[place] = axis


cdef bint overlaps_itself(const Array* array) noexcept:
    """False only if no two elements can have one address."""
    cdef int axes[MAX_DIMS]
    cdef int64_t reach = 0
    cdef int i, axis
    sort_axes(array, axes)
    for i in range(array.ndim - 1, -1, -1):
        axis = axes[i]
        if array.shape[axis] > 1:
            if magnitude(array.strides[axis]) <= reach:
                return element_count(array) != 0
            reach += magnitude(array.strides[axis]) * (array.shape[axis] - 1)
    return False


cdef void find_extent(const Array* array, int64_t* first, int64_t* end) noexcept:
    """The range of bytes that holds the elements, relative to `array.data`."""
    cdef int64_t low = 0, high = 1, step
    cdef int axis
    for axis in range(array.ndim):
        if array.shape[axis] == 0:
            low = high = 0
            break
        step = array.strides[axis] * (array.shape[axis] - 1)
        low += min(step, 0)
        high += max(step, 0)
    first[0] = low * item_size(array.dtype)
    end[0] = high * item_size(array.dtype)


cdef bint may_overlap(const Array* a, const Array* b) noexcept:
    cdef int64_t first_a, end_a, first_b, end_b
    find_extent(a, &first_a, &end_a)
    find_extent(b, &first_b, &end_b)
    cdef int64_t gap = <int64_t>(<size_t>b.data - <size_t>a.data)
    return max(first_a, gap + first_b) < min(end_a, gap + end_b)


cdef bint same_strides(const Array* a, const Array* b) noexcept:
    """True if the shapes are equal, and so are the strides that matter."""
    cdef int axis
    if not same_shape(a, b):
        return False
    for axis in range(a.ndim):
        if a.shape[axis] > 1 and a.strides[axis] != b.strides[axis]:
            return False
    return True
