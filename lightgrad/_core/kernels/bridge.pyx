"""The CUDA device's table of kernels. Each hands its arguments to a Python function of the same name."""

from libc.stdint cimport int64_t

from lightgrad.errors import UnsupportedError

from lightgrad._core.kernels.array cimport Array, is_complex, is_floating
from lightgrad._core.kernels.codes cimport FLOAT64, INT64, BinaryOp, DType, ReduceOp, TernaryOp, UnaryOp
from lightgrad._core.kernels.devices cimport CPU, CUDA
from lightgrad._core.kernels.dtypes cimport dtype_of
from lightgrad._core.kernels.pairs cimport choose_pairs, combine_pairs, copy_pairs, move_pairs, sum_pairs
from lightgrad._core.kernels.table cimport (
    BINARY_FAMILY, TERNARY_FAMILY, AdamSettings, AdamTensor, AttentionProblem, ChannelNormProblem,
    ConvSettings, CrossEntropyProblem, Dropout, Family, Kernels, LossProblem, NllProblem, Picks, Pooling,
    Rectifier, Recurrence, RecurrenceGradients, Rotation, Stream,
)

cdef object backend = None


cdef object view(const Array* array):
    if array == NULL:
        return None
    shape = tuple([array.shape[axis] for axis in range(array.ndim)])
    strides = tuple([array.strides[axis] for axis in range(array.ndim)])
    return backend.View(<size_t>array.data, dtype_of(array.dtype), shape, strides)


cdef int fill(const Array* out, const Array* number) except -1:
    if is_complex(out.dtype) or is_complex(number.dtype):
        return copy_pairs(fill, fill, out, number)
    cdef double real
    cdef int64_t integer
    cdef Array exact
    exact.ndim = 0
    if is_floating(number.dtype):
        exact.data, exact.dtype = <char*>&real, FLOAT64
    else:
        exact.data, exact.dtype = <char*>&integer, INT64
    CPU.kernels.copy(&exact, number)
    backend.fill(view(out), <object>real if exact.dtype == FLOAT64 else <object>integer)


cdef int upload(const Array* out, const Array* host) except -1:
    backend.upload(view(out), <size_t>host.data)


cdef int download(const Array* host, const Array* x) except -1:
    backend.download(<size_t>host.data, view(x))


cdef tuple host_call(object function, tuple tensors):
    return backend.host_call(function, tensors)


cdef int copy(const Array* out, const Array* x) except -1:
    if is_complex(out.dtype) or is_complex(x.dtype):
        return copy_pairs(copy, fill, out, x)
    backend.copy(view(out), view(x))


cdef int unary(UnaryOp op, DType compute, const Array* out, const Array* x) except -1:
    backend.unary(<int>op, dtype_of(compute), view(out), view(x))


cdef int binary(BinaryOp op, DType compute, const Array* out, const Array* a, const Array* b) except -1:
    if is_complex(out.dtype) or is_complex(a.dtype) or is_complex(b.dtype):
        return combine_pairs(binary, op, compute, out, a, b)
    backend.binary(<int>op, dtype_of(compute), view(out), view(a), view(b))


cdef int ternary(TernaryOp op, const Array* out, const Array* a, const Array* b, const Array* c) except -1:
    backend.ternary(<int>op, view(out), view(a), view(b), view(c))


cdef int where(const Array* out, const Array* condition, const Array* a, const Array* b) except -1:
    if is_complex(out.dtype):
        return choose_pairs(where, out, condition, a, b)
    backend.where(view(out), view(condition), view(a), view(b))


cdef int reduce(ReduceOp op, const Array* out, const Array* x, double divisor) except -1:
    if is_complex(out.dtype) or is_complex(x.dtype):
        return sum_pairs(reduce, op, out, x, divisor)
    backend.reduce(<int>op, view(out), view(x), divisor)


cdef int gemm(const Array* c, const Array* a, const Array* b, double alpha, double beta,
              const Array* bias) except -1:
    backend.gemm(view(c), view(a), view(b), alpha, beta, view(bias))


cdef int solve_triangular(const Array* x, const Array* a, bint upper, bint unit) except -1:
    backend.solve_triangular(view(x), view(a), upper, unit)


cdef int cholesky(const Array* lower, const Array* a) except -1:
    backend.cholesky(view(lower), view(a))


cdef int cholesky_backward(const Array* grad_a, const Array* grad_lower, const Array* lower) except -1:
    backend.cholesky_backward(view(grad_a), view(grad_lower), view(lower))


cdef int lu_factor(const Array* lu, const Array* order, const Array* summary, const Array* a) except -1:
    backend.lu_factor(view(lu), view(order), view(summary), view(a))


cdef int lu_solve(const Array* x, const Array* lu, const Array* order, bint transpose, bint invert) except -1:
    backend.lu_solve(view(x), view(lu), view(order), transpose, invert)


cdef object recurrence(const Recurrence* problem):
    return backend.Recurrence(
        problem.is_lstm, view(problem.weight), view(problem.bias), view(problem.gates), view(problem.hidden),
        view(problem.memory),
    )


cdef int recurrent(const Recurrence* problem) except -1:
    backend.recurrent(recurrence(problem))


cdef int recurrent_backward(const RecurrenceGradients* grads, const Recurrence* problem) except -1:
    backend.recurrent_backward(
        view(grads.out), view(grads.gates), view(grads.scores), view(grads.hidden), view(grads.carried),
        recurrence(problem),
    )


cdef int rope(const Array* q_out, const Array* k_out, const Array* q, const Array* k,
              const Rotation* rotation) except -1:
    backend.rope(
        view(q_out), view(k_out), view(q), view(k), view(rotation.table), view(rotation.rows),
        rotation.first_row, rotation.interleaved, rotation.inverse,
    )


cdef tuple stream_of(Stream stream):
    return <int64_t>stream.key, <int64_t>stream.counter


cdef object attention_problem(const AttentionProblem* problem):
    return backend.AttentionProblem(
        view(problem.query), view(problem.key), view(problem.value), view(problem.mask), problem.scale,
        problem.causal, problem.causal_offset, stream_of(problem.dropout.stream), problem.dropout.p,
    )


cdef int attention(const Array* out, const Array* lse, const AttentionProblem* problem) except -1:
    backend.attention(view(out), view(lse), attention_problem(problem))


cdef int attention_backward(const Array* grad_query, const Array* grad_key, const Array* grad_value,
                            const Array* grad_out, const Array* out, const Array* lse,
                            const AttentionProblem* problem) except -1:
    # The device sees whole rows of scores, and so needs neither `out` nor `lse`.
    backend.attention_backward(
        view(grad_query), view(grad_key), view(grad_value), view(grad_out), attention_problem(problem)
    )


cdef int rms_norm(const Array* out, const Array* x_copy, const Array* inv_rms, const Array* means,
                  const Array* x, const Array* weight, const Array* bias, double eps) except -1:
    if x_copy != NULL:
        copy(x_copy, x)
    backend.rms_norm(view(out), view(inv_rms), view(means), view(x), view(weight), view(bias), eps)


cdef int rms_norm_backward(const Array* grad_x, const Array* grad_weight, const Array* grad_bias,
                           const Array* grad_out, const Array* x, const Array* weight, const Array* inv_rms,
                           const Array* means) except -1:
    backend.rms_norm_backward(
        view(grad_x), view(grad_weight), view(grad_bias), view(grad_out), view(x), view(weight),
        view(inv_rms), view(means),
    )


cdef object conv_settings(const ConvSettings* settings, const Array* x):
    slides = [(settings.stride[i], settings.dilation[i], settings.padding[i]) for i in range(x.ndim - 2)]
    return backend.ConvSettings(slides, settings.groups)


cdef int conv(const Array* out, const Array* x, const Array* weight, const Array* bias,
              const ConvSettings* settings) except -1:
    backend.conv(view(out), view(x), view(weight), view(bias), conv_settings(settings, x))


cdef int conv_input_gradient(const Array* grad_x, const Array* grad_out, const Array* weight,
                             const Array* bias, const ConvSettings* settings) except -1:
    backend.conv_input_gradient(
        view(grad_x), view(grad_out), view(weight), view(bias), conv_settings(settings, grad_x)
    )


cdef int conv_weight_gradient(const Array* grad_weight, const Array* grad_out, const Array* x,
                              const Array* grad_bias, const ConvSettings* settings) except -1:
    backend.conv_weight_gradient(
        view(grad_weight), view(grad_out), view(x), view(grad_bias), conv_settings(settings, x)
    )


cdef int channel_norm(const Array* out, const ChannelNormProblem* problem) except -1:
    backend.channel_norm(
        view(out), view(problem.statistics), view(problem.running_mean), view(problem.running_var),
        view(problem.x), view(problem.weight), view(problem.bias), problem.groups, problem.frozen,
        problem.momentum, problem.eps,
    )


cdef int channel_norm_backward(const Array* grad_x, const Array* grad_weight, const Array* grad_bias,
                               const Array* grad_out, const ChannelNormProblem* problem) except -1:
    backend.channel_norm_backward(
        view(grad_x), view(grad_weight), view(grad_bias), view(grad_out), view(problem.x),
        view(problem.weight), view(problem.statistics), problem.groups, problem.frozen,
    )


cdef tuple three(const int64_t* sizes):
    return sizes[0], sizes[1], sizes[2]


cdef object pooling_of(const Pooling* p):
    return backend.Pooling(
        three(p.kernel), three(p.stride), three(p.padding), three(p.dilation), p.count_padding, p.divisor
    )


cdef int max_pool(const Array* out, const Array* indices, const Array* x, const Pooling* pooling) except -1:
    backend.max_pool(view(out), view(indices), view(x), pooling_of(pooling))


cdef int max_pool_backward(const Array* grad_x, const Array* grad_out, const Array* indices,
                           const Pooling* pooling) except -1:
    backend.max_pool_backward(view(grad_x), view(grad_out), view(indices), pooling_of(pooling))


cdef int average_pool(const Array* out, const Array* x, const Pooling* pooling) except -1:
    backend.average_pool(view(out), view(x), pooling_of(pooling))


cdef int average_pool_backward(const Array* grad_x, const Array* grad_out, const Pooling* pooling) except -1:
    backend.average_pool_backward(view(grad_x), view(grad_out), pooling_of(pooling))


cdef int rectify(const Array* out, const Array* passed, const Array* x, const Rectifier* r) except -1:
    backend.rectify(view(out), view(passed), view(x), <int>r.curve, r.lowest, r.highest, r.slope)


cdef int rectify_backward(const Array* grad_x, const Array* grad_out, const Array* passed,
                          const Rectifier* r) except -1:
    backend.rectify_backward(view(grad_x), view(grad_out), view(passed), <int>r.curve, r.slope)


cdef int swiglu(const Array* out, const Array* gate, const Array* up) except -1:
    backend.swiglu(view(out), view(gate), view(up))


cdef int swiglu_backward(const Array* grad_gate, const Array* grad_up, const Array* grad_out,
                         const Array* gate, const Array* up) except -1:
    backend.swiglu_backward(view(grad_gate), view(grad_up), view(grad_out), view(gate), view(up))


cdef int softmax(const Array* out, const Array* x, bint log) except -1:
    backend.softmax(view(out), view(x), log)


cdef int softmax_backward(const Array* grad_x, const Array* grad_out, const Array* out, bint log) except -1:
    backend.softmax_backward(view(grad_x), view(grad_out), view(out), log)


cdef object cross_entropy_problem(const CrossEntropyProblem* problem):
    return backend.CrossEntropyProblem(
        view(problem.logits), view(problem.target), problem.ignore_index, <int>problem.reduction,
        view(problem.stats), view(problem.count),
    )


cdef int cross_entropy(const Array* loss, const CrossEntropyProblem* problem) except -1:
    backend.cross_entropy(view(loss), cross_entropy_problem(problem))


cdef int cross_entropy_backward(const Array* grad_logits, const Array* grad_loss,
                                const CrossEntropyProblem* problem) except -1:
    backend.cross_entropy_backward(view(grad_logits), view(grad_loss), cross_entropy_problem(problem))


cdef object nll_problem(const NllProblem* problem):
    return backend.NllProblem(
        problem.op.decode(), view(problem.target), view(problem.weight), problem.ignore_index,
        <int>problem.reduction, view(problem.total),
    )


cdef int nll_loss(const Array* loss, const Array* x, const NllProblem* problem) except -1:
    backend.nll_loss(view(loss), view(x), nll_problem(problem))


cdef int nll_loss_backward(const Array* grad_x, const Array* grad_loss, const NllProblem* problem) except -1:
    backend.nll_loss_backward(view(grad_x), view(grad_loss), nll_problem(problem))


cdef object loss_problem(const LossProblem* problem):
    return backend.LossProblem(
        <int>problem.op, view(problem.input), view(problem.target), problem.delta, <int>problem.reduction
    )


cdef int elementwise_loss(const Array* loss, const LossProblem* problem) except -1:
    backend.elementwise_loss(view(loss), loss_problem(problem))


cdef int elementwise_loss_backward(const Array* grad_input, const Array* grad_loss,
                                   const LossProblem* problem) except -1:
    backend.elementwise_loss_backward(view(grad_input), view(grad_loss), loss_problem(problem))


cdef int uniform(const Array* out, Stream stream, double shift, double scale) except -1:
    backend.uniform(view(out), stream_of(stream), shift, scale)


cdef int normal(const Array* out, Stream stream, double shift, double scale) except -1:
    backend.normal(view(out), stream_of(stream), shift, scale)


cdef int integers(const Array* out, Stream stream, int64_t lowest, int64_t highest) except -1:
    backend.integers(view(out), stream_of(stream), lowest, highest)


cdef int bernoulli(const Array* out, Stream stream, double p) except -1:
    backend.bernoulli(view(out), stream_of(stream), p)


cdef int dropout(const Array* out, const Array* x, const Dropout* settings) except -1:
    backend.dropout(view(out), view(x), stream_of(settings.stream), settings.p)


cdef int locate(const Array* offsets, const Array* outer, const Array* index, int64_t size, bint from_end,
                str complaint) except -1:
    backend.locate(view(offsets), view(outer), view(index), size, from_end, complaint)


cdef int take(const Array* picked, const Array* table, const Picks* picks) except -1:
    if is_complex(table.dtype):
        return move_pairs(take, picked, table, picks)
    backend.take(view(picked), view(table), view(picks.offsets), picks.axis, picks.span)


cdef int put(const Array* table, const Array* picked, const Picks* picks) except -1:
    if is_complex(table.dtype):
        return move_pairs(put, table, picked, picks)
    backend.put(view(table), view(picked), view(picks.offsets), picks.axis, picks.span, False)


cdef int put_add(const Array* table, const Array* picked, const Picks* picks) except -1:
    if is_complex(table.dtype):
        return move_pairs(put_add, table, picked, picks)
    backend.put(view(table), view(picked), view(picks.offsets), picks.axis, picks.span, True)


cdef int scan(const Array* out, const Array* x, bint multiply) except -1:
    backend.scan(view(out), view(x), multiply)


cdef int product_backward(const Array* grad_x, const Array* grad_out, const Array* x) except -1:
    backend.product_backward(view(grad_x), view(grad_out), view(x))


cdef int first_in_order(const Array* out, const Array* x, bint descending) except -1:
    backend.first_in_order(view(out), view(x), descending)


cdef int first_extreme(const Array* out, const Array* x, bint largest) except -1:
    backend.first_extreme(view(out), view(x), largest)


cdef object adam_tensor(const AdamTensor* tensor):
    addresses = (<size_t>tensor.param, <size_t>tensor.grad, <size_t>tensor.exp_avg, <size_t>tensor.exp_avg_sq)
    return backend.AdamTensor(addresses, tensor.size, dtype_of(tensor.dtype), tensor.step)


cdef int adam(const AdamTensor* tensors, int64_t count, const AdamSettings* settings) except -1:
    backend.adam(
        [adam_tensor(&tensors[i]) for i in range(count)],
        backend.AdamSettings(
            settings.lr, settings.beta1, settings.beta2, settings.eps, settings.weight_decay,
            settings.decoupled, settings.maximize,
        ),
    )


cdef int joint_norm(const Array* norm, const Array* arrays, int64_t count) except -1:
    backend.joint_norm(view(norm), [view(&arrays[i]) for i in range(count)])


cdef int clip(const Array* arrays, int64_t count, const Array* norm, double limit) except -1:
    backend.clip([view(&arrays[i]) for i in range(count)], view(norm), limit)


cdef int with_numbers(Family family, int op, DType compute, const Array* out, const Array* a, const Array* b,
                      const Array* c, int on_host) except -1:
    cdef const Array* given[3]
    cdef Array moved[3]
    given[:] = [a, b, c]
    owners = []
    for i in range(3):
        if on_host >> i & 1:
            owners.append(backend.allocate(8))
            moved[i] = given[i][0]
            moved[i].data = <char*><size_t>owners[len(owners) - 1][1]
            fill(&moved[i], given[i])
            given[i] = &moved[i]
    if family == BINARY_FAMILY:
        return binary(<BinaryOp>op, compute, out, given[0], given[1])
    if family == TERNARY_FAMILY:
        return ternary(<TernaryOp>op, out, given[0], given[1], given[2])
    return where(out, given[0], given[1], given[2])


cdef int quantize(const Array* codes, const Array* scales, const Array* matrix) except -1:
    raise UnsupportedError("quantised weights run only on the CPU, not on CUDA")


cdef int quantized_rows(const Array* out, const Array* codes, const Array* scales,
                        const Array* offsets) except -1:
    return quantize(NULL, NULL, NULL)


cdef int quantized_product(const Array* out, const Array* x, const Array* codes, const Array* scales,
                           bint backward) except -1:
    return quantize(NULL, NULL, NULL)


def install(functions):
    """Sends the CUDA device's kernels to `functions`, which also has the types of their arguments."""
    global backend
    backend = functions
    # Built whole, so that a kernel that is added to the table and not here does not compile.
    CUDA.kernels[0] = Kernels(
        fill=fill, upload=upload, download=download, host_call=host_call, copy=copy, unary=unary,
        binary=binary, ternary=ternary, where=where, reduce=reduce, gemm=gemm,
        solve_triangular=solve_triangular, cholesky=cholesky, cholesky_backward=cholesky_backward,
        lu_factor=lu_factor, lu_solve=lu_solve, rope=rope, attention=attention,
        attention_backward=attention_backward, rms_norm=rms_norm, rms_norm_backward=rms_norm_backward,
        channel_norm=channel_norm, channel_norm_backward=channel_norm_backward, rectify=rectify,
        rectify_backward=rectify_backward, swiglu=swiglu, swiglu_backward=swiglu_backward, softmax=softmax,
        softmax_backward=softmax_backward, nll_loss=nll_loss, nll_loss_backward=nll_loss_backward,
        elementwise_loss=elementwise_loss, elementwise_loss_backward=elementwise_loss_backward,
        cross_entropy=cross_entropy, cross_entropy_backward=cross_entropy_backward, locate=locate, take=take,
        put=put, put_add=put_add, scan=scan, product_backward=product_backward, first_in_order=first_in_order,
        first_extreme=first_extreme, conv=conv, conv_input_gradient=conv_input_gradient,
        conv_weight_gradient=conv_weight_gradient, max_pool=max_pool, max_pool_backward=max_pool_backward,
        average_pool=average_pool, average_pool_backward=average_pool_backward, recurrent=recurrent,
        recurrent_backward=recurrent_backward, uniform=uniform, normal=normal, integers=integers,
        bernoulli=bernoulli, dropout=dropout, adam=adam, joint_norm=joint_norm, clip=clip,
        with_numbers=with_numbers,
        quantize=quantize, quantized_rows=quantized_rows, quantized_product=quantized_product,
    )
