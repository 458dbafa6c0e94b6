"""Matrices in blocks of 8-bit or 4-bit codes, and their products. simd/quantized.h documents the structs."""

from libc.stdint cimport int64_t, uint16_t, uint32_t
from libc.string cimport memset

from lightgrad._core.cpu.blocks cimport (
    BlockKernels, Matrix, RightOperand, Upcoming, Update, blocks_table, column_range, dense, even_step,
    multiply_ahead, round_up, row_range, run_chunks, scaling,
)
from lightgrad._core.cpu.convert cimport Plane
from lightgrad._core.cpu.extensions cimport NO_UNIT, Bfloat16Unit, bfloat16_unit_of, has_vnni
from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.ranges cimport RangeFunction, ceil_div, run_ranges
from lightgrad._core.cpu.rows cimport rows_of
from lightgrad._core.kernels.allocator cimport allocate, release
from lightgrad._core.kernels.array cimport Array
from lightgrad._core.kernels.codes cimport FLOAT32, DType
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.kernels.pool cimport ChunkFunction, thread_count, thread_scratch


cdef extern from "simd/quantized.h" nogil:
    enum:
        BLOCK "LG_BLOCK"
        PANEL "LG_PANEL"
        FEW_ROWS "LG_FEW_ROWS"
        SIDE_BY_SIDE "LG_SIDE_BY_SIDE"
        TILED_STRETCH "LG_TILED_STRETCH"

    ctypedef struct RoundedBlock "lg_rounded_block":
        pass

    ctypedef struct Job "lg_quantized_job":
        uint32_t* codes
        uint16_t* scales
        int bits, backward
        Bfloat16Unit unit
        Plane x
        DType dtype
        int64_t blocks, rows, depth, columns, groups
        void* prepared
        const int64_t* offsets
        float* out

    ctypedef struct Part "lg_quantized_part":
        int64_t row, rows, column, columns, k, depth

    ctypedef struct Table "lg_quantized_table":
        RangeFunction quantize, take_rows, tile_rows
        ChunkFunction multiply_few, multiply_few_vnni
        void (*round_rows)(const Job* job) noexcept nogil
        void (*widen)(float* panels, int64_t width, const Job* job, const Part* part) noexcept nogil
        void (*multiply_tiles)(void* scratch, const Job* job, const Part* part) noexcept nogil

    const Table* table_for "lg_quantized_for"(int isa)


cdef enum:
    # The most that a part has. Its widened factor stays in the second-level cache.
    PART_ROWS = 512
    PART_COLUMNS = 256
    PART_DEPTH = 8 * BLOCK
    PARTS_PER_THREAD = 4
    FEW_ROWS_COST = 8  # of a weight that comes from memory, in the multiply-adds of a product in cache

# A product of many rows. A task is one part of `out`, and goes through the depth in stretches.
cdef struct Plan:
    Job job
    const Table* table
    const BlockKernels* floats
    int64_t rows, columns, depth  # of a part
    bint out_of_memory


cdef Job job_for(const Array* codes, const Array* scales, const Array* x, const Array* out) noexcept:
    cdef Job job
    memset(&job, 0, sizeof(job))
    job.codes, job.scales = <uint32_t*>codes.data, <uint16_t*>scales.data
    job.blocks, job.bits = codes.shape[1], codes.shape[2]
    if x != NULL:
        job.x, job.dtype, job.rows, job.depth = rows_of(x), x.dtype, x.shape[0], x.shape[1]
    if out != NULL:
        job.out, job.columns = <float*>out.data, out.shape[1]
    return job


cdef int quantize(const Array* codes, const Array* scales, const Array* matrix) except -1:
    cdef Job job = job_for(codes, scales, matrix, NULL)
    run_ranges(codes.shape[0], 8 * PANEL * job.depth, table_for(current_isa()).quantize, &job)
    return 0


cdef int quantized_rows(const Array* out, const Array* codes, const Array* scales,
                        const Array* offsets) except -1:
    cdef Job job = job_for(codes, scales, NULL, out)
    job.offsets = <const int64_t*>offsets.data
    run_ranges(out.shape[0], 16 * job.columns, table_for(current_isa()).take_rows, &job)
    return 0


cdef void multiply_floats(float* panels, const Plan* plan, const Part* part) noexcept nogil:
    cdef const Job* job = &plan.job
    cdef int64_t width = plan.floats.panel_columns
    cdef Matrix x = dense(job.x.data, FLOAT32, job.rows, job.depth, job.x.row_stride // <int>sizeof(float))
    cdef Matrix out = dense(<char*>job.out, FLOAT32, job.rows, job.columns, job.columns)
    x = column_range(row_range(x, part.row, part.rows), part.k, part.depth)
    out = column_range(row_range(out, part.row, part.rows), part.column, part.columns)
    plan.table.widen(panels, width, job, part)
    cdef RightOperand right = RightOperand(
        plan.floats, False, <char*>panels, width, width * round_up(part.depth, BLOCK)
    )
    cdef Update update = scaling(1, part.k > 0)
    cdef Upcoming upcoming
    upcoming.left.runs = upcoming.right.runs = 0
    multiply_ahead(&out, &x, &right, &update, &upcoming, True)


cdef void run_task(void* context, int64_t task) noexcept nogil:
    cdef Plan* plan = <Plan*>context
    cdef float* scratch = <float*>thread_scratch(PART_COLUMNS * PART_DEPTH * sizeof(float))
    if scratch == NULL:
        plan.out_of_memory = True
        return
    cdef int64_t across = ceil_div(plan.job.columns, plan.columns)
    cdef Part part
    part.row, part.column, part.k = task // across * plan.rows, task % across * plan.columns, 0
    part.rows = min(plan.rows, plan.job.rows - part.row)
    part.columns = min(plan.columns, plan.job.columns - part.column)
    while part.k < plan.job.depth:
        part.depth = min(plan.depth, plan.job.depth - part.k)
        if plan.job.unit != NO_UNIT:
            plan.table.multiply_tiles(scratch, &plan.job, &part)
        else:
            multiply_floats(scratch, plan, &part)
        part.k += plan.depth


cdef int multiply_many(const Job* job, int isa) except -1:
    cdef Plan plan
    plan.job, plan.table, plan.out_of_memory = job[0], table_for(isa), False
    plan.job.unit, plan.floats = bfloat16_unit_of(isa), blocks_table(isa).of[<int>FLOAT32]
    cdef bint tiled = plan.job.unit != NO_UNIT
    plan.rows = even_step(job.rows, PART_ROWS, BLOCK)
    plan.depth = even_step(job.depth, TILED_STRETCH * BLOCK if tiled else PART_DEPTH, BLOCK)
    # Only the cuts between columns depend on the threads, and no sum crosses those.
    cdef int64_t down = ceil_div(job.rows, plan.rows)
    plan.columns = ceil_div(job.columns * down, PARTS_PER_THREAD * thread_count())
    plan.columns = min(round_up(plan.columns, BLOCK if tiled else 2 * BLOCK), <int>PART_COLUMNS)
    cdef size_t size = 2 * round_up(job.rows, BLOCK) * round_up(job.depth, BLOCK)
    if tiled:
        plan.job.prepared = allocate(size)
        run_ranges(2 * ceil_div(job.rows, BLOCK), 16 * job.depth, plan.table.tile_rows, &plan.job)
    cdef double work = <double>job.rows * job.columns * job.depth
    run_chunks(down * ceil_div(job.columns, plan.columns), run_task, &plan, work)
    if tiled:
        release(plan.job.prepared, size)
    if plan.out_of_memory:
        raise MemoryError("quantized_linear: cannot allocate scratch memory")
    return 0


cdef int quantized_product(const Array* out, const Array* x, const Array* codes, const Array* scales,
                           bint backward) except -1:
    cdef Job job = job_for(codes, scales, x, out)
    cdef int isa = current_isa()
    job.backward = backward
    if job.rows == 0 or job.columns == 0 or job.depth == 0:
        memset(job.out, 0, job.rows * job.columns * sizeof(float))
        return 0
    if backward or job.rows > (FEW_ROWS if has_vnni(isa) else FEW_ROWS // 2):
        return multiply_many(&job, isa)
    cdef size_t size = job.blocks * job.rows * sizeof(RoundedBlock)
    cdef const Table* table = table_for(isa)
    cdef ChunkFunction multiply = table.multiply_few_vnni if has_vnni(isa) else table.multiply_few
    cdef int64_t panels = ceil_div(job.columns, PANEL)
    job.groups = min(panels, round_up(ceil_div(panels, SIDE_BY_SIDE), thread_count()))
    job.prepared = allocate(size)
    table.round_rows(&job)
    run_chunks(job.groups, multiply, &job, <double>FEW_ROWS_COST * job.rows * job.columns * job.depth)
    release(job.prepared, size)
    return 0


CPU.kernels.quantize = quantize
CPU.kernels.quantized_rows = quantized_rows
CPU.kernels.quantized_product = quantized_product
