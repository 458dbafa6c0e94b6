# Writes out a broadcast operand in full, as consecutive rows. A tile of narrow rows is then one long run,
# instead of many that each end in a partial vector.

from libc.stdint cimport UINT64_MAX, int64_t, uint64_t
from libc.string cimport memcpy

from lightgrad._core.cpu.convert cimport Plane


cdef enum:
    SPREAD_STEP = 32  # bytes; less than this may be written past the end


cdef inline void repeat_row(char* target, const Plane* source, int64_t rows,
                            int64_t row_bytes) noexcept nogil:
    cdef int64_t done = row_bytes, total = rows * row_bytes
    memcpy(target, source.data, row_bytes)
    while done < total:
        memcpy(target + done, target, min(done, total - done))
        done *= 2


cdef inline void repeat_values(char* target, const Plane* source, int64_t rows, int64_t row_bytes,
                               int size) noexcept nogil:
    cdef uint64_t value, copies = UINT64_MAX // (UINT64_MAX >> (64 - 8 * size))
    cdef int64_t row, done, word
    for row in range(rows):
        value = 0
        memcpy(&value, source.data + row * source.row_stride, size)  # our processors are little-endian
        value *= copies
        done = 0
        while done < row_bytes:
            for word in range(SPREAD_STEP // 8):
                memcpy(target + row * row_bytes + done + 8 * word, &value, 8)
            done += SPREAD_STEP


cdef inline void spread(char* target, const Plane* source, int64_t rows, int64_t columns,
                        int64_t size) noexcept nogil:
    """`source` has one row of consecutive elements of `size` bytes, or one element in each row."""
    if source.stride != 0:
        repeat_row(target, source, rows, columns * size)
    elif size == 4:  # a constant makes the copy of a value one load
        repeat_values(target, source, rows, columns * size, 4)
    elif size == 8:
        repeat_values(target, source, rows, columns * size, 8)
    else:
        repeat_values(target, source, rows, columns * size, size)
