# Convolutions that would leave most lanes idle, or multiply mostly padding, restated as ones that do not.

from libc.stdint cimport int64_t

from lightgrad._core.cpu.conv_plan cimport Plan, gcd
from lightgrad._core.cpu.ranges cimport ceil_div
from lightgrad._core.kernels.array cimport Array, is_row_major
from lightgrad._core.kernels.codes cimport DType
from lightgrad._core.kernels.table cimport ConvSettings


cdef enum:
    FEW_CHANNELS = 8
    GROUPS_PER_TARGET = 3  # to repay lanewise products, which load twice as much
    PRODUCTS_PER_TARGET = 128  # of a pixel, to repay writing each group's target and reading it again


cdef inline int64_t groups_to_add(const Plan* plan) noexcept:
    """With very few target channels, the lanes are better spent on so many groups of the source's. Or 1."""
    cdef int64_t groups = plan.lanes, products = plan.taps * plan.source.count // plan.phases
    if plan.groups > 1 or products < PRODUCTS_PER_TARGET * plan.target.count:
        return 1
    while plan.source.count % groups:
        groups -= 1
    return groups if groups >= GROUPS_PER_TARGET * plan.target.count else 1


cdef inline int64_t phases_to_split(const Array* target, const Array* source, const Array* weight,
                                    const ConvSettings* settings, int axis) noexcept:
    """How many phases of a transposed convolution's axis are better as channels, or 1.

    If n divides the stride and the padding, pixel p * n + r of the target meets only the taps q * n + r, so
    each r is a channel of a convolution with a shorter stride. A source of one pixel can be given any stride.
    """
    cdef int64_t phases = gcd(weight.shape[axis], settings.padding[axis - 2])
    if settings.dilation[axis - 2] > 1:
        return 1
    if source.shape[axis] > 1:
        phases = gcd(phases, settings.stride[axis - 2]) if target.shape[1] <= FEW_CHANNELS else 1
    return phases if phases <= target.shape[axis] else 1


cdef inline Array packed_at(Array array, char* data) noexcept:
    """A row-major array of this shape and type."""
    cdef int axis
    array.data, array.strides[array.ndim - 1] = data, 1
    for axis in range(array.ndim - 1, 0, -1):
        array.strides[axis - 1] = array.strides[axis] * array.shape[axis]
    return array


cdef inline Array packed_as(char* data, DType dtype, int64_t planes, int64_t rows, int64_t columns) noexcept:
    cdef Array array
    array.dtype, array.ndim = dtype, 3
    array.shape[0], array.shape[1], array.shape[2] = planes, rows, columns
    return packed_at(array, data)


cdef inline Array swap_first_axes(Array array) noexcept:
    array.shape[0], array.shape[1] = array.shape[1], array.shape[0]
    array.strides[0], array.strides[1] = array.strides[1], array.strides[0]
    return array


cdef inline Array split_phases(const Array* array, int axis, int64_t phases) noexcept:
    """A view of a row-major array, with the phases of `axis` as an axis after the channels. Where they do not
    divide that axis, the view's last position runs past its end."""
    cdef Array whole = packed_at(array[0], array.data), view = whole
    cdef int index
    view.ndim += 1
    for index in range(2, whole.ndim):
        view.shape[index + 1], view.strides[index + 1] = whole.shape[index], whole.strides[index]
    view.shape[2], view.strides[2] = phases, whole.strides[axis]
    view.shape[axis + 1] = ceil_div(whole.shape[axis], phases)
    view.strides[axis + 1] *= phases
    return view


cdef inline Array as_channels(Array split, char* spare) noexcept:
    """Joins the phases to the channels: in place if they lie in that order, and otherwise at `spare`."""
    cdef char* data = split.data if is_row_major(&split) else spare
    cdef int index
    split.ndim -= 1
    split.shape[1] *= split.shape[2]
    for index in range(2, split.ndim):
        split.shape[index] = split.shape[index + 1]
    return packed_at(split, data)
