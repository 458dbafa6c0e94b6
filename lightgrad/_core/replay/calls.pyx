"""Calls of kernels: hearing them, keeping their arguments, and making them again."""

cimport cython
from libc.stdint cimport uint64_t

from lightgrad._core.cpu.blocks cimport WORK_PER_THREAD
from lightgrad._core.cpu.convert cimport conversion
from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.matmul cimport repeat_job
from lightgrad._core.cpu.matmul_plan cimport Job, plan_job
from lightgrad._core.cpu.nest cimport Axis, Nest, add_axis, merge_axes
from lightgrad._core.cpu.ranges cimport THREADED_COST
from lightgrad._core.kernels.array cimport element_count, is_complex, is_row_major, is_wide_float, item_size
from lightgrad._core.kernels.codes cimport (
    BINARY_COUNT, BOOL, DIV, DTYPE_COUNT, EQ, EXP, POW, SILU_BACKWARD, SUM, TERNARY_COUNT, UINT8, UNARY_COUNT,
    DType,
)
from lightgrad._core.kernels.devices cimport CPU, CUDA
from lightgrad._core.kernels.table cimport Kernels
from lightgrad._core.replay.steps cimport Arithmetic, Frame, Ref, address_of


cdef extern from "replay/thunks.h":
    enum:
        THUNK_COUNT "LG_THUNK_COUNT"

    void** thunks "lg_thunks"
    Listener current_listener "lg_listener"
    int call_kernel "lg_call_kernel"(void* kernel, const int64_t* words, const double* reals) except -1


cdef extern from "cpu/simd/elementwise.h" nogil:
    ctypedef struct Loops "lg_elementwise_table":
        Loop unary[<int>DTYPE_COUNT][<int>UNARY_COUNT]
        Loop binary[<int>DTYPE_COUNT][<int>BINARY_COUNT]
        Arithmetic arithmetic[<int>DTYPE_COUNT][<int>DIV + 1]
        Loop ternary[<int>DTYPE_COUNT][<int>TERNARY_COUNT]
        Loop where[<int>DTYPE_COUNT]

    const Loops* loops_for "lg_elementwise_for"(int isa)


cdef extern from "cpu/simd/reduce.h" nogil:
    ctypedef struct Reducers "lg_reduce_table":
        Reducer along[<int>DTYPE_COUNT][4]

    const Reducers* reducers_for "lg_reduce_for"(int isa)


# The entries of the CPU's table are numbered first, and then those of CUDA's.
cdef Kernels real[2]
cdef int ENTRIES = sizeof(Kernels) // sizeof(void*)
cdef const char* signatures[THUNK_COUNT]
cdef object host_listener


cdef inline int entry_of(void* field) noexcept:
    return <void**>field - <void**>real


cdef void declare(void* field, const char* signature) noexcept:
    """A letter for each argument, or for each 8 bytes of a struct, which stands in brackets:

        r, w  an array that is read, or written and perhaps read      R, W  several, and next their count
        i     an int     -  any other word     d  a double argument   o     a str
        s     the key of a stream, whose counter follows              !     first, if values can make it raise

    A call of an entry that is not declared cannot be replayed. `adam` is only called live.
    """
    signatures[entry_of(field)] = signature


declare(&real[0].fill, "wr")
declare(&real[0].upload, "wr")
declare(&real[0].download, "!wr")
declare(&real[0].copy, "wr")
declare(&real[0].unary, "iiwr")
declare(&real[0].binary, "iiwrr")
declare(&real[0].ternary, "iwrrr")
declare(&real[0].where, "wrrr")
declare(&real[0].reduce, "iwrd")
declare(&real[0].gemm, "wrrddr")
declare(&real[0].solve_triangular, "wrii")
declare(&real[0].cholesky, "wr")
declare(&real[0].cholesky_backward, "wrr")
declare(&real[0].lu_factor, "wwwr")
declare(&real[0].lu_solve, "wrrii")
declare(&real[0].rope, "wwrr(rr--)")
declare(&real[0].attention, "ww(rrrr-i-(s--))")
declare(&real[0].attention_backward, "wwwrrr(rrrr-i-(s--))")
declare(&real[0].rms_norm, "wwwwrrrd")
declare(&real[0].rms_norm_backward, "wwwrrrrr")
declare(&real[0].channel_norm, "w(r-rrwwi--w)")
declare(&real[0].channel_norm_backward, "wwwr(r-rrrri--r)")
declare(&real[0].rectify, "wwr(i---)")
declare(&real[0].rectify_backward, "wrr(i---)")
declare(&real[0].swiglu, "wrr")
declare(&real[0].swiglu_backward, "wwrrr")
declare(&real[0].softmax, "wri")
declare(&real[0].softmax_backward, "wrri")
declare(&real[0].cross_entropy, "!w(rr-iww)")
declare(&real[0].cross_entropy_backward, "!wr(rr-irr)")
declare(&real[0].nll_loss, "!wr(-rr-iw)")
declare(&real[0].nll_loss_backward, "!wr(-rr-ir)")
declare(&real[0].elementwise_loss, "!w(irr-i)")
declare(&real[0].elementwise_loss_backward, "wr(irr-i)")
declare(&real[0].locate, "!wrr-io")
declare(&real[0].take, "wr(r-)")
declare(&real[0].put, "wr(r-)")
declare(&real[0].put_add, "wr(r-)")
declare(&real[0].scan, "wri")
declare(&real[0].product_backward, "wrr")
declare(&real[0].first_in_order, "wri")
declare(&real[0].first_extreme, "wri")
declare(&real[0].conv, "wrrr(----------)")
declare(&real[0].conv_input_gradient, "wrrr(----------)")
declare(&real[0].conv_weight_gradient, "wrrw(----------)")
declare(&real[0].max_pool, "wwr(------------i-)")
declare(&real[0].max_pool_backward, "wrr(------------i-)")
declare(&real[0].average_pool, "wr(------------i-)")
declare(&real[0].average_pool_backward, "wr(------------i-)")
declare(&real[0].recurrent, "(irrwww)")
declare(&real[0].recurrent_backward, "(rwwww)(irrrrr)")
declare(&real[0].uniform, "ws-dd")
declare(&real[0].normal, "ws-dd")
declare(&real[0].integers, "ws---")
declare(&real[0].bernoulli, "ws-d")
declare(&real[0].dropout, "wr(s--)")
declare(&real[0].joint_norm, "wR-")
declare(&real[0].clip, "W-rd")
declare(&real[0].with_numbers, "iiiwrrri")
declare(&real[0].quantize, "wwr")
declare(&real[0].quantized_rows, "wrrr")
declare(&real[0].quantized_product, "wrrri")
assert 2 * ENTRIES <= THUNK_COUNT


cdef tuple hear_cpu_host_call(object function, tuple tensors):
    return host_listener(True, function, tensors)


cdef tuple hear_cuda_host_call(object function, tuple tensors):
    return host_listener(False, function, tensors)


cdef int listen(Listener listener, object host_call) except -1:
    """Every thread's calls come to the listeners from now on, except for a device that is not open yet."""
    global current_listener, host_listener
    cdef int entry
    current_listener, host_listener = listener, host_call
    real[0], real[1] = CPU.kernels[0], CUDA.kernels[0]
    for entry in range(ENTRIES):
        (<void**>CPU.kernels)[entry] = thunks[entry]
        (<void**>CUDA.kernels)[entry] = thunks[ENTRIES + entry]
    CPU.kernels.host_call, CUDA.kernels.host_call = hear_cpu_host_call, hear_cuda_host_call
    return 0


cdef void stop_listening() noexcept:
    CPU.kernels[0] = real[0]
    if CUDA.kernels.host_call == hear_cuda_host_call:
        CUDA.kernels[0] = real[1]


cdef int pass_on(int entry, const int64_t* words, const double* reals) except -1:
    return call_kernel((<void**>real)[entry], words, reals)


cdef tuple pass_on_host_call(bint on_cpu, object function, tuple tensors):
    return real[not on_cpu].host_call(function, tensors)


cdef bint is_cpu_copy(int entry) noexcept:
    return entry == entry_of(&real[0].copy)


@cython.final
cdef class Parsed:
    def __cinit__(self):
        self.key, self.arrays, self.draws = Vector(), Vector(), {}


cdef int parse_array(Parsed call, const Array* array, bint written) except -1:
    call.arrays.push(<size_t>array + written)
    cdef int64_t* key = <int64_t*>call.key.grow(8 + 16 * array.ndim)
    cdef int axis
    key[0] = array.ndim << 8 | <int>array.dtype
    for axis in range(array.ndim):
        key[1 + 2 * axis], key[2 + 2 * axis] = array.shape[axis], array.strides[axis]
    return 0


cdef const char* parse_words(Parsed call, const char* letter, const int64_t* word,
                             const double* real_argument) except NULL:
    cdef int64_t i
    while letter[0] != 0 and letter[0] != c')':
        if letter[0] == c'(':
            letter = parse_words(call, letter + 1, <const int64_t*>word[0], NULL)
        elif letter[0] == c'd':
            (<double*>call.key.grow(8))[0] = real_argument[0]
            real_argument += 1
            word -= 1
        elif letter[0] in b"RW":
            for i in range(word[1]):
                parse_array(call, <const Array*>word[0] + i, letter[0] == c'W')
        elif letter[0] in b"rw" and word[0] != 0:
            parse_array(call, <const Array*>word[0], letter[0] == c'w')
        elif letter[0] == c'o':
            call.key.push(hash(<object><void*>word[0]))
        elif letter[0] in b"rw":
            call.key.push(-1)
        else:
            call.key.push(<int>word[0] if letter[0] == c'i' else word[0])
            if letter[0] == c's':
                call.draw = call.draws.get(<uint64_t>word[0], -1)
        letter += 1
        word += 1
    return letter


cdef bint parse(Parsed call, int entry, const int64_t* words, const double* reals) except -1:
    cdef const char* signature = signatures[entry % ENTRIES]
    if signature == NULL:
        return False
    call.key.size, call.arrays.size, call.draw = 0, 0, -1
    call.key.push(entry)
    parse_words(call, signature + (signature[0] == c'!'), words, reals)
    return True


@cython.final
cdef class Call(Form):
    cdef int run(self, Frame frame, const Ref* refs) except -1:
        cdef char* operands[4]
        cdef int i
        if self.loop != NULL and self.rows * (self.columns + 16) * self.cost < THREADED_COST:
            for i in range(self.count):
                self.planes[i].data = address_of(frame.bases, refs[i])
            self.loop(self.planes, self.rows, self.columns)
            return 0
        if self.job is not None:
            operands[3] = NULL
            for i in range(self.count):
                operands[i] = address_of(frame.bases, refs[i])
            return repeat_job(<Job*>self.job.data, operands[0], operands[1], operands[2], operands[3])
        for i in range(self.count):
            self.arrays[i].data = address_of(frame.bases, refs[i])
        if self.draw >= 0:
            (<uint64_t*>self.stream)[0], (<uint64_t*>self.stream)[1] = frame.streams[self.draw]
        call_kernel(self.kernel, self.words, self.reals)
        return 0


cdef struct Copying:
    const char* letter
    int arrays, words  # how many are in use


cdef dict complaints = {}  # keeps the few texts that kernels are given


cdef int copy_words(Call form, Copying* at, int64_t* target, const int64_t* word) except -1:
    cdef char letter
    cdef int64_t i
    while at.letter[0] != 0 and at.letter[0] != c')':
        letter = at.letter[0]
        at.letter += 1
        if letter in b"d!":
            continue
        target[0] = word[0]
        if letter == c'(':
            target[0] = <size_t>&form.words[at.words]
            at.words += 16
            copy_words(form, at, <int64_t*>target[0], <const int64_t*>word[0])
            at.letter += 1
        elif letter in b"rwRW" and word[0] != 0:
            target[0] = <size_t>&form.arrays[at.arrays]
            for i in range(word[1] if letter in b"RW" else 1):
                form.describe(at.arrays, <const Array*>word[0] + i, letter in b"wW")
                at.arrays += 1
        elif letter == c'o':
            text = complaints.setdefault(<object><void*>word[0], <object><void*>word[0])
            target[0] = <size_t><void*>text
        elif letter == c's':
            form.stream = target
        target += 1
        word += 1
    return 0


cdef Call form_of(Parsed call, int entry, const int64_t* words, const double* reals):
    cdef Call form = Call()
    cdef Copying at = Copying(signatures[entry % ENTRIES], 0, 8)
    form.kernel, form.draw, form.may_fail = (<void**>real)[entry], call.draw, at.letter[0] == c'!'
    form.reals[0], form.reals[1] = reals[0], reals[1]
    form.reserve(call.arrays.size // 8)
    copy_words(form, &at, form.words, words)
    form.scatters = entry % ENTRIES in (entry_of(&real[0].put), entry_of(&real[0].put_add))
    if entry == entry_of(&real[0].gemm):
        resolve_product(form)
    elif entry < ENTRIES:
        resolve_loop(form, entry)
    return form


cdef int resolve_product(Call form) except -1:
    cdef const Array* x = form.arrays
    cdef Job job
    if plan_job(&job, x, x + 1, x + 2, form.reals[0], form.reals[1], x + 3 if form.count > 3 else NULL):
        if job.work < 2 * WORK_PER_THREAD and job.slices == 1:
            form.job = Vector()
            (<Job*>form.job.grow(sizeof(Job)))[0] = job
    return 0


cdef Call copying(int64_t nbytes):
    cdef Array run
    run.dtype, run.ndim, run.shape[0], run.strides[0] = UINT8, 1, nbytes, 1
    cdef int64_t[8] words = [<size_t>&run, <size_t>&run, 0, 0, 0, 0, 0, 0]
    cdef double[2] reals = [0, 0]
    cdef Parsed call = Parsed()
    parse(call, entry_of(&real[0].copy), words, reals)
    return form_of(call, entry_of(&real[0].copy), words, reals)


cdef bint have_type(Call form, int first, DType dtype) noexcept:
    cdef int i
    for i in range(first, form.count):
        if form.arrays[i].dtype != dtype:
            return False
    return True


cdef void resolve_loop(Call form, int entry) noexcept:
    """Finds the innermost loop that the kernel would come to, if it needs no conversion on the way."""
    cdef const Loops* loops = loops_for(current_isa())
    cdef int op = <int>form.words[0], i
    cdef DType result = form.arrays[0].dtype, dtype = form.arrays[form.count - 1].dtype
    cdef bint is_uniform = is_wide_float(dtype) and have_type(form, 0, dtype)
    cdef bint computes_in_it = is_wide_float(dtype) and <int>form.words[1] == <int>dtype
    cdef Loop loop = NULL
    form.cost = 1
    if is_complex(result) or is_complex(dtype) or form.operands[0].first == form.operands[0].end:
        return
    if entry == entry_of(&real[0].copy):
        loop = conversion(result, dtype)
    elif entry == entry_of(&real[0].unary) and is_uniform and computes_in_it:
        loop, form.cost = loops.unary[<int>dtype][op], 4 if op >= EXP else 1
    elif entry == entry_of(&real[0].binary) and computes_in_it and have_type(form, 1, dtype):
        if result == (BOOL if op >= EQ else dtype):
            loop, form.cost = loops.binary[<int>dtype][op], 4 if op == POW or SILU_BACKWARD <= op < EQ else 1
    elif entry == entry_of(&real[0].ternary) and is_uniform:
        loop = loops.ternary[<int>dtype][op]
    elif entry == entry_of(&real[0].where):
        loop = loops.where[<int>dtype]
    elif entry == entry_of(&real[0].reduce) and is_uniform and op == SUM:
        if element_count(&form.arrays[0]) == 1 and is_row_major(&form.arrays[1]):
            form.reducer = reducers_for(current_isa()).along[<int>dtype][op]
            form.rows, form.columns = 1, element_count(&form.arrays[1])
            form.planes[1].stride = item_size(dtype)
    if loop == NULL or not find_planes(form):
        return
    for i in range(form.count):
        if form.planes[i].stride not in (0, item_size(form.arrays[i].dtype)):
            return
    form.loop = loop
    if entry == entry_of(&real[0].binary) and op <= DIV and form.rows == 1 and form.columns < 2048:
        if form.planes[1].stride != 0 or form.columns == 1:
            form.arithmetic, form.length = loops.arithmetic[<int>dtype][op], form.columns
            form.b_varies = form.planes[2].stride != 0


cdef bint find_planes(Call form) noexcept:
    """False unless the operands' axes merge into rows and columns that are worth a loop."""
    cdef Nest nest
    cdef Axis* axis
    cdef const Array* array
    cdef int from_end, own, i
    nest.ndim = 0
    for from_end in range(1, form.arrays[0].ndim + 1):
        axis = &nest.axes[nest.ndim]
        axis.size = form.arrays[0].shape[form.arrays[0].ndim - from_end]
        for i in range(form.count):
            array = &form.arrays[i]
            own = array.ndim - from_end
            axis.strides[i] = 0 if own < 0 or array.shape[own] == 1 else array.strides[own]
            axis.strides[i] *= item_size(array.dtype)
        if axis.size != 1:
            add_axis(&nest)
    merge_axes(&nest, form.count, 2)
    form.rows, form.columns = nest.axes[1].size, nest.axes[0].size
    for i in range(form.count):
        form.planes[i] = Plane(NULL, nest.axes[1].strides[i], nest.axes[0].strides[i])
    if form.columns == 1:
        form.planes[0].stride = item_size(form.arrays[0].dtype)
    return nest.ndim == 2 and (form.columns > 24 or form.rows < 32)
