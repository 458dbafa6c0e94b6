// Rotary position embedding of Q and K in one launch. A block takes a token, whose heads share its angles.

struct RopeShape {
    int64 batch, seq, q_heads, k_heads, head_dim, pairs;
};

// Each token's row of the table: rows[batch, position], or first + position if `rows` is null.
struct TableRows {
    const int64* rows;
    int64 batch_stride, seq_stride, first;

    DEVICE int64 at(int64 batch, int64 position) const {
        return rows ? rows[batch * batch_stride + position * seq_stride] : first + position;
    }
};

template <class Real> DEVICE void rotate(Real& x, Real& y, Real cosine, Real sine) {
    const Real old_x = x;
    x = old_x * cosine - y * sine;
    y = y * cosine + old_x * sine;
}

// Rotates N pairs of a head, from `pair` on. It reads just what it writes, so `out` may be `x`.
template <class T, int N>
DEVICE void rotate_pairs(T* out, const T* x, const Wide<T>* angles, int64 pair, int64 pairs, bool interleaved,
                         bool inverse) {
    const int64 first_at = interleaved ? 2 * pair : pair, second_at = first_at + (interleaved ? N : pairs);
    auto cosines = load<N>(angles + pair), sines = load<N>(angles + pairs + pair);
    FOR_LANES(lane) sines[lane] = inverse ? -sines[lane] : sines[lane];
    Pack<Wide<T>, N> packs[2] = {load<N>(x + first_at), load<N>(x + second_at)};
    if (interleaved) {
        FOR_LANES(lane) {
            const int even = 2 * lane, odd = even + 1;
            rotate(packs[even / N][even % N], packs[odd / N][odd % N], cosines[lane], sines[lane]);
        }
    } else {
        FOR_LANES(lane) rotate(packs[0][lane], packs[1][lane], cosines[lane], sines[lane]);
    }
    store(out + first_at, packs[0]);
    store(out + second_at, packs[1]);
}

template <class T> struct Place {
    T* out;
    const T* x;
    int64 column;
};

// `table` is (rows, 2, pairs): cosines, then sines.
template <class T, int N>
KERNEL rope(Heads<T> q_out, Heads<T> k_out, Heads<const T> q, Heads<const T> k, RopeShape shape,
            const Wide<T>* table, TableRows table_rows, IndexGuard guard, bool interleaved, bool inverse) {
    const int64 heads = shape.q_heads + shape.k_heads;
    const int64 rotated = 2 * shape.pairs, rest = shape.head_dim - rotated;
    FOR_BLOCKS(token, shape.batch * shape.seq) {
        const int64 batch = token / shape.seq, position = token % shape.seq;
        const int64 row = table_rows.at(batch, position);
        if (!guard.admits(row)) continue;

        // `width` columns of each of the token's heads, first Q's and then K's, count as one long row.
        const auto locate = [&](int64 item, int64 width) -> Place<T> {
            const int64 head = uint64(item) / uint64(width), column = item - head * width;
            const int64 k_head = head - shape.q_heads;
            if (k_head < 0) return {q_out.at(batch, position, head), q.at(batch, position, head), column};
            return {k_out.at(batch, position, k_head), k.at(batch, position, k_head), column};
        };
        FOR_PACKS(item, heads * shape.pairs) {
            const auto [out, x, pair] = locate(item, shape.pairs);
            rotate_pairs<T, N>(out, x, table + row * rotated, pair, shape.pairs, interleaved, inverse);
        }
        FOR_PACKS(item, heads * rest) {
            const auto [out, x, column] = locate(item, rest);
            if (out != x) pack_at<N>(out + rotated + column) = pack_at<N>(x + rotated + column);
        }
    }
}
