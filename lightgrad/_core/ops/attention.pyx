"""Fused scaled dot-product attention on (batch, heads, seq, dim) tensors."""

cimport cython

from lightgrad._core.ops import composed
from lightgrad.errors import AutogradError, DTypeError, ShapeError

from lightgrad._core.interop cimport note_read
from lightgrad._core.kernels.array cimport Array, compute_dtype, is_floating
from lightgrad._core.kernels.codes cimport BOOL
from lightgrad._core.kernels.dtypes cimport dtype_of
from lightgrad._core.kernels.table cimport AttentionProblem, Dropout
from lightgrad._core.ops.operands cimport (
    check_matches, expect_floating, propagate_composed, with_dense_last_axis,
)
from lightgrad._core.ops.random cimport dropped, parse_dropout
from lightgrad._core.ops.views cimport cast, expanded
from lightgrad._core.tape.actions cimport GradientSlots, Op
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tape.recording cimport record, recording
from lightgrad._core.tape.saving cimport load, save
from lightgrad._core.tape.threads cimport grad_enabled
from lightgrad._core.tensor.base cimport (
    TensorBase, array_or_null, check_same_device, expect_tensor, kernels_of, new_filled, new_like, new_tensor,
)
from lightgrad._core.tensor.shapes cimport broadcasts_to, copy_layout, shape_of

cdef enum:
    QUERY, KEY, VALUE, MASK, OUT, LOG_SUM_EXP

cdef enum:
    WORD_TRIALS = 32


cdef TensorBase new_heads(TensorBase model, const Array* shaped):
    """An uninitialised tensor that is seq-major if `model` is, so that transposing back costs no copy."""
    cdef TensorBase made = new_tensor(shaped, model.array.dtype, model.buffer.device)
    if model.array.strides[2] > model.array.strides[1]:
        made.array.strides[1] = made.array.strides[2]
        made.array.strides[2] *= max(shaped.shape[1], 1)
    return made


cdef object dropout_factors(TensorBase query, TensorBase key, const Dropout* dropout):
    """What the kernel multiplies each weight by, for the composed form. None without dropout."""
    if dropout.p == 0:
        return None
    cdef Array padded
    copy_layout(&padded, &query.array)
    padded.shape[3] = (key.array.shape[2] + WORD_TRIALS - 1) // WORD_TRIALS * WORD_TRIALS
    ones = new_filled(&padded, compute_dtype(padded.dtype), query.buffer.device, 1)
    return dropped(ones, dropout)[..., : key.array.shape[2]]


@cython.final
cdef class Attention(Op):
    cdef double scale
    cdef bint causal
    cdef Dropout dropout

    cdef int propagate(self, GradientSlots grads) except -1:
        cdef TensorBase mask = load(self, MASK)
        if grad_enabled():
            factors = dropout_factors(load(self, QUERY), load(self, KEY), &self.dropout)
            settings = mask, self.scale, self.causal, factors
            return propagate_composed(self, grads, composed.attention, settings)
        cdef TensorBase query = with_dense_last_axis(load(self, QUERY))
        cdef TensorBase key = with_dense_last_axis(load(self, KEY))
        cdef TensorBase value = with_dense_last_axis(load(self, VALUE))
        cdef TensorBase out, log_sum_exp = load(self, LOG_SUM_EXP)
        cdef TensorBase grad = with_dense_last_axis(grads.incoming(self, 0))
        cdef TensorBase grad_query = new_heads(query, &query.array)
        cdef TensorBase grad_key = new_heads(key, &key.array), grad_value = new_heads(value, &value.array)
        cdef AttentionProblem problem = AttentionProblem(
            &query.array, &key.array, &value.array, array_or_null(mask), self.scale, self.causal, 0,
            &self.dropout,
        )
        try:
            out = with_dense_last_axis(load(self, OUT))
        except AutogradError:  # overwritten, as by `y += x`, but the operands are whole
            out, log_sum_exp = new_heads(query, &grad.array), new_like(log_sum_exp)
            kernels_of(out).attention(&out.array, &log_sum_exp.array, &problem)
        kernels_of(grad).attention_backward(
            &grad_query.array, &grad_key.array, &grad_value.array, &grad.array, &out.array,
            &log_sum_exp.array, &problem,
        )
        for operand, gradient in enumerate((grad_query, grad_key, grad_value)):
            if grads.wants(self, operand):
                grads.add(self, operand, <TensorBase>gradient)
        return 0


cdef int check_shapes(const Array* query, const Array* key, const Array* value) except -1:
    if query.ndim != 4 or key.ndim != 4 or value.ndim != 4:
        cause = "each needs four axes"
    elif not query.shape[0] == key.shape[0] == value.shape[0]:
        cause = "their batch sizes differ"
    elif key.shape[1] != value.shape[1] or key.shape[2] != value.shape[2]:
        cause = "key and value differ in heads or length"
    elif query.shape[3] != key.shape[3]:
        cause = "query and key differ in head size"
    elif query.shape[1] != key.shape[1] and (key.shape[1] == 0 or query.shape[1] % key.shape[1] != 0):
        cause = "the query's heads are not a multiple of the key's"
    else:
        return 0
    raise ShapeError(
        f"scaled_dot_product_attention: query {shape_of(query)}, key {shape_of(key)} and value "
        f"{shape_of(value)} do not fit: {cause}"
    )


cdef TensorBase prepared_mask(TensorBase mask, TensorBase query, TensorBase key):
    check_same_device("scaled_dot_product_attention", query, mask)
    cdef Array scores
    copy_layout(&scores, &query.array)
    scores.shape[3] = key.array.shape[2]
    if not broadcasts_to(mask.array.ndim, mask.array.shape, &scores):
        raise ShapeError(
            f"scaled_dot_product_attention: attn_mask {shape_of(&mask.array)} does not broadcast to "
            f"{shape_of(&scores)}"
        )
    if is_floating(mask.array.dtype):
        mask = cast(mask, compute_dtype(query.array.dtype))
    elif mask.array.dtype != BOOL:
        raise DTypeError(
            f"scaled_dot_product_attention: attn_mask must be bool or floating point, not "
            f"{dtype_of(mask.array.dtype)}"
        )
    return expanded(mask, &scores)


def attention(query, key, value, attn_mask, double scale, bint causal, double dropout_p=0, stream=(0, 0)):
    """softmax(query @ key.mT * scale + mask) @ value, in memory linear in the sequence length."""
    cdef str op = "scaled_dot_product_attention"
    cdef Dropout dropout = parse_dropout(op, dropout_p, stream)
    cdef TensorBase q = expect_floating(op, "query", query)
    cdef TensorBase k = expect_tensor(op, key), v = expect_tensor(op, value), mask = None
    check_matches(op, "key", k, "query", q)
    check_matches(op, "value", v, "query", q)
    check_shapes(&q.array, &k.array, &v.array)
    if attn_mask is not None:
        mask = prepared_mask(expect_tensor(op, attn_mask), q, k)
        if recording(mask, None, None):  # a learned bias: its gradient is as large as the scores anyway
            factors = dropout_factors(q, k, &dropout)
            return cast(composed.attention(q, k, v, mask, scale, causal, factors), q.array.dtype)
        note_read(mask)

    cdef double started = op_started()
    cdef Array shaped
    copy_layout(&shaped, &q.array)
    shaped.shape[3] = v.array.shape[3]
    cdef TensorBase out = new_heads(q, &shaped)
    shaped.ndim = 3
    cdef TensorBase log_sum_exp = new_tensor(&shaped, compute_dtype(q.array.dtype), q.buffer.device)
    cdef TensorBase dense_q = with_dense_last_axis(q)
    cdef TensorBase dense_k = with_dense_last_axis(k), dense_v = with_dense_last_axis(v)
    cdef AttentionProblem problem = AttentionProblem(
        &dense_q.array, &dense_k.array, &dense_v.array, array_or_null(mask), scale, causal, 0, &dropout
    )
    kernels_of(out).attention(&out.array, &log_sum_exp.array, &problem)
    cdef Attention action
    if recording(q, k, v):
        action = Attention.__new__(Attention)
        action.scale, action.causal, action.dropout = scale, causal, dropout
        record(action, out, q, k, v)
        for place, kept in enumerate((q, k, v, mask, out, log_sum_exp)):
            save(action, place, <TensorBase>kept)
    op_finished(started, "Attention", out, q, k, v)
    return out
