"""Running sums and products on the CPU, unrecorded. They are made in 64 bits, so as not to drift."""

from libc.stdint cimport int64_t, uint64_t

from lightgrad.errors import DeviceError

from lightgrad._core.cpu.ranges cimport RangeFunction, ceil_div, run_ranges
from lightgrad._core.kernels.array cimport Array, compute_dtype, element_count
from lightgrad._core.kernels.codes cimport FLOAT32, INT64, DType
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.tensor.base cimport TensorBase, expect_tensor, new_tensor, raw_fill, raw_row_major
from lightgrad._core.tensor.shapes cimport copy_layout, parse_axis


cdef enum:
    BAND = 256  # columns that are accumulated side by side
    STEP_COST = 8  # of an element that has to wait for the one before it

# Integers are unsigned, so that overflow wraps.
ctypedef fused element:
    float
    double
    uint64_t

ctypedef fused total:
    double
    uint64_t

# x is row-major (matrices, length, columns), and is accumulated down each column.
cdef struct Job:
    const void* x
    void* out
    int64_t length, columns, bands
    bint multiply
    bint running  # else `out` gets the last row alone


cdef inline total product_of(const element* x, int64_t length, total product) noexcept nogil:
    cdef int64_t i = 0
    if element is not double:  # four floats cannot overflow a double, so they need not wait for each other
        while i + 4 <= length:
            product *= <total>x[i] * <total>x[i + 1] * (<total>x[i + 2] * <total>x[i + 3])
            i += 4
    for i in range(i, length):
        product *= <total>x[i]
    return product


cdef inline void scan_run(const Job* job, const element* x, element* out, total value) noexcept nogil:
    cdef int64_t i
    if not job.running:
        out[0] = <element>product_of(x, job.length, value)
    elif job.multiply:
        for i in range(job.length):
            value *= <total>x[i]
            out[i] = <element>value
    else:
        for i in range(job.length):
            value += <total>x[i]
            out[i] = <element>value


cdef inline void scan_band(const Job* job, const element* x, element* out, int64_t width,
                           total identity) noexcept nogil:
    cdef total values[BAND]
    cdef int64_t row, column
    for column in range(width):
        values[column] = identity
    for row in range(job.length):
        if job.multiply:
            for column in range(width):
                values[column] *= <total>x[column]
        else:
            for column in range(width):
                values[column] += <total>x[column]
        x += job.columns
        if job.running or row == job.length - 1:
            for column in range(width):
                out[column] = <element>values[column]
            out += job.columns


cdef inline void scan_items(const Job* job, const element* x, element* out, total identity, int64_t start,
                            int64_t stop) noexcept nogil:
    cdef int64_t item, first, matrix, width, out_length = job.length if job.running else 1
    for item in range(start, stop):
        if job.columns == 1:
            scan_run(job, x + item * job.length, out + item * out_length, identity)
            continue
        matrix, first = item // job.bands, item % job.bands * BAND
        width = min(<int64_t>BAND, job.columns - first)
        scan_band(
            job, x + matrix * job.length * job.columns + first,
            out + matrix * out_length * job.columns + first, width, identity,
        )


cdef inline double floating_identity(const Job* job) noexcept nogil:
    return 1.0 if job.multiply else -0.0  # adding to +0 would lose the sign of a first -0


cdef void scan_floats(void* context, int64_t start, int64_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    scan_items[float, double](job, <const float*>job.x, <float*>job.out, floating_identity(job), start, stop)


cdef void scan_doubles(void* context, int64_t start, int64_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef double identity = floating_identity(job)
    scan_items[double, double](job, <const double*>job.x, <double*>job.out, identity, start, stop)


cdef void scan_integers(void* context, int64_t start, int64_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    scan_items[uint64_t, uint64_t](job, <const uint64_t*>job.x, <uint64_t*>job.out, job.multiply, start, stop)


cdef TensorBase accumulated(str op, object input, int64_t dim, bint multiply, bint running):
    cdef TensorBase given = expect_tensor(op, input)
    if given.buffer.device is not CPU:
        raise DeviceError(f"{op}: this kernel is for the CPU, and the tensor is on {given.buffer.device}")
    cdef DType dtype = compute_dtype(given.array.dtype)
    cdef TensorBase x = raw_row_major(given, dtype)
    cdef Array shaped
    copy_layout(&shaped, &x.array)
    cdef int axis = parse_axis(op, dim, shaped.ndim), later
    cdef Job job = Job(x.array.data, NULL, shaped.shape[axis] if shaped.ndim else 1, 1, 1, multiply, running)
    if not running:
        shaped.shape[axis] = 1
    cdef TensorBase out = new_tensor(&shaped, dtype, CPU)
    if element_count(&x.array) == 0:
        raw_fill(out, 1)
        return raw_row_major(out, given.array.dtype)
    for later in range(axis + 1, shaped.ndim):
        job.columns *= shaped.shape[later]
    job.out, job.bands = out.array.data, ceil_div(job.columns, BAND)
    cdef RangeFunction loop = scan_floats if dtype == FLOAT32 else scan_doubles
    cdef int64_t matrices = element_count(&x.array) // (job.length * job.columns)
    cdef int64_t cost = job.length * (STEP_COST + 2 * min(job.columns, <int64_t>BAND))
    run_ranges(matrices * job.bands, cost, scan_integers if dtype == INT64 else loop, &job)
    return raw_row_major(out, given.array.dtype)


def cumsum(input, int64_t dim):
    return accumulated("cumsum", input, dim, False, True)


def cumprod(input, int64_t dim):
    return accumulated("cumprod", input, dim, True, True)


def prod(input, int64_t dim):
    """Keeps the axis."""
    return accumulated("prod", input, dim, True, False)
