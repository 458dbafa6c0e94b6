// The masked softmax between attention's matrix products, for a block of queries, and kernels that do
// all of a small problem.
//
// The matrices are the host's own scratch: a row for each (batch, head, query), aligned, and padded to whole
// packs. The padding is read but never used.

struct Masking {
    AnyArray mask;  // null, or (batch, heads, queries, keys): bool keeps, and other types are added
    int64 batch_stride, head_stride, query_stride, key_stride;
    int64 heads, queries, keys;
    int64 first_visible;  // how many keys the first query sees; each later query sees one more
};

// One row of scores, which reads as -infinity where a key is hidden.
template <class Real, int N> struct MaskedRow {
    const Real* scores;
    AnyArray mask;
    int64 mask_origin, key_stride, visible;

    DEVICE MaskedRow(const Real* scores, const Masking& masking, int64 row)
        : scores(scores), mask(masking.mask), key_stride(masking.key_stride) {
        const int64 query = row % masking.queries, matrix = row / masking.queries;
        mask_origin = matrix / masking.heads * masking.batch_stride +
                      matrix % masking.heads * masking.head_stride + query * masking.query_stride;
        visible = Minimum()(masking.keys, masking.first_visible + query);
    }

    DEVICE Real masked(Real score, int64 key) const {
        if (key >= visible) return -infinity<Real>();
        if (!mask.data) return score;
        const int64 offset = mask_origin + key * key_stride;
        if (mask.dtype != LG_BOOL) return score + static_cast<const Real*>(mask.data)[offset];
        return static_cast<const boolean*>(mask.data)[offset] ? score : -infinity<Real>();
    }

    DEVICE Pack<Real, N> operator()(int64 key) const {
        auto values = load<N>(scores + key);
        FOR_LANES(lane) values[lane] = masked(values[lane], key + lane);
        return values;
    }

    // A query that sees no key gets zeros.
    DEVICE Pack<Real, N> probabilities(int64 key, Normalizer<Real> normalizer) const {
        if (normalizer.sum == 0) return {};
        const Real inverse_sum = 1 / normalizer.sum;
        auto values = (*this)(key);
        FOR_LANES(lane) values[lane] = exp(values[lane] - normalizer.maximum) * inverse_sum;
        return values;
    }
};

// `log_sum_exp` has a row for each (batch, head). `weights` may be `scores`.
template <int N, class T, class Real>
DEVICE void softmax_row(T* weights, Rows<Real> log_sum_exp, const MaskedRow<Real, N>& masked,
                        const Masking& masking, int64 row) {
    const Normalizer<Real> normalizer = normalizer_of<Real, N>(masked.visible, masked);
    if (threadIdx.x == 0)
        log_sum_exp[row / masking.queries][row % masking.queries] = normalizer.maximum + log(normalizer.sum);
    FOR_PACKS(key, masking.keys) store(weights + key, masked.probabilities(key, normalizer));
}

// Computes the weights again, and from their gradient that of the scores. The normalizer is found afresh,
// because log-sum-exp loses the sum under a mask that adds -1e30 to a whole row. It may work in place.
template <int N, class T, class Real>
DEVICE void softmax_row_backward(T* grad_scores, T* weights, const Real* grad_weights,
                                 const MaskedRow<Real, N>& masked, int64 keys) {
    const Normalizer<Real> normalizer = normalizer_of<Real, N>(masked.visible, masked);
    Real mean = 0;
    FOR_PACKS(key, masked.visible) {
        const auto p = masked.probabilities(key, normalizer), grad = load<N>(grad_weights + key);
        FOR_LANES(lane) mean += p[lane] == 0 ? 0 : p[lane] * grad[lane];
    }
    mean = block_reduce(mean, Sum());
    FOR_PACKS(key, keys) {
        const auto p = masked.probabilities(key, normalizer);
        auto grad = load<N>(grad_weights + key);
        FOR_LANES(lane) grad[lane] = p[lane] == 0 ? 0 : p[lane] * (grad[lane] - mean);
        store(weights + key, p);
        store(grad_scores + key, grad);
    }
}

template <class T, int N>
KERNEL masked_softmax(Rows<T> weights, Rows<Wide<T>> log_sum_exp, Rows<const Wide<T>> scores,
                      Masking masking, int64 rows) {
    FOR_BLOCKS(row, rows)
        softmax_row<N>(weights[row], log_sum_exp, {scores[row], masking, row}, masking, row);
}

template <class T, int N>
KERNEL masked_softmax_backward(Rows<T> grad_scores, Rows<T> weights, Rows<const Wide<T>> grad_weights,
                               Rows<const Wide<T>> scores, Masking masking, int64 rows) {
    FOR_BLOCKS(row, rows) {
        const MaskedRow<Wide<T>, N> masked(scores[row], masking, row);
        softmax_row_backward(grad_scores[row], weights[row], grad_weights[row], masked, masking.keys);
    }
}

// Small problems. A block takes a query or a key, and has at least a thread for each pack of a head.

constexpr int SMALL_THREADS = 256;

struct Sizes {
    int64 group, head_dim, value_dim;  // a group is the query heads that share a KV head
};

// Where the row with this number starts, in an array with so many heads and rows in each.
template <class T> DEVICE T* row_of(Heads<T> x, unsigned row, unsigned heads, unsigned length) {
    return x.at(row / length / heads, row / length % heads, row % length);
}

// The keys or values that a query's row goes with.
template <class T> DEVICE Rows<T> seen_by(int64 row, Heads<T> x, const Masking& masking, const Sizes& sizes) {
    return {row_of(x, row / masking.queries / sizes.group, masking.heads / sizes.group, 1), x.strides[2]};
}

// out[i] = scale * dot(x, rows[i])
template <int N, class T>
DEVICE void dots(Wide<T>* out, const T* x, Rows<const T> rows, int64 count, int64 width, Wide<T> scale) {
    for (int64 i = threadIdx.x; i < count; i += blockDim.x) {
        Wide<T> total = 0;
        for (int64 column = 0; column < width; column += N) {
            const auto left = load<N>(x + column), right = load<N>(rows[i] + column);
            FOR_LANES(lane) total += left[lane] * right[lane];
        }
        out[i] = total * scale;
    }
    __syncthreads();
}

// out = scale * sum(weights[i * step] * row(i)). Teams of a thread for each pack share the terms.
template <int N, class T, class Row>
DEVICE void mix(T* out, const Wide<T>* weights, int64 step, Row row, int count, int width, Wide<T> scale) {
    using Real = Wide<T>;
    __shared__ Real sums[SMALL_THREADS * N];
    const int teams = blockDim.x / (width / N);
    const int team = threadIdx.x * N / width, column = threadIdx.x * N % width;
    __syncthreads();  // the weights are written, and the last call's sums read
    Pack<Real, N> own = {};
    for (int i = team; i < count && team < teams; i += teams) {
        const auto values = load<N>(row(i) + column);
        FOR_LANES(lane) own[lane] += weights[i * step] * values[lane];
    }
    FOR_LANES(lane) sums[threadIdx.x * N + lane] = own[lane];
    __syncthreads();
    for (int at = threadIdx.x; at < width; at += blockDim.x) {
        Real total = 0;
        for (int other = 0; other < teams; other++) total += sums[other * width + at];
        out[at] = T(total * scale);
    }
}

template <class T, int N>
ROOMY_KERNEL attend(Heads<T> out, Rows<Wide<T>> log_sum_exp, Rows<Wide<T>> scores, Heads<const T> q,
                    Heads<const T> k, Heads<const T> v, Masking masking, Sizes sizes, double scale,
                    int64 rows) {
    FOR_BLOCKS(row, rows) {
        const auto own = [&](auto x) { return row_of(x, row, masking.heads, masking.queries); };
        const MaskedRow<Wide<T>, N> masked(scores[row], masking, row);
        dots<N>(scores[row], own(q), seen_by(row, k, masking, sizes), masked.visible, sizes.head_dim, scale);
        softmax_row(scores[row], log_sum_exp, masked, masking, row);
        const Rows<const T> values = seen_by(row, v, masking, sizes);
        const auto value = [&](int i) { return values[i]; };
        mix<N>(own(out), scores[row], 1, value, masked.visible, sizes.value_dim, 1);
    }
}

// It leaves the weights and the scores' gradients for the next kernel.
template <class T, int N>
ROOMY_KERNEL query_gradients(Heads<T> grad_q, Heads<const T> k, Heads<const T> v, Rows<Wide<T>> weights,
                             Rows<Wide<T>> grads, Heads<const T> grad_out, Heads<const T> q, Masking masking,
                             Sizes sizes, double scale, int64 rows) {
    FOR_BLOCKS(row, rows) {
        const auto own = [&](auto x) { return row_of(x, row, masking.heads, masking.queries); };
        const MaskedRow<Wide<T>, N> masked(weights[row], masking, row);
        const Rows<const T> keys = seen_by(row, k, masking, sizes), values = seen_by(row, v, masking, sizes);
        dots<N>(weights[row], own(q), keys, masked.visible, sizes.head_dim, scale);
        dots<N>(grads[row], own(grad_out), values, masked.visible, sizes.value_dim, 1);
        softmax_row_backward(grads[row], weights[row], grads[row], masked, masking.keys);
        const auto key = [&](int i) { return keys[i]; };
        mix<N>(own(grad_q), grads[row], 1, key, masked.visible, sizes.head_dim, scale);
    }
}

// Each KV head has `keys` rows, of which the matrices have only those that some query sees.
template <class T, int N>
ROOMY_KERNEL key_gradients(Heads<T> grad_k, Heads<T> grad_v, Rows<Wide<T>> weights, Rows<Wide<T>> grads,
                           Heads<const T> grad_out, Heads<const T> q, Masking masking, Sizes sizes,
                           double scale, int64 keys, int64 rows) {
    FOR_BLOCKS(row, rows) {
        const int64 stack = sizes.group * masking.queries, first = row / keys * stack, key = row % keys;
        const auto sum_into = [&](Heads<T> out, Rows<Wide<T>> matrix, auto x, int width, double by) {
            const auto term = [&](int i) { return row_of(x, first + i, masking.heads, masking.queries); };
            mix<N>(row_of(out, row, masking.heads / sizes.group, keys), matrix[first] + key, matrix.stride,
                   term, key < masking.keys ? stack : 0, width, by);
        };
        sum_into(grad_v, weights, grad_out, sizes.value_dim, 1);
        sum_into(grad_k, grads, q, sizes.head_dim, scale);
    }
}
