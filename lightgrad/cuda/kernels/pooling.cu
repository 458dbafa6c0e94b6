// Pooling of (planes, depth, height, width). A thread makes one element of the result, also backward, so
// nothing is added atomically.

struct Range {
    int64 first, stop;
};

struct PoolingAxis {
    int64 length, windows, kernel, stride, padding, dilation;  // a kernel of 0 means adaptive

    // Where a window starts and ends, with the padding.
    DEVICE Range window(int64 place) const {
        if (kernel == 0) return {place * length / windows, ((place + 1) * length - 1) / windows + 1};
        const int64 first = place * stride - padding;
        return {first, first + dilation * (kernel - 1) + 1};
    }

    // The same without the padding.
    DEVICE Range taps(int64 place) const {
        const Range whole = window(place);
        const int64 skipped = whole.first < 0 ? (-whole.first - 1) / dilation + 1 : 0;
        return {whole.first + skipped * dilation, whole.stop < length ? whole.stop : length};
    }

    DEVICE int64 divisor(int64 place, bool count_padding) const {
        const Range counted = count_padding ? window(place) : taps(place);
        return (counted.stop < length + padding ? counted.stop : length + padding) - counted.first;
    }

    // The windows that span a place of the image.
    DEVICE Range covers(int64 place) const {
        if (kernel == 0) return {place * windows / length, ((place + 1) * windows - 1) / length + 1};
        const int64 padded = place + padding, span = dilation * (kernel - 1) + 1, stop = padded / stride + 1;
        return {padded < span ? 0 : (padded - span) / stride + 1, stop < windows ? stop : windows};
    }
};

struct Place {
    int64 plane, z, y, x;

    DEVICE Place(int64 item, int64 depth, int64 height, int64 width)
        : plane(item / (depth * height * width)), z(item / (height * width) % depth),
          y(item / width % height), x(item % width) {}
};

struct Pooling {
    PoolingAxis depth, height, width;
    int64 count_padding, divisor_override;

    DEVICE int64 image_size() const { return depth.length * height.length * width.length; }
    DEVICE Place in_image(int64 item) const { return {item, depth.length, height.length, width.length}; }
    DEVICE Place in_pooled(int64 item) const { return {item, depth.windows, height.windows, width.windows}; }

    DEVICE int64 divisor(Place at) const {
        if (divisor_override) return divisor_override;
        return depth.divisor(at.z, count_padding) * height.divisor(at.y, count_padding) *
               width.divisor(at.x, count_padding);
    }

    // Calls visit(index) for each element of a window, with its index in the plane.
    template <class Visit> DEVICE void for_taps(Place at, Visit visit) const {
        const Range zs = depth.taps(at.z), ys = height.taps(at.y), xs = width.taps(at.x);
        for (int64 z = zs.first; z < zs.stop; z += depth.dilation)
            for (int64 y = ys.first; y < ys.stop; y += height.dilation)
                for (int64 x = xs.first; x < xs.stop; x += width.dilation)
                    visit((z * height.length + y) * width.length + x);
    }

    // Calls visit(item) for each window that spans an element, with its place in the pooled array.
    template <class Visit> DEVICE void for_covers(Place at, Visit visit) const {
        const Range zs = depth.covers(at.z), ys = height.covers(at.y), xs = width.covers(at.x);
        for (int64 z = zs.first; z < zs.stop; z++)
            for (int64 y = ys.first; y < ys.stop; y++)
                for (int64 x = xs.first; x < xs.stop; x++)
                    visit(((at.plane * depth.windows + z) * height.windows + y) * width.windows + x);
    }
};

// `indices` may be null.
template <class T> KERNEL max_pool(T* out, AnyArray indices, const T* x, int64 count, Pooling pooling) {
    FOR_THREADS(item, count) {
        const Place at = pooling.in_pooled(item);
        T best = -infinity<T>();
        int64 where = -1;
        pooling.for_taps(at, [&](int64 index) {
            const T value = x[at.plane * pooling.image_size() + index];
            if (where < 0 || (best == best && !(value <= best))) best = value, where = index;
        });
        out[item] = best;
        if (indices.data) indices.write(item, where);
    }
}

template <class T>
KERNEL max_pool_backward(T* grad_x, const T* grad_out, AnyArray indices, int64 count, Pooling pooling) {
    FOR_THREADS(item, count) {
        T sum = 0;
        pooling.for_covers(pooling.in_image(item), [&](int64 window) {
            if (indices.read<int64>(window) == item % pooling.image_size()) sum += grad_out[window];
        });
        grad_x[item] = sum;
    }
}

template <class T> KERNEL average_pool(T* out, const T* x, int64 count, Pooling pooling) {
    FOR_THREADS(item, count) {
        const Place at = pooling.in_pooled(item);
        double sum = 0;
        pooling.for_taps(at, [&](int64 index) { sum += x[at.plane * pooling.image_size() + index]; });
        out[item] = T(sum / pooling.divisor(at));
    }
}

template <class T> KERNEL average_pool_backward(T* grad_x, const T* grad_out, int64 count, Pooling pooling) {
    FOR_THREADS(item, count) {
        double sum = 0;
        pooling.for_covers(pooling.in_image(item), [&](int64 window) {
            sum += grad_out[window] / T(pooling.divisor(pooling.in_pooled(window)));
        });
        grad_x[item] = T(sum);
    }
}
