# The table of kernels that a device provides, and the contract of each.
#
# The caller has checked shapes and dtypes and holds the GIL; a kernel releases it for long work, and
# returns -1 with an exception set if it fails. Any size may be 0. Outputs start uninitialised, have no two
# elements at one address, and do not overlap the inputs except where "in place" is allowed.
# "Rows" are 2-D with any stride between rows and consecutive elements within one. "Wide" is
# compute_dtype() of the data's type; the 16-bit types are computed in float32 and rounded once.
# Only the entries in pairs.pxd are given complex arrays, and "any dtypes" means the others.
# Results do not depend on the number of threads.

from libc.stdint cimport int64_t, uint64_t

from lightgrad._core.kernels.array cimport Array
from lightgrad._core.kernels.codes cimport BinaryOp, DType, LossOp, ReduceOp, TernaryOp, UnaryOp


cdef struct Rotation:
    const Array* table  # (table rows, 2, rotary_dim / 2), wide, row-major: cosines, then sines
    const Array* rows  # int64 (batch, seq), any strides: each token's table row; NULL for first_row + seq
    int64_t first_row
    bint interleaved  # pairs are (2i, 2i + 1), not (i, i + rotary_dim / 2)
    bint inverse


# Names a stream of random bits: Philox4x32-10 under `key`, whose block n has the counter (n, counter).
cdef struct Stream:
    uint64_t key, counter


# Element i is multiplied by 0 if the stream's trial i succeeds (see `bernoulli`), else by 1 / (1 - p).
cdef struct Dropout:
    Stream stream
    double p


cdef struct AttentionProblem:
    # One floating type, consecutive elements on the last axis, any other strides.
    const Array* query  # (batch, heads, queries, head_dim)
    const Array* key  # (batch, kv_heads, keys, head_dim); head h uses h // (heads / kv_heads)
    const Array* value  # (batch, kv_heads, keys, value_dim)
    const Array* mask  # NULL or (batch, heads, queries, keys), any strides: bool keeps, wide is added
    double scale
    bint causal  # query i sees the keys j <= i + causal_offset
    int64_t causal_offset
    const Dropout* dropout  # of the weights (batch, heads, queries, keys rounded up to a multiple of 32)


cdef enum Statistic:
    MEAN
    RESIDUAL  # what rounding took from the mean
    INV_STD  # 1 / sqrt(variance + eps)
    SQUARES  # the sum of the squared deviations
    STATISTIC_COUNT


cdef struct ChannelNormProblem:
    # All arrays are row-major, and all but `x` are wide. A set is the elements that share their statistics.
    const Array* x  # (batch, channels, positions), floating and not empty
    int64_t groups  # a set is one of this many groups of a sample's channels; for 0, a channel of all samples
    const Array* weight  # NULL or (channels,), like the next three
    const Array* bias
    const Array* running_mean  # only without groups; the forward kernel updates them in place by `momentum`
    const Array* running_var
    bint frozen  # the running statistics are used in place of the sets' own, and stay as they are
    double momentum, eps
    const Array* statistics  # (STATISTIC_COUNT, sets): the forward kernel writes them for the backward one


cdef struct Pooling:
    # Along the depth, the height and the width. With a kernel of 0 an axis is adaptive: window i of m over n
    # elements goes from floor(i n / m) up to ceil((i + 1) n / m). Only maxima have a dilation other than 1.
    int64_t kernel[3]
    int64_t stride[3]
    int64_t padding[3]
    int64_t dilation[3]
    bint count_padding  # in a mean's divisor; what hangs over the padding never counts
    int64_t divisor  # of every mean, unless it is 0


cdef enum Curve:
    CLAMPED  # x is clamped, and passes unless it reaches a bound; NaN is no bound
    LEAKY  # x passes if it is positive, and is else multiplied by `slope`
    HARDSIGMOID  # x - lowest, for a clamped x, times `slope`; so is the gradient where x passes
    HARDSWISH  # x times that; this and its derivative have no backward kernel
    HARDSWISH_SLOPE


cdef struct Rectifier:
    Curve curve
    double lowest, highest
    double slope


cdef enum Reduction:
    REDUCE_NONE
    REDUCE_MEAN
    REDUCE_SUM


cdef struct CrossEntropyProblem:
    const Array* logits  # rows (n, classes)
    const Array* target  # int64 (n,), row-major
    int64_t ignore_index
    Reduction reduction
    # Written by the forward kernel and read by the backward one:
    const Array* stats  # wide (n, 2), row-major: each row's maximum, and log(sum(exp(row - maximum)))
    const Array* count  # int64 (): how many targets are not ignored


cdef struct ConvSettings:
    # For each spatial axis. The padding is that before it.
    int64_t stride[3]
    int64_t dilation[3]
    int64_t padding[3]
    int64_t groups


cdef struct NllProblem:
    const char* op  # for errors
    const Array* target  # int64, row-major: n * inner of them
    const Array* weight  # NULL or wide (classes,), row-major
    int64_t ignore_index
    Reduction reduction
    # Written by the forward kernel and read by the backward one:
    const Array* total  # float64 (): the weights of the targets that are not ignored


cdef struct LossProblem:
    LossOp op
    const Array* input  # float32 or float64, row-major
    const Array* target  # likewise, in the input's shape and type
    double delta  # positive: where HUBER_LOSS and SMOOTH_L1_LOSS become straight
    Reduction reduction


cdef struct Recurrence:
    # One direction of an LSTM or GRU layer, with 4 or 3 gates in PyTorch's order, in float32 or float64. Each
    # step of an array is row-major. The scores of step t are hidden[t] @ weight.T + bias.
    bint is_lstm
    const Array* weight  # (gates * units, units), any strides
    const Array* bias  # NULL or (gates * units,), row-major
    const Array* gates  # (steps, batch, gates * units): the input's share, which forward turns into the gates
    # (steps + 1, batch, units). The first step is given, and forward writes the others.
    const Array* hidden
    const Array* memory  # an LSTM's cell state; for a GRU, the candidate's scores


cdef struct RecurrenceGradients:
    const Array* out  # given: of hidden[1:], with consecutive elements on the last axis
    const Array* gates  # of the input's share
    const Array* scores  # for an LSTM, the same array as `gates`
    # (batch, units), row-major. They are given for the last state, and are turned into those of the first.
    const Array* hidden
    const Array* carried  # of an LSTM's memory; for a GRU, a second term of the gradient of `hidden`


# picked[i, j, k] is table[i, offsets[i, j, k], k], where i and k stand for any number of axes, on which the
# table may be the longer. Offsets that broadcast over k move whole slices.
cdef struct Picks:
    const Array* offsets  # int64, row-major, with picked's ndim; -1 is a place that reads 0 and takes nothing
    int axis  # of j
    int span  # how many of the table's axes, from `axis` on, an offset counts through in row-major order


cdef struct AdamTensor:
    # Four runs of `size` consecutive elements of one floating type.
    char* param
    const char* grad
    char* exp_avg
    char* exp_avg_sq
    int64_t size
    DType dtype
    double step  # this update's number, from 1


cdef struct AdamSettings:
    double lr, beta1, beta2, eps, weight_decay
    bint decoupled  # AdamW: decay the parameter and leave the gradient alone
    bint maximize


cdef enum Family:
    BINARY_FAMILY
    TERNARY_FAMILY
    WHERE_FAMILY


cdef struct Kernels:
    # Only for devices other than the CPU, and they see host memory. `number` is 0-d and of
    # any type. The arrays of a transfer are row-major, and agree in shape and type.
    int (*fill)(const Array* out, const Array* number) except -1
    int (*upload)(const Array* out, const Array* host) except -1
    int (*download)(const Array* host, const Array* x) except -1

    # What NumPy, LAPACK or CuPy do better: calls function(module, *arrays) with the device's array module and
    # its arrays on the memory of `tensors`, and returns the tuple of arrays that it gives as new tensors.
    # The function writes to none of its arrays. This entry alone sees tensors, which keep that memory alive.
    tuple (*host_call)(object function, tuple tensors)

    # Elementwise: any dtypes and strides; inputs broadcast to `out`; in place where an input has out's very
    # layout. Inputs are converted to `compute` (float32, float64 or int64) and results to out's type.
    # Integers wrap; a float that an integer type cannot hold gives an unspecified value; any non-zero byte
    # is a true bool.
    int (*copy)(const Array* out, const Array* x) except -1
    int (*unary)(UnaryOp op, DType compute, const Array* out, const Array* x) except -1
    int (*binary)(BinaryOp op, DType compute, const Array* out, const Array* a, const Array* b) except -1
    # `out` is float32 or float64, and the inputs are converted to that.
    int (*ternary)(TernaryOp op, const Array* out, const Array* a, const Array* b, const Array* c) except -1
    # `a` and `b` have out's type, and `condition` is bool.
    int (*where)(const Array* out, const Array* condition, const Array* a, const Array* b) except -1

    # `out` is row-major with x's ndim, and has size 1 on the axes to reduce. Any dtypes. Sums are pairwise
    # or wider, and a floating sum is divided by `divisor` before it is rounded. MAX and MIN pass NaN on,
    # and are not asked to reduce nothing.
    int (*reduce)(ReduceOp op, const Array* out, const Array* x, double divisor) except -1

    # c = alpha * a @ b + beta * c + bias over the last two axes, with any strides. The three have one ndim;
    # batch axes of `a` and `b` broadcast. Either all are float64, or all int64, or each is float32 or
    # 16-bit. `c` is not read if beta is 0. `bias` is NULL, or (columns,) row-major in c's type.
    int (*gemm)(const Array* c, const Array* a, const Array* b, double alpha, double beta,
                const Array* bias) except -1

    # Batches of matrices, (batch, rows, columns), all float32 or all float64. Outputs are row-major, and
    # inputs have any strides. Only the triangle in question has any effect. Denormals may count as zero.
    # Overwrites x with the solution of a @ solution = x. With `unit`, a's diagonal is taken to be ones.
    int (*solve_triangular)(const Array* x, const Array* a, bint upper, bint unit) except -1
    # From a's lower triangle. The last element of the factor is NaN if a is not positive definite.
    int (*cholesky)(const Array* lower, const Array* a) except -1
    # The symmetric grad_a with tril(grad_a @ lower) = tril(grad_lower) / 2.
    int (*cholesky_backward)(const Array* grad_a, const Array* grad_lower, const Array* lower) except -1
    # a[order] = L @ U by partial pivoting, in which NaN wins. `lu` holds U, and L without its unit diagonal.
    # `order` is int64 (batch, rows). `summary` is float64 (batch, 3): the determinant, its sign, which is 0
    # exactly if a pivot is, and the logarithm of its size. No partial product overflows.
    int (*lu_factor)(const Array* lu, const Array* order, const Array* summary, const Array* a) except -1
    # solve_triangular for the matrix that has these factors, or for its transpose. With `invert`, x is taken
    # to hold the identity. An `order` that is no permutation gives any values, but stays within bounds.
    int (*lu_solve)(const Array* x, const Array* lu, const Array* order, bint transpose,
                    bint invert) except -1

    # (batch, seq, heads, head_dim) with consecutive elements on the last axis; q and k may differ in heads;
    # in place allowed. Elements past rotary_dim are copied. Table rows are known to be in range.
    int (*rope)(const Array* q_out, const Array* k_out, const Array* q, const Array* k,
                const Rotation* rotation) except -1

    # `out` and the gradients are laid out like the problem's arrays. `lse` is wide (batch, heads, queries),
    # row-major. A query that sees no key gives zeros, and adds nothing to any gradient.
    int (*attention)(const Array* out, const Array* lse, const AttentionProblem* problem) except -1
    int (*attention_backward)(const Array* grad_query, const Array* grad_key, const Array* grad_value,
                              const Array* grad_out, const Array* out, const Array* lse,
                              const AttentionProblem* problem) except -1

    # Rows of one floating type. `weight` and `bias` are NULL or row-major (n,); `inv_rms` is wide (rows,),
    # row-major. Unless `means` is NULL, each row is centred first, which makes it LayerNorm. `means` is wide
    # (rows, 2), row-major: the mean, and the mean of what subtracting it left. `x_copy` gets x, for backward.
    # It and any gradient may be NULL, and unless the rows are centred it and `grad_bias` are. `grad_x`
    # may be `grad_out`.
    int (*rms_norm)(const Array* out, const Array* x_copy, const Array* inv_rms, const Array* means,
                    const Array* x, const Array* weight, const Array* bias, double eps) except -1
    int (*rms_norm_backward)(const Array* grad_x, const Array* grad_weight, const Array* grad_bias,
                             const Array* grad_out, const Array* x, const Array* weight, const Array* inv_rms,
                             const Array* means) except -1

    # Batch and group normalisation. `out`, `grad_x` and `grad_out` are laid out like x, and `grad_x` may be
    # `grad_out`. `out` and `grad_x` may be NULL, and so may both of the others, which are like the weight.
    int (*channel_norm)(const Array* out, const ChannelNormProblem* problem) except -1
    int (*channel_norm_backward)(const Array* grad_x, const Array* grad_weight, const Array* grad_bias,
                                 const Array* grad_out, const ChannelNormProblem* problem) except -1

    # Row-major, of one floating type and shape; in place allowed. `passed` is uint8, two bytes for each 16
    # elements or part of that, and gets a bit for each: whether it passed unchanged. Forward, it may be NULL.
    int (*rectify)(const Array* out, const Array* passed, const Array* x,
                   const Rectifier* rectifier) except -1
    int (*rectify_backward)(const Array* grad_x, const Array* grad_out, const Array* passed,
                            const Rectifier* rectifier) except -1

    # Rows of one floating type: silu(gate) * up.
    int (*swiglu)(const Array* out, const Array* gate, const Array* up) except -1
    int (*swiglu_backward)(const Array* grad_gate, const Array* grad_up, const Array* grad_out,
                           const Array* gate, const Array* up) except -1

    # Rows of one floating type; `log` selects log-softmax. On the CPU the arrays may also be row-major
    # (outer, n, inner), and are then normalised over the middle axis. Backward may work in place.
    int (*softmax)(const Array* out, const Array* x, bint log) except -1
    int (*softmax_backward)(const Array* grad_x, const Array* grad_out, const Array* out, bint log) except -1

    # `loss` and `grad_loss` are row-major in the logits' type: (n,) for REDUCE_NONE, else (). Both kernels
    # raise OutOfRangeError for a target that is neither a class nor ignore_index. If every target is
    # ignored, the mean is NaN and the gradient zero.
    int (*cross_entropy)(const Array* loss, const CrossEntropyProblem* problem) except -1
    int (*cross_entropy_backward)(const Array* grad_logits, const Array* grad_loss,
                                  const CrossEntropyProblem* problem) except -1

    # -weight[target] * x[i, target, j], for `x` (n, classes, inner) of a wide type, with any strides. The
    # other arrays are row-major in that type. The rest is as for cross_entropy, with `total` for the count.
    int (*nll_loss)(const Array* loss, const Array* x, const NllProblem* problem) except -1
    int (*nll_loss_backward)(const Array* grad_x, const Array* grad_loss, const NllProblem* problem) except -1

    # The arrays are row-major in the input's type; `loss` and `grad_loss` are () unless REDUCE_NONE. The
    # forward kernel raises ArgumentError if an operand of BINARY_CROSS_ENTROPY is not between 0 and 1.
    int (*elementwise_loss)(const Array* loss, const LossProblem* problem) except -1
    int (*elementwise_loss_backward)(const Array* grad_input, const Array* grad_loss,
                                     const LossProblem* problem) except -1

    # offsets = outer * size + index, for row-major int64 arrays of one shape; a NULL `outer` is 0. An index
    # outside [0, size), or [-size, size) if it may count `from_end`, raises OutOfRangeError with `complaint`,
    # which has places for {index} and {size}. A GPU raises at the next read, and marks the offset as bad.
    int (*locate)(const Array* offsets, const Array* outer, const Array* index, int64_t size, bint from_end,
                  str complaint) except -1
    # `table` has any strides, and `picked` has its type. `picked` is row-major, except in `put`, where the
    # last of several writes to a place wins. `put_add` sums floats in float64, and rounds each place once.
    int (*take)(const Array* picked, const Array* table, const Picks* picks) except -1
    int (*put)(const Array* table, const Array* picked, const Picks* picks) except -1
    int (*put_add)(const Array* table, const Array* picked, const Picks* picks) except -1

    # Running sums or products down the middle axis of row-major (matrices, length, columns), made in 64 bits.
    # Both are float32, float64 or int64, and not empty. If `out` has length 1, it gets the last row alone.
    int (*scan)(const Array* out, const Array* x, bint multiply) except -1
    # The gradient of such products of floats, which is right at zeros too. `grad_x` is float64.
    int (*product_backward)(const Array* grad_x, const Array* grad_out, const Array* x) except -1

    # The positions of the elements that a stable sort puts first in each row; NaN is the largest. `x` is rows
    # of float32, float64 or int64, and `out` is int64 (rows, at most as many columns), row-major.
    int (*first_in_order)(const Array* out, const Array* x, bint descending) except -1
    # The position of the first largest or smallest element, or first NaN, down the middle axis of row-major
    # (matrices, length, columns). `x` has one of those types and is not empty; `out` is int64 with length 1.
    int (*first_extreme)(const Array* out, const Array* x, bint largest) except -1

    # Row-major arrays of one floating type, with one to three spatial axes: x is (batch, in, ...), `out` is
    # (batch, out, ...), and the weight (out, in / groups, ...) has at least one tap. Along each axis, tap t
    # of out[i] meets x[i * stride + t * dilation - padding], or a zero if there is none. `bias` is NULL, or
    # is added to the result's channels. `grad_bias` may be NULL, and is if an operand is empty.
    int (*conv)(const Array* out, const Array* x, const Array* weight, const Array* bias,
                const ConvSettings* settings) except -1
    int (*conv_input_gradient)(const Array* grad_x, const Array* grad_out, const Array* weight,
                               const Array* bias, const ConvSettings* settings) except -1
    int (*conv_weight_gradient)(const Array* grad_weight, const Array* grad_out, const Array* x,
                                const Array* grad_bias, const ConvSettings* settings) except -1

    # Row-major (planes, depth, height, width), not empty, all float32 or all float64. `indices` is int32 or
    # int64, shaped like `out`, and may be NULL forward: where in its plane each window's first NaN or else
    # first maximum lies. A window of padding alone gives -infinity and -1. Backward skips indices outside.
    int (*max_pool)(const Array* out, const Array* indices, const Array* x, const Pooling* pooling) except -1
    int (*max_pool_backward)(const Array* grad_x, const Array* grad_out, const Array* indices,
                             const Pooling* pooling) except -1
    int (*average_pool)(const Array* out, const Array* x, const Pooling* pooling) except -1
    int (*average_pool_backward)(const Array* grad_x, const Array* grad_out, const Pooling* pooling) except -1

    # Backward may give zero for a gradient below the type's smallest normal number over its epsilon.
    int (*recurrent)(const Recurrence* problem) except -1
    int (*recurrent_backward)(const RecurrenceGradients* grads, const Recurrence* problem) except -1

    # Draws fill a row-major array, and element i gets the same bits at any size, on every device and
    # instruction set. cpu/simd/random_bits.h and random_body.h define them.
    # Floating: shift + scale * x, rounded, for x uniform in [0, 1) or standard normal.
    int (*uniform)(const Array* out, Stream stream, double shift, double scale) except -1
    int (*normal)(const Array* out, Stream stream, double shift, double scale) except -1
    # int64, from `lowest` to `highest` inclusive.
    int (*integers)(const Array* out, Stream stream, int64_t lowest, int64_t highest) except -1
    # Any type: 1 where a trial with the chance `p` succeeds, else 0.
    int (*bernoulli)(const Array* out, Stream stream, double p) except -1
    # Row-major arrays of one floating type; in place allowed.
    int (*dropout)(const Array* out, const Array* x, const Dropout* settings) except -1

    # One step of PyTorch's Adam or AdamW, in place, on `count` tensors.
    int (*adam)(const AdamTensor* tensors, int64_t count, const AdamSettings* settings) except -1

    # Gradient clipping. `arrays` points to `count` > 0 floating arrays, each 1-D with a stride of 1, and
    # `norm` is 0-d and floating. The first gives the Euclidean norm of all their elements. The second
    # multiplies each element, in place, by limit / (norm + 1e-6), unless that is 1 or more.
    int (*joint_norm)(const Array* norm, const Array* arrays, int64_t count) except -1
    int (*clip)(const Array* arrays, int64_t count, const Array* norm, double limit) except -1

    # Like `fill`, only for devices other than the CPU: `binary`, `ternary` or `where` on real arrays. Each of
    # a, b and c is 0-d and in host memory if its bit of `on_host` is set. `c` is NULL for `binary`.
    int (*with_numbers)(Family family, int op, DType compute, const Array* out, const Array* a,
                        const Array* b, const Array* c, int on_host) except -1

    # A quantised matrix (rows, columns) has llama.cpp's q8_0 or q4_0 values, and is padded with zeros to
    # multiples of 32. `codes` is int32 (rows / 16, columns / 32, 8 or 4, 16), and `scales` is int16
    # (rows / 16, columns / 32, 16). Both are row-major, and cpu/simd/quantized.h says what they hold.
    # `matrix` is rows of float32 or a 16-bit type. A block that is not finite gets a scale that is not.
    int (*quantize)(const Array* codes, const Array* scales, const Array* matrix) except -1
    # The rows at `offsets`, from `locate`, exactly. `out` is float32 (offsets, columns), row-major.
    int (*quantized_rows)(const Array* out, const Array* codes, const Array* scales,
                          const Array* offsets) except -1
    # out = x @ matrix.T, or x @ matrix if `backward`, for rows of float32. `out` is row-major. The factors
    # may be rounded as far as to bfloat16, and an infinity in x may count as NaN.
    int (*quantized_product)(const Array* out, const Array* x, const Array* codes, const Array* scales,
                             bint backward) except -1
