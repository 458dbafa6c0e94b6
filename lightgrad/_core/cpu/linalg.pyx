"""Triangular solves, and the Cholesky and LU factorisations, on the products of blocks."""

from libc.stdint cimport int64_t

from lightgrad._core.cpu.blocks cimport dense, run_chunks, threads_for, whole_vectors
from lightgrad._core.cpu.linalg_cholesky cimport differentiate, factor
from lightgrad._core.cpu.linalg_denormals cimport (
    IDENTITY, LOWER_TRIANGLE, SMALL_SIDE, has_ordinary_diagonal, may_flush,
)
from lightgrad._core.cpu.linalg_lu cimport factor_with_pivots
from lightgrad._core.cpu.linalg_solves cimport Solve, solve
from lightgrad._core.cpu.linalg_sweeps cimport Sweep
from lightgrad._core.cpu.linalg_tiles cimport ROW_WORK, TILE_BYTES, TINY_SIDE, Tools, member_of, tools_for
from lightgrad._core.cpu.ranges cimport ceil_div
from lightgrad._core.kernels.allocator cimport allocate, release
from lightgrad._core.kernels.array cimport CACHE_LINE, Array, item_size
from lightgrad._core.kernels.devices cimport CPU


cdef int solve_triangular(const Array* x, const Array* a, bint upper, bint unit) except -1:
    cdef Solve job
    job.x, job.a, job.order = x, a, NULL
    job.upper, job.unit, job.transpose, job.invert = upper, unit, False, False
    return solve(&job)


cdef int lu_solve(const Array* x, const Array* lu, const Array* order, bint transpose, bint invert) except -1:
    cdef Array factors = lu[0]
    if transpose:
        factors.strides[1], factors.strides[2] = lu.strides[2], lu.strides[1]
    cdef Solve job
    job.x, job.a, job.order = x, &factors, <const int64_t*>order.data
    job.upper, job.unit, job.transpose, job.invert = False, False, transpose, invert
    return solve(&job)


cdef struct Sweeps:
    Tools tools
    const Array* out
    const Array* given
    const Array* lower  # only for Cholesky's derivative
    const Array* order  # only for LU, like `summary`
    const Array* summary
    char* panels
    int64_t side, panel_bytes, pivoting_stride, chunk_bytes, chunks, shares


cdef Sweeps sweeps_for(const Array* out, const Array* given) noexcept:
    return Sweeps(tools_for(out), out, given, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, 0)


cdef void sweep_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef Sweeps* job = <Sweeps*>context
    cdef int64_t batch = job.out.shape[0], n = job.out.shape[1], index
    cdef Sweep sweep
    sweep.tools, sweep.panels = &job.tools, job.panels + chunk * job.chunk_bytes
    sweep.side, sweep.count = job.side, ceil_div(n, job.side)
    sweep.pivoting = dense(sweep.panels + job.panel_bytes, job.out.dtype, 0, 0, job.pivoting_stride)
    sweep.swaps = <int64_t*>(sweep.pivoting.data + job.side * job.pivoting_stride * item_size(job.out.dtype))
    sweep.shares = job.shares
    for index in range(batch * chunk // job.chunks, batch * (chunk + 1) // job.chunks):
        sweep.out, sweep.given = member_of(job.out, index), member_of(job.given, index)
        if job.order != NULL:
            factor_with_pivots(
                &sweep, <int64_t*>job.order.data + index * n, <double*>job.summary.data + 3 * index
            )
        elif job.lower == NULL:
            factor(&sweep)
        else:
            sweep.lower = member_of(job.lower, index)
            differentiate(&sweep)


cdef int sweep_all(Sweeps* job) except -1:
    """Threads take whole matrices if there are enough, and otherwise share the blocks of each."""
    cdef int64_t batch = job.out.shape[0], n = max(job.out.shape[1], 1), size = item_size(job.out.dtype)
    if batch == 0 or job.out.shape[1] == 0 and job.order == NULL:
        return 0
    job.side = min(TILE_BYTES // size, whole_vectors(job.tools.blocks, n))
    job.panel_bytes = ceil_div(n, job.side) * n * job.side * size
    if job.order != NULL:  # an odd number of cache lines, so that the columns do not compete for sets
        job.pivoting_stride = (ceil_div(n * size, CACHE_LINE) | 1) * CACHE_LINE // size
    job.chunk_bytes = job.panel_bytes + job.pivoting_stride * (job.side * size + sizeof(int64_t))
    cdef double work = (<double>n * n * (size // 4) / 4 + ROW_WORK) * n * batch
    cdef int64_t threads = threads_for(work)
    job.chunks = min(batch, threads) if batch >= min(threads, n // job.side // 2) else 1
    job.shares = 1 if job.chunks > 1 else max(1, min(threads, n // job.side // 2))
    job.panels = <char*>allocate(job.chunks * job.chunk_bytes)
    run_chunks(job.chunks, sweep_chunk, job, work)
    release(job.panels, job.chunks * job.chunk_bytes)
    if job.tools.out_of_memory:
        raise MemoryError("linalg.cholesky: cannot allocate scratch memory")
    return 0


cdef int cholesky(const Array* lower, const Array* a) except -1:
    cdef Sweeps job = sweeps_for(lower, a)
    job.tools.flush = a.shape[1] > SMALL_SIDE and has_ordinary_diagonal(a)  # which bounds all the rest
    return sweep_all(&job)


cdef int cholesky_backward(const Array* grad_a, const Array* grad_lower, const Array* lower) except -1:
    cdef Sweeps job = sweeps_for(grad_a, grad_lower)
    job.lower, job.tools.flush = lower, may_flush(&job.tools, lower, False, grad_lower, LOWER_TRIANGLE)
    return sweep_all(&job)


cdef int lu_factor(const Array* lu, const Array* order, const Array* summary, const Array* a) except -1:
    cdef Sweeps job = sweeps_for(lu, a)
    job.order, job.summary = order, summary
    if a.shape[1] <= TINY_SIDE:
        CPU.kernels.copy(lu, a)
    job.tools.flush = may_flush(&job.tools, a, False, a, IDENTITY)
    sweep_all(&job)
    if job.tools.flush and not has_ordinary_diagonal(lu):  # what was flushed may count beside a tiny pivot
        job.tools.flush = False
        sweep_all(&job)
    return 0


CPU.kernels.solve_triangular = solve_triangular
CPU.kernels.cholesky = cholesky
CPU.kernels.cholesky_backward = cholesky_backward
CPU.kernels.lu_factor = lu_factor
CPU.kernels.lu_solve = lu_solve
