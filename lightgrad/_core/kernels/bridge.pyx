"""The CUDA device's table of kernels. Each names the Python function that prepares its launches."""

from libc.math cimport pow, sqrt
from libc.stdint cimport int64_t

from lightgrad.errors import UnsupportedError

from lightgrad._core.kernels cimport launches
from lightgrad._core.kernels.array cimport Array, element_count, is_complex, item_size
from lightgrad._core.kernels.codes cimport BinaryOp, DType, ReduceOp, TernaryOp, UnaryOp
from lightgrad._core.kernels.devices cimport CUDA
from lightgrad._core.kernels.launches cimport launch
from lightgrad._core.kernels.pairs cimport choose_pairs, combine_pairs, copy_pairs, move_pairs, sum_pairs
from lightgrad._core.kernels.table cimport (
    AdamSettings, AdamTensor, AttentionProblem, ChannelNormProblem, ConvSettings, CrossEntropyProblem,
    Dropout, Family, Kernels, LossProblem, NllProblem, Picks, Pooling, Rectifier, Recurrence,
    RecurrenceGradients, Rotation, Stream,
)


cdef int fill(const Array* out, const Array* number) except -1:
    if is_complex(out.dtype) or is_complex(number.dtype):
        return copy_pairs(fill, fill, out, number)
    return launch("copy AN", out, number)


cdef int upload(const Array* out, const Array* host) except -1:
    launches.backend.upload(<size_t>out.data, <size_t>host.data, element_count(out) * item_size(out.dtype))


cdef int download(const Array* host, const Array* x) except -1:
    launches.backend.download(<size_t>host.data, <size_t>x.data, element_count(x) * item_size(x.dtype))


cdef tuple host_call(object function, tuple tensors):
    return launches.backend.host_call(function, tensors)


cdef int copy(const Array* out, const Array* x) except -1:
    if is_complex(out.dtype) or is_complex(x.dtype):
        return copy_pairs(copy, fill, out, x)
    return launch("copy AA", out, x)


cdef int unary(UnaryOp op, DType compute, const Array* out, const Array* x) except -1:
    return launch("apply iTAA", op, compute, out, x)


cdef int binary(BinaryOp op, DType compute, const Array* out, const Array* a, const Array* b) except -1:
    if is_complex(out.dtype) or is_complex(a.dtype) or is_complex(b.dtype):
        return combine_pairs(binary, op, compute, out, a, b)
    return launch("binary iTAAA", op, compute, out, a, b)


cdef int ternary(TernaryOp op, const Array* out, const Array* a, const Array* b, const Array* c) except -1:
    return launch("ternary iAAAA", op, out, a, b, c)


cdef int where(const Array* out, const Array* condition, const Array* a, const Array* b) except -1:
    if is_complex(out.dtype):
        return choose_pairs(where, out, condition, a, b)
    return launch("where AAAA", out, condition, a, b)


cdef int with_numbers(Family family, int op, DType compute, const Array* out, const Array* a, const Array* b,
                      const Array* c, int on_host) except -1:
    return launch(WITH_NUMBERS[on_host], family, op, compute, out, a, b, c)


cdef const char* WITH_NUMBERS[8]
WITH_NUMBERS[:] = [
    "with_numbers iiTAAAA", "with_numbers iiTANAA", "with_numbers iiTAANA", "with_numbers iiTANNA",
    "with_numbers iiTAAAN", "with_numbers iiTANAN", "with_numbers iiTAANN", "with_numbers iiTANNN",
]


cdef int reduce(ReduceOp op, const Array* out, const Array* x, double divisor) except -1:
    if is_complex(out.dtype) or is_complex(x.dtype):
        return sum_pairs(reduce, op, out, x, divisor)
    return launch("reduce iAAd", op, out, x, divisor)


cdef int gemm(const Array* c, const Array* a, const Array* b, double alpha, double beta,
              const Array* bias) except -1:
    return launch("gemm AAAddA", c, a, b, alpha, beta, bias)


cdef int solve_triangular(const Array* x, const Array* a, bint upper, bint unit) except -1:
    return launch("solve_triangular AAii", x, a, upper, unit)


cdef int cholesky(const Array* lower, const Array* a) except -1:
    return launch("cholesky AA", lower, a)


cdef int cholesky_backward(const Array* grad_a, const Array* grad_lower, const Array* lower) except -1:
    return launch("cholesky_backward AAA", grad_a, grad_lower, lower)


cdef int lu_factor(const Array* lu, const Array* order, const Array* summary, const Array* a) except -1:
    return launch("lu_factor AAAA", lu, order, summary, a)


cdef int lu_solve(const Array* x, const Array* lu, const Array* order, bint transpose, bint invert) except -1:
    return launch("lu_solve AAAii", x, lu, order, transpose, invert)


cdef int recurrent(const Recurrence* p) except -1:
    return launch("recurrent iAAAAA", p.is_lstm, p.weight, p.bias, p.gates, p.hidden, p.memory)


cdef int recurrent_backward(const RecurrenceGradients* grads, const Recurrence* p) except -1:
    return launch(
        "recurrent_backward AAAAAiAAAA", grads.out, grads.gates, grads.scores, grads.hidden, grads.carried,
        p.is_lstm, p.weight, p.gates, p.hidden, p.memory,
    )


cdef int rope(const Array* q_out, const Array* k_out, const Array* q, const Array* k,
              const Rotation* r) except -1:
    return launch(
        "rope AAAAAAvii", q_out, k_out, q, k, r.table, r.rows, r.first_row, r.interleaved, r.inverse
    )


cdef int attention(const Array* out, const Array* lse, const AttentionProblem* p) except -1:
    return launch(
        "attention AAAAAAdiqvvd", out, lse, p.query, p.key, p.value, p.mask, p.scale, p.causal,
        p.causal_offset, p.dropout.stream.key, p.dropout.stream.counter, p.dropout.p,
    )


cdef int attention_backward(const Array* grad_query, const Array* grad_key, const Array* grad_value,
                            const Array* grad_out, const Array* out, const Array* lse,
                            const AttentionProblem* p) except -1:
    # The device sees whole rows of scores, and so needs neither `out` nor `lse`.
    return launch(
        "attention_backward AAAAAAAAdiqvvd", grad_query, grad_key, grad_value, grad_out, p.query, p.key,
        p.value, p.mask, p.scale, p.causal, p.causal_offset, p.dropout.stream.key, p.dropout.stream.counter,
        p.dropout.p,
    )


cdef int rms_norm(const Array* out, const Array* x_copy, const Array* inv_rms, const Array* means,
                  const Array* x, const Array* weight, const Array* bias, double eps) except -1:
    return launch("rms_norm AAAAAAAd", out, x_copy, inv_rms, means, x, weight, bias, eps)


cdef int rms_norm_backward(const Array* grad_x, const Array* grad_weight, const Array* grad_bias,
                           const Array* grad_out, const Array* x, const Array* weight, const Array* inv_rms,
                           const Array* means) except -1:
    return launch(
        "rms_norm_backward AAAAAAAA", grad_x, grad_weight, grad_bias, grad_out, x, weight, inv_rms, means
    )


cdef int slide(const char* call, const Array* result, const Array* first, const Array* second,
               const Array* bias, const ConvSettings* s) except -1:
    cdef int64_t axes = result.ndim - 2
    return launch(
        call, result, first, second, bias, s.stride, axes, s.dilation, axes, s.padding, axes, s.groups
    )


cdef int conv(const Array* out, const Array* x, const Array* weight, const Array* bias,
              const ConvSettings* settings) except -1:
    return slide("conv AAAAQQQq", out, x, weight, bias, settings)


cdef int conv_input_gradient(const Array* grad_x, const Array* grad_out, const Array* weight,
                             const Array* bias, const ConvSettings* settings) except -1:
    return slide("conv_input_gradient AAAAQQQq", grad_x, grad_out, weight, bias, settings)


cdef int conv_weight_gradient(const Array* grad_weight, const Array* grad_out, const Array* x,
                              const Array* grad_bias, const ConvSettings* settings) except -1:
    return slide("conv_weight_gradient AAAAQQQq", grad_weight, grad_out, x, grad_bias, settings)


cdef int channel_norm(const Array* out, const ChannelNormProblem* p) except -1:
    return launch(
        "channel_norm AAAAAAAqiwd", out, p.statistics, p.running_mean, p.running_var, p.x, p.weight, p.bias,
        p.groups, p.frozen, p.momentum, p.eps,
    )


cdef int channel_norm_backward(const Array* grad_x, const Array* grad_weight, const Array* grad_bias,
                               const Array* grad_out, const ChannelNormProblem* p) except -1:
    return launch(
        "channel_norm_backward AAAAAAAqi", grad_x, grad_weight, grad_bias, grad_out, p.x, p.weight,
        p.statistics, p.groups, p.frozen,
    )


cdef int pool(const char* call, const Array* result, const Array* operand, const Array* indices,
              const Pooling* p) except -1:
    cdef int64_t axes = 3
    return launch(
        call, result, operand, indices, p.kernel, axes, p.stride, axes, p.padding, axes, p.dilation, axes,
        p.count_padding, p.divisor,
    )


cdef int max_pool(const Array* out, const Array* indices, const Array* x, const Pooling* pooling) except -1:
    return pool("max_pool AAAQQQQiq", out, x, indices, pooling)


cdef int max_pool_backward(const Array* grad_x, const Array* grad_out, const Array* indices,
                           const Pooling* pooling) except -1:
    return pool("max_pool_backward AAAQQQQiq", grad_x, grad_out, indices, pooling)


cdef int average_pool(const Array* out, const Array* x, const Pooling* pooling) except -1:
    return pool("average_pool AAAQQQQiq", out, x, NULL, pooling)


cdef int average_pool_backward(const Array* grad_x, const Array* grad_out, const Pooling* pooling) except -1:
    return pool("average_pool_backward AAAQQQQiq", grad_x, grad_out, NULL, pooling)


cdef int rectify(const Array* out, const Array* passed, const Array* x, const Rectifier* r) except -1:
    return launch("rectify AAAiwww", out, passed, x, r.curve, r.lowest, r.highest, r.slope)


cdef int rectify_backward(const Array* grad_x, const Array* grad_out, const Array* passed,
                          const Rectifier* r) except -1:
    return launch("rectify_backward AAAiw", grad_x, grad_out, passed, r.curve, r.slope)


cdef int swiglu(const Array* out, const Array* gate, const Array* up) except -1:
    return launch("swiglu AAA", out, gate, up)


cdef int swiglu_backward(const Array* grad_gate, const Array* grad_up, const Array* grad_out,
                         const Array* gate, const Array* up) except -1:
    return launch("swiglu_backward AAAAA", grad_gate, grad_up, grad_out, gate, up)


cdef int softmax(const Array* out, const Array* x, bint log) except -1:
    return launch("softmax AAi", out, x, log)


cdef int softmax_backward(const Array* grad_x, const Array* grad_out, const Array* out, bint log) except -1:
    return launch("softmax_backward AAAi", grad_x, grad_out, out, log)


cdef int cross_entropy(const Array* loss, const CrossEntropyProblem* p) except -1:
    return launch(
        "cross_entropy AAAqiAA", loss, p.logits, p.target, p.ignore_index, p.reduction, p.stats, p.count
    )


cdef int cross_entropy_backward(const Array* grad_logits, const Array* grad_loss,
                                const CrossEntropyProblem* p) except -1:
    return launch(
        "cross_entropy_backward AAAAqiAA", grad_logits, grad_loss, p.logits, p.target, p.ignore_index,
        p.reduction, p.stats, p.count,
    )


cdef int pick(const char* call, const Array* result, const Array* operand, const NllProblem* p) except -1:
    op = p.op.decode()
    return launch(call, result, operand, <void*>op, p.target, p.weight, p.ignore_index, p.reduction, p.total)


cdef int nll_loss(const Array* loss, const Array* x, const NllProblem* problem) except -1:
    return pick("nll_loss AAsAAqiA", loss, x, problem)


cdef int nll_loss_backward(const Array* grad_x, const Array* grad_loss, const NllProblem* problem) except -1:
    return pick("nll_loss_backward AAsAAqiA", grad_x, grad_loss, problem)


cdef int elementwise_loss(const Array* loss, const LossProblem* p) except -1:
    return launch("elementwise_loss AiAAwi", loss, p.op, p.input, p.target, p.delta, p.reduction)


cdef int elementwise_loss_backward(const Array* grad_input, const Array* grad_loss,
                                   const LossProblem* p) except -1:
    return launch(
        "elementwise_loss_backward AAiAAwi", grad_input, grad_loss, p.op, p.input, p.target, p.delta,
        p.reduction,
    )


cdef int uniform(const Array* out, Stream stream, double shift, double scale) except -1:
    return launch("draw Avvwwi", out, stream.key, stream.counter, shift, scale, 0)


cdef int normal(const Array* out, Stream stream, double shift, double scale) except -1:
    return launch("draw Avvwwi", out, stream.key, stream.counter, shift, scale, 1)


cdef int integers(const Array* out, Stream stream, int64_t lowest, int64_t highest) except -1:
    return launch("integers Avvvv", out, stream.key, stream.counter, lowest, highest)


cdef int bernoulli(const Array* out, Stream stream, double p) except -1:
    return launch("bernoulli Avvw", out, stream.key, stream.counter, p)


cdef int dropout(const Array* out, const Array* x, const Dropout* settings) except -1:
    return launch("dropout AAvvw", out, x, settings.stream.key, settings.stream.counter, settings.p)


cdef int locate(const Array* offsets, const Array* outer, const Array* index, int64_t size, bint from_end,
                str complaint) except -1:
    return launch("locate AAAqis", offsets, outer, index, size, from_end, <void*>complaint)


cdef int take(const Array* picked, const Array* table, const Picks* picks) except -1:
    if is_complex(table.dtype):
        return move_pairs(take, picked, table, picks)
    return launch("take AAAii", picked, table, picks.offsets, picks.axis, picks.span)


cdef int put(const Array* table, const Array* picked, const Picks* picks) except -1:
    if is_complex(table.dtype):
        return move_pairs(put, table, picked, picks)
    return launch("put AAAiii", table, picked, picks.offsets, picks.axis, picks.span, 0)


cdef int put_add(const Array* table, const Array* picked, const Picks* picks) except -1:
    if is_complex(table.dtype):
        return move_pairs(put_add, table, picked, picks)
    return launch("put AAAiii", table, picked, picks.offsets, picks.axis, picks.span, 1)


cdef int scan(const Array* out, const Array* x, bint multiply) except -1:
    return launch("scan AAi", out, x, multiply)


cdef int product_backward(const Array* grad_x, const Array* grad_out, const Array* x) except -1:
    return launch("product_backward AAA", grad_x, grad_out, x)


cdef int first_in_order(const Array* out, const Array* x, bint descending) except -1:
    return launch("first_in_order AAi", out, x, descending)


cdef int first_extreme(const Array* out, const Array* x, bint largest) except -1:
    return launch("first_extreme AAi", out, x, largest)


cdef int adam(const AdamTensor* tensors, int64_t count, const AdamSettings* s) except -1:
    """Python gets four arrays for each tensor, and its step size and correction of the mean square."""
    cdef bytearray room = bytearray(count * (4 * sizeof(Array) + 2 * sizeof(double)))
    cdef Array* runs = <Array*><char*>room
    cdef double* rates = <double*>(runs + 4 * count)
    cdef const AdamTensor* tensor
    cdef int64_t i
    for i in range(4 * count):
        tensor = &tensors[i // 4]
        runs[i].data, runs[i].dtype, runs[i].ndim = (&tensor.param)[i % 4], tensor.dtype, 1
        runs[i].shape[0], runs[i].strides[0] = tensor.size, 1
    for i in range(count):
        rates[2 * i] = s.lr / (1 - pow(s.beta1, tensors[i].step))
        rates[2 * i + 1] = 1 / sqrt(1 - pow(s.beta2, tensors[i].step))
    cdef double grad_sign = -1 if s.maximize else 1, grad_decay = 0 if s.decoupled else s.weight_decay
    cdef double param_scale = 1 - s.lr * s.weight_decay if s.decoupled else 1
    return launch(
        "adam LWwwwwww", runs, 4 * count, rates, 2 * count, grad_sign, grad_decay, param_scale, s.beta1,
        s.beta2, s.eps,
    )


cdef int joint_norm(const Array* norm, const Array* arrays, int64_t count) except -1:
    return launch("joint_norm AL", norm, arrays, count)


cdef int clip(const Array* arrays, int64_t count, const Array* norm, double limit) except -1:
    return launch("clip LAw", arrays, count, norm, limit)


cdef int quantize(const Array* codes, const Array* scales, const Array* matrix) except -1:
    raise UnsupportedError("quantised weights run only on the CPU, not on CUDA")


cdef int quantized_rows(const Array* out, const Array* codes, const Array* scales,
                        const Array* offsets) except -1:
    return quantize(NULL, NULL, NULL)


cdef int quantized_product(const Array* out, const Array* x, const Array* codes, const Array* scales,
                           bint backward) except -1:
    return quantize(NULL, NULL, NULL)


def install(functions):
    """Sends the CUDA device's kernels to `functions`, which is lightgrad/cuda/_table.py."""
    launches.backend = functions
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
        with_numbers=with_numbers, quantize=quantize, quantized_rows=quantized_rows,
        quantized_product=quantized_product,
    )
