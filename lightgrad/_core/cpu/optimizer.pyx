"""The Adam and AdamW step, as one pass over all tensors, and gradient clipping."""

from libc.math cimport pow, sqrt
from libc.stdint cimport int64_t

from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.ranges cimport RangeFunction, ceil_div, run_ranges
from lightgrad._core.kernels.allocator cimport allocate, release
from lightgrad._core.kernels.array cimport Array, compute_dtype
from lightgrad._core.kernels.codes cimport DTYPE_COUNT, FLOAT64, MUL, SUM_SQUARES
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.kernels.table cimport AdamSettings, AdamTensor


cdef extern from "simd/optimizer.h" nogil:
    ctypedef struct Arguments "lg_adam_arguments":
        void* param
        const void* grad
        void* exp_avg
        void* exp_avg_sq
        double grad_sign, grad_decay, param_scale, beta1, beta2, eps, step_size, rms_correction

    ctypedef struct Table "lg_optimizer_table":
        RangeFunction adam[<int>DTYPE_COUNT]

    const Table* table_for "lg_optimizer_for"(int isa)


cdef enum:
    BLOCK = 256  # elements in an item; the items of all tensors are numbered in one sequence
    # For each element. It takes four times that, but a small model's weights and gradients are in one core's
    # cache, and fetching them costs a second thread all that it would save.
    COST = 1

cdef struct Update:
    Arguments arguments
    RangeFunction loop
    int64_t size
    int64_t first_block, end_block

cdef struct Job:
    Update* updates
    int64_t count


cdef inline Update* update_holding(const Job* job, int64_t block) noexcept nogil:
    cdef int64_t middle, low = 0, high = job.count - 1
    while low < high:
        middle = (low + high) // 2
        if job.updates[middle].end_block <= block:
            low = middle + 1
        else:
            high = middle
    return &job.updates[low]


cdef void update_blocks(void* context, int64_t start, int64_t stop) noexcept nogil:
    cdef Update* update = update_holding(<const Job*>context, start)
    while start < stop:
        update.loop(
            &update.arguments, (start - update.first_block) * BLOCK,
            min((stop - update.first_block) * BLOCK, update.size),
        )
        start = update.end_block
        update += 1


cdef inline void apply_settings(Arguments* arguments, const AdamSettings* settings) noexcept:
    arguments.grad_sign = -1 if settings.maximize else 1
    arguments.grad_decay = 0 if settings.decoupled else settings.weight_decay
    arguments.param_scale = 1 - settings.lr * settings.weight_decay if settings.decoupled else 1
    arguments.beta1, arguments.beta2, arguments.eps = settings.beta1, settings.beta2, settings.eps


cdef inline void apply_step(Arguments* arguments, const AdamSettings* settings, double step) noexcept:
    arguments.step_size = settings.lr / (1 - pow(settings.beta1, step))
    arguments.rms_correction = 1 / sqrt(1 - pow(settings.beta2, step))


cdef int adam(const AdamTensor* tensors, int64_t count, const AdamSettings* settings) except -1:
    if count == 0:
        return 0
    cdef const Table* table = table_for(current_isa())
    cdef Job job = Job(<Update*>allocate(count * sizeof(Update)), count)
    cdef const AdamTensor* tensor
    cdef Arguments arguments
    cdef int64_t index, first_block, blocks = 0
    apply_settings(&arguments, settings)
    apply_step(&arguments, settings, tensors[0].step)
    for index in range(count):
        tensor = &tensors[index]
        if index > 0 and tensor.step != tensors[index - 1].step:
            apply_step(&arguments, settings, tensor.step)
        arguments.param, arguments.grad = tensor.param, tensor.grad
        arguments.exp_avg, arguments.exp_avg_sq = tensor.exp_avg, tensor.exp_avg_sq
        first_block = blocks
        blocks += ceil_div(tensor.size, BLOCK)
        job.updates[index] = Update(
            arguments, table.adam[<int>tensor.dtype], tensor.size, first_block, blocks
        )
    run_ranges(blocks, BLOCK * COST, update_blocks, &job)
    release(job.updates, count * sizeof(Update))
    return 0


cdef inline const Array* number_at(Array* array, double* place, int ndim) noexcept:
    array.data, array.dtype, array.ndim, array.shape[0], array.strides[0] = <char*>place, FLOAT64, ndim, 1, 1
    return array


cdef int joint_norm(const Array* norm, const Array* arrays, int64_t count) except -1:
    cdef Array number
    cdef double squares, total = 0
    cdef int64_t index
    for index in range(count):
        CPU.kernels.reduce(SUM_SQUARES, number_at(&number, &squares, 1), &arrays[index], 1)
        total += squares
    total = sqrt(total)
    return CPU.kernels.copy(norm, number_at(&number, &total, 0))


cdef int clip(const Array* arrays, int64_t count, const Array* norm, double limit) except -1:
    cdef Array number
    cdef const Array* x
    cdef double factor
    cdef int64_t index
    CPU.kernels.copy(number_at(&number, &factor, 0), norm)
    factor = limit / (factor + 1e-6)
    if not factor >= 1:  # NaN spreads, as in PyTorch
        for index in range(count):
            x = &arrays[index]
            CPU.kernels.binary(MUL, compute_dtype(x.dtype), x, x, &number)
    return 0


CPU.kernels.adam, CPU.kernels.joint_norm, CPU.kernels.clip = adam, joint_norm, clip
