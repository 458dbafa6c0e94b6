// The masked softmax between attention's matrix products, for a block of queries.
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

// `log_sum_exp` has a row for each (batch, head).
template <class T, int N>
KERNEL masked_softmax(Rows<T> weights, Rows<Wide<T>> log_sum_exp, Rows<const Wide<T>> scores,
                      Masking masking, int64 rows) {
    using Real = Wide<T>;
    FOR_BLOCKS(row, rows) {
        const MaskedRow<Real, N> masked(scores[row], masking, row);
        const Normalizer<Real> normalizer = normalizer_of<Real, N>(masked.visible, masked);
        if (threadIdx.x == 0) {
            Real* of_head = log_sum_exp[row / masking.queries];
            of_head[row % masking.queries] = normalizer.maximum + log(normalizer.sum);
        }
        FOR_PACKS(key, masking.keys) store(weights[row] + key, masked.probabilities(key, normalizer));
    }
}

// Computes the weights again, and from their gradient that of the scores. The normalizer is found afresh,
// because log-sum-exp loses the sum under a mask that adds -1e30 to a whole row.
template <class T, int N>
KERNEL masked_softmax_backward(Rows<T> grad_scores, Rows<T> weights, Rows<const Wide<T>> grad_weights,
                               Rows<const Wide<T>> scores, Masking masking, int64 rows) {
    using Real = Wide<T>;
    FOR_BLOCKS(row, rows) {
        const MaskedRow<Real, N> masked(scores[row], masking, row);
        const Normalizer<Real> normalizer = normalizer_of<Real, N>(masked.visible, masked);
        Real mean = 0;
        FOR_PACKS(key, masked.visible) {
            const auto p = masked.probabilities(key, normalizer), grad = load<N>(grad_weights[row] + key);
            FOR_LANES(lane) mean += p[lane] == 0 ? 0 : p[lane] * grad[lane];
        }
        mean = block_reduce(mean, Sum());
        FOR_PACKS(key, masking.keys) {
            const auto p = masked.probabilities(key, normalizer);
            auto grad = load<N>(grad_weights[row] + key);
            FOR_LANES(lane) grad[lane] = p[lane] == 0 ? 0 : p[lane] * (grad[lane] - mean);
            store(weights[row] + key, p);
            store(grad_scores[row] + key, grad);
        }
    }
}
