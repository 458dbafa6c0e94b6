// What a convolution needs beside matrix products. Pixels are numbered through all images of the batch, and a
// matrix of `count` columns holds those from `first` on.

// How a window moves along one axis, over a source of `size` elements.
struct Slide {
    int64 size, positions, taps, stride, dilation, padding;

    // What a tap of a position meets, or -1. Backward, the source is the convolution's output.
    DEVICE int64 source_of(int64 position, int64 tap, bool backward) const {
        const int64 reach = tap * dilation - padding;
        if (backward && (position - reach) % stride != 0) return -1;
        const int64 index = backward ? (position - reach) / stride : position * stride + reach;
        return index >= 0 && index < size ? index : -1;
    }
};

// Row (channel, tap) of `columns` gets what that tap meets for each pixel.
template <class T>
KERNEL unfold(T* columns, AnyArray source, int64 channels, Slide depth, Slide height, Slide width,
              bool backward, int64 first, int64 count) {
    FOR_THREADS(item, channels * depth.taps * height.taps * width.taps * count) {
        int64 row = item / count, pixel = first + item % count, offset = 0, plane = 1;
        bool inside = true;
        const auto follow = [&](const Slide& slide) {
            const int64 index = slide.source_of(pixel % slide.positions, row % slide.taps, backward);
            inside &= index >= 0;
            offset += index * plane;
            plane *= slide.size;
            pixel /= slide.positions;
            row /= slide.taps;
        };
        follow(width);
        follow(height);
        follow(depth);
        columns[item] = inside ? source.read<T>((pixel * channels + row) * plane + offset) : 0;
    }
}

// Writes a row of sums for each channel into (batch, channels, plane).
template <class T>
KERNEL place_pixels(AnyArray target, const T* sums, AnyArray bias, int64 channels, int64 plane, int64 first,
                    int64 count) {
    FOR_THREADS(item, channels * count) {
        const int64 channel = item / count, pixel = first + item % count;
        const T value = sums[item] + (bias.data ? bias.read<T>(channel) : 0);
        target.write((pixel / plane * channels + channel) * plane + pixel % plane, value);
    }
}
