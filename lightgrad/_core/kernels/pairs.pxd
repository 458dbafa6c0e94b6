# Complex arrays for kernels that know only real ones. A device's entry hands itself to the function of its
# name here, which calls it again on the parts, or refuses. No other entry is given a complex array.

from libc.stdint cimport int64_t

from lightgrad._core.kernels.array cimport MAX_DIMS, Array, compute_dtype, is_complex, item_size
from lightgrad._core.kernels.codes cimport ADD, DIV, INT64, MUL, SUB, SUM, BinaryOp, DType, ReduceOp
from lightgrad._core.kernels.dtypes cimport refuse_complex
from lightgrad._core.kernels.table cimport Picks

ctypedef int (*CopyKernel)(const Array*, const Array*) except -1
ctypedef int (*BinaryKernel)(BinaryOp, DType, const Array*, const Array*, const Array*) except -1
ctypedef int (*WhereKernel)(const Array*, const Array*, const Array*, const Array*) except -1
ctypedef int (*ReduceKernel)(ReduceOp, const Array*, const Array*, double) except -1
ctypedef int (*IndexKernel)(const Array*, const Array*, const Picks*) except -1

cdef enum:
    REAL_PART, IMAGINARY_PART, BOTH_PARTS


cdef inline const Array* part_of(Array* real, const Array* x, int part) noexcept:
    """Both parts make a last axis of 2, for which `x` must have room. A real `x` broadcasts over them."""
    cdef int axis
    real[0] = x[0]
    if is_complex(x.dtype):
        real.dtype = compute_dtype(x.dtype)
        real.data += item_size(real.dtype) * (part == IMAGINARY_PART)
        for axis in range(x.ndim):
            real.strides[axis] *= 2
    if part == BOTH_PARTS:
        real.shape[x.ndim], real.strides[x.ndim] = 1 + is_complex(x.dtype), 1
        real.ndim += 1
    return real


cdef inline bint runs_with(const Array* out, const Array* x) noexcept:
    """Whether one pass over both parts has long runs. Otherwise a pass for each part is quicker."""
    if not is_complex(x.dtype):
        return x.ndim == 0
    return (
        0 < x.ndim <= out.ndim < MAX_DIMS and x.shape[x.ndim - 1] == out.shape[out.ndim - 1]
        and x.strides[x.ndim - 1] == 1 == out.strides[out.ndim - 1]
    )


cdef inline int copy_pairs(CopyKernel copy, CopyKernel fill, const Array* out, const Array* x) except -1:
    """`fill` copies from a number on the host."""
    cdef Array to, source
    cdef int64_t zero = 0
    if not is_complex(out.dtype):  # so no op can drop an imaginary part unawares
        return refuse_complex("this operation")
    if is_complex(x.dtype) and runs_with(out, x):
        return copy(part_of(&to, out, BOTH_PARTS), part_of(&source, x, BOTH_PARTS))
    copy(part_of(&to, out, REAL_PART), part_of(&source, x, REAL_PART))
    if is_complex(x.dtype):
        return copy(part_of(&to, out, IMAGINARY_PART), part_of(&source, x, IMAGINARY_PART))
    source.data, source.dtype, source.ndim = <char*>&zero, INT64, 0
    return fill(part_of(&to, out, IMAGINARY_PART), &source)


cdef inline int combine_pairs(BinaryKernel binary, BinaryOp op, DType compute, const Array* out,
                              const Array* a, const Array* b) except -1:
    """Adds or subtracts complex arrays, or multiplies or divides one by a real one."""
    cdef Array to, left, right
    cdef int part
    cdef bint by_parts = op in (ADD, SUB) if is_complex(b.dtype) else op in (MUL, DIV)
    if not (by_parts and is_complex(out.dtype) and is_complex(a.dtype)):
        return refuse_complex("this operation")
    cdef bint at_once = runs_with(out, a) and runs_with(out, b)
    for part in range(BOTH_PARTS * at_once, BOTH_PARTS + at_once):
        binary(op, compute, part_of(&to, out, part), part_of(&left, a, part), part_of(&right, b, part))
    return 0


cdef inline int choose_pairs(WhereKernel where, const Array* out, const Array* condition, const Array* a,
                             const Array* b) except -1:
    cdef Array to, left, right
    cdef int part
    for part in range(BOTH_PARTS):
        where(part_of(&to, out, part), condition, part_of(&left, a, part), part_of(&right, b, part))
    return 0


cdef inline int sum_pairs(ReduceKernel reduce, ReduceOp op, const Array* out, const Array* x,
                          double divisor) except -1:
    cdef Array to, source
    if op != SUM or is_complex(out.dtype) != is_complex(x.dtype) or x.ndim == MAX_DIMS:
        return refuse_complex("this reduction")
    return reduce(op, part_of(&to, out, BOTH_PARTS), part_of(&source, x, BOTH_PARTS), divisor)


cdef inline int move_pairs(IndexKernel move, const Array* out, const Array* x, const Picks* picks) except -1:
    cdef Array to, source, offsets
    if out.ndim == MAX_DIMS or x.ndim == MAX_DIMS:
        return refuse_complex("indexing with this many axes")
    cdef Picks whole_pairs = Picks(part_of(&offsets, picks.offsets, BOTH_PARTS), picks.axis, picks.span)
    return move(part_of(&to, out, BOTH_PARTS), part_of(&source, x, BOTH_PARTS), &whole_pairs)
