# When denormals may count as zero. The factors of a kernel matrix are full of them, and each costs a hundred
# operations. Dropping one changes an equation by a denormal times a pivot or an unknown. These tests make
# sure that this is far less than a rounding error of the operands.

from libc.math cimport fabs
from libc.stdint cimport int64_t

from lightgrad._core.cpu.blocks cimport Matrix, transposed
from lightgrad._core.cpu.linalg_tiles cimport Tools, member_of, part, value_at
from lightgrad._core.kernels.array cimport Array
from lightgrad._core.kernels.codes cimport FLOAT32, DType


cdef enum:
    SMALL_SIDE = 16  # denormals do not get to spread in such a matrix

cdef enum Held:  # what stands in a right-hand side
    WHOLE
    LOWER_TRIANGLE
    IDENTITY  # is not read


cdef inline double largest_ordinary(DType dtype) noexcept:
    return 2.0 ** 30 if dtype == FLOAT32 else 2.0 ** 240


cdef inline bint is_within(const Tools* tools, const Array* batch, double low, double high) noexcept:
    """False, too, if neither rows nor columns are consecutive."""
    cdef int64_t index
    cdef Matrix m
    for index in range(batch.shape[0]):
        m = member_of(batch, index)
        if m.column_stride != 1 or m.columns == m.row_stride == 1:
            m = transposed(m)
        if m.column_stride != 1 or not tools.tiles.is_within(&m, low, high):
            return False
    return True


cdef inline bint has_ordinary_diagonal(const Array* a) noexcept:
    cdef double limit = largest_ordinary(a.dtype)
    cdef int64_t index, row
    for index in range(a.shape[0]):
        for row in range(a.shape[1]):
            if not 1 / limit < fabs(value_at(member_of(a, index), row, row)) < limit:
                return False
    return True


cdef inline bint is_faint(Matrix m, int64_t column, double low) noexcept:
    """Whether a column is not zero, yet nowhere reaches `low`. The search starts at the diagonal."""
    cdef double largest = 0
    cdef int64_t row
    for row in range(column, column + m.rows):
        largest = max(largest, fabs(value_at(m, row % m.rows, column)))
        if largest >= low:
            return False
    return largest > 0


cdef inline bint may_flush(const Tools* tools, const Array* a, bint unit, const Array* b, Held held) noexcept:
    """In a solve with a's triangles."""
    cdef double limit = largest_ordinary(a.dtype), low = 1 / (limit * limit)
    if a.shape[1] <= SMALL_SIDE or not (unit or has_ordinary_diagonal(a)):
        return False
    if held != IDENTITY and is_within(tools, b, low, 1 / low):  # which saves a pass over a
        return True
    cdef int64_t index, column, first
    for index in range(0 if held == IDENTITY else a.shape[0]):
        for column in range(b.shape[2]):
            first = column if held == LOWER_TRIANGLE else 0
            if is_faint(part(member_of(b, index), first, b.shape[1], first, b.shape[2]), column - first, low):
                return False
    return is_within(tools, a, 0, limit)
