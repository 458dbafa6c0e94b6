from lightgrad._core.kernels.array cimport Array
from lightgrad._core.kernels.table cimport AttentionProblem


cdef int attention_backward(const Array* grad_query, const Array* grad_key, const Array* grad_value,
                            const Array* grad_out, const Array* out, const Array* lse,
                            const AttentionProblem* problem) except -1
