// Adam, AdamW and gradient clipping on many tensors in one launch. Their addresses travel in the kernel's
// arguments, which may take 4 KB, so nothing is uploaded.

constexpr int TENSORS_PER_LAUNCH = 48, RUNS_PER_LAUNCH = 120;

template <class T> struct AdamTensor {
    T* param;
    const T* grad;
    T* exp_avg;
    T* exp_avg_sq;
    int64 size;
    int64 first_chunk;  // the chunks of all tensors are numbered in one sequence
    double step_size, rms_correction;
};

template <class T> struct AdamTensors {
    AdamTensor<T> at[TENSORS_PER_LAUNCH];
};

struct AdamSettings {
    double grad_sign, grad_decay, param_scale, beta1, beta2, eps;
};

template <class T, int N>
DEVICE void update(const AdamTensor<T>& tensor, int64 at, const AdamSettings& settings) {
    using Real = Wide<T>;
    const Real grad_sign = settings.grad_sign, grad_decay = settings.grad_decay, eps = settings.eps;
    const Real param_scale = settings.param_scale, beta2 = settings.beta2, square_share = 1 - settings.beta2;
    const Real step_size = tensor.step_size, rms_correction = tensor.rms_correction;
    // The new mean lies between the old one and the gradient, and is reached from the nearer of the two.
    const bool from_mean = settings.beta1 > 0.5;
    const Real mean_share = from_mean ? 1 - settings.beta1 : -settings.beta1;

    const auto grads = load<N>(tensor.grad + at);
    auto params = load<N>(tensor.param + at);
    auto means = load<N>(tensor.exp_avg + at), squares = load<N>(tensor.exp_avg_sq + at);
    FOR_LANES(lane) {
        Real grad = grads[lane] * grad_sign;
        if (grad_decay != 0) grad += grad_decay * params[lane];
        means[lane] = (from_mean ? means[lane] : grad) + mean_share * (grad - means[lane]);
        squares[lane] = squares[lane] * beta2 + square_share * grad * grad;
        const Real rms = sqrt(squares[lane]) * rms_correction;
        params[lane] = params[lane] * param_scale - step_size * means[lane] / (rms + eps);
    }
    store(tensor.param + at, params);
    store(tensor.exp_avg + at, means);
    store(tensor.exp_avg_sq + at, squares);
}

// A block takes a chunk of one tensor. `chunk_size` is a multiple of N; a tensor's size need not be.
template <class T, int N>
KERNEL adam(AdamTensors<T> tensors, int64 count, int64 chunks, int64 chunk_size, AdamSettings settings) {
    FOR_BLOCKS(turn, chunks) {
        const int64 chunk = tensors.at[0].first_chunk + turn;
        int owner = 0;
        while (owner + 1 < count && tensors.at[owner + 1].first_chunk <= chunk) owner++;
        const AdamTensor<T> tensor = tensors.at[owner];
        const int64 start = (chunk - tensor.first_chunk) * chunk_size;
        const int64 length = Minimum()(chunk_size, tensor.size - start), packed = length - length % N;
        FOR_PACKS(offset, packed) update<T, N>(tensor, start + offset, settings);
        if (packed + threadIdx.x < length) update<T, 1>(tensor, start + packed + threadIdx.x, settings);
    }
}

struct Run {
    AnyArray array;
    int64 size, first_chunk;
};

struct Runs {
    Run at[RUNS_PER_LAUNCH];
};

template <int LANES> struct Lanes { static constexpr int N = LANES; };

// Shares a chunk among a block's threads, which call visit(pointer, Lanes<n>()) on packs or single elements.
template <class T, class Visit> DEVICE void visit_elements(T* first, int64 length, Visit visit) {
    constexpr int N = 16 / sizeof(T);
    const int64 packed = reinterpret_cast<uint64>(first) % 16 ? 0 : length - length % N;
    FOR_PACKS(offset, packed) visit(first + offset, Lanes<N>());
    for (int64 at = packed + threadIdx.x; at < length; at += blockDim.x) visit(first + at, Lanes<1>());
}

template <class Visit>
DEVICE void visit_chunk(const Runs& runs, int64 count, int64 chunk, int64 chunk_size, Visit visit) {
    int owner = 0;
    while (owner + 1 < count && runs.at[owner + 1].first_chunk <= chunk) owner++;
    const Run run = runs.at[owner];
    const int64 start = (chunk - run.first_chunk) * chunk_size;
    const int64 length = Minimum()(chunk_size, run.size - start);
#define VISIT(code, T, ...)               \
    if constexpr (is_floating<T>)         \
        if (run.array.dtype == LG_##code) \
            visit_elements(static_cast<T*>(run.array.data) + start, length, visit);
    LG_DTYPES(VISIT)
}

KERNEL sum_squares(Runs runs, int64 count, int64 chunks, int64 chunk_size, double* sums) {
    FOR_BLOCKS(turn, chunks) {
        const int64 chunk = runs.at[0].first_chunk + turn;
        double total = 0;
        visit_chunk(runs, count, chunk, chunk_size, [&](auto* first, auto lanes) {
            constexpr int N = decltype(lanes)::N;
            const auto values = load<N>(first);
            FOR_LANES(lane) total += double(values[lane]) * values[lane];
        });
        total = block_reduce(total, Sum());
        if (threadIdx.x == 0) sums[chunk] = total;
    }
}

KERNEL root_of_sum(AnyArray root, const double* sums, int64 count) {
    double total = 0;
    for (int64 at = threadIdx.x; at < count; at += blockDim.x) total += sums[at];
    total = block_reduce(total, Sum());
    if (threadIdx.x == 0) root.write(0, sqrt(total));
}

KERNEL clip(Runs runs, int64 count, int64 chunks, int64 chunk_size, AnyArray norm, double limit) {
    const double factor = limit / (norm.read<double>(0) + 1e-6);
    if (factor >= 1) return;
    FOR_BLOCKS(turn, chunks) {
        visit_chunk(runs, count, runs.at[0].first_chunk + turn, chunk_size, [&](auto* first, auto lanes) {
            constexpr int N = decltype(lanes)::N;
            auto values = load<N>(first);
            FOR_LANES(lane) values[lane] *= decltype(+values[0])(factor);
            store(first, values);
        });
    }
}
