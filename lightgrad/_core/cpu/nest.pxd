# A nest of loops that walks several arrays together, innermost axis first.

from libc.stdint cimport int64_t, uint64_t

from lightgrad._core.kernels.array cimport MAX_DIMS


cdef enum:
    MAX_OPERANDS = 4

cdef struct Axis:
    int64_t size
    int64_t strides[MAX_OPERANDS]  # in bytes

cdef struct Nest:
    int ndim
    Axis axes[MAX_DIMS]


cdef inline uint64_t distance(int64_t stride) noexcept nogil:
    """Orders strides from innermost to outermost. Zero, which wraps around, comes last."""
    return <uint64_t>(stride if stride > 0 else -stride) - 1


cdef inline void swap_axes(Nest* nest, int first, int second) noexcept nogil:
    if first != second:
        nest.axes[first], nest.axes[second] = nest.axes[second], nest.axes[first]


cdef inline void add_axis(Nest* nest) noexcept nogil:
    """Takes in axes[ndim], keeping the axes in the order in which they lie in the first operand's memory."""
    cdef int place = nest.ndim
    while place > 0 and distance(nest.axes[place - 1].strides[0]) > distance(nest.axes[place].strides[0]):
        swap_axes(nest, place - 1, place)
        place -= 1
    nest.ndim += 1


cdef inline bint continues(const Axis* outer, const Axis* inner, int operands) noexcept nogil:
    cdef int operand
    for operand in range(operands):
        if outer.strides[operand] != inner.strides[operand] * inner.size:
            return False
    return True


cdef inline void merge_axes(Nest* nest, int operands, int min_ndim) noexcept nogil:
    """Joins neighbours that are one run in every operand, then pads the nest with axes of size 1."""
    cdef int axis, operand, kept = min(nest.ndim, 1)
    for axis in range(1, nest.ndim):
        if continues(&nest.axes[axis], &nest.axes[kept - 1], operands):
            nest.axes[kept - 1].size *= nest.axes[axis].size
        else:
            if kept != axis:
                nest.axes[kept] = nest.axes[axis]
            kept += 1
    for axis in range(kept, min_ndim):
        nest.axes[axis].size = 1
        for operand in range(MAX_OPERANDS):
            nest.axes[axis].strides[operand] = 0
    nest.ndim = max(kept, min_ndim)


cdef inline int64_t size_from(const Nest* nest, int first) noexcept nogil:
    """How many positions the axes from `first` outwards have."""
    cdef int64_t size = 1
    cdef int axis
    for axis in range(first, nest.ndim):
        size *= nest.axes[axis].size
    return size


cdef inline int64_t take_digit(int64_t* number, int64_t base) noexcept nogil:
    """Removes the lowest digit from `number`, and returns it."""
    cdef int64_t digit = number[0]
    if digit < base:
        number[0] = 0
    elif base == 1:
        digit = 0
    else:
        number[0] = digit // base
        digit %= base
    return digit


cdef inline void advance(char** pointers, int operands, const Nest* nest, int first,
                         int64_t position) noexcept nogil:
    """Moves each operand's pointer to a position among the axes from `first` outwards."""
    cdef int axis, operand
    cdef int64_t index
    for axis in range(first, nest.ndim):
        index = take_digit(&position, nest.axes[axis].size)
        for operand in range(operands):
            pointers[operand] += index * nest.axes[axis].strides[operand]
