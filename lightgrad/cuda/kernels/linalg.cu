// The diagonal blocks and panels of triangular solves and factorisations, which are narrow.

template <class T> struct Matrices {
    T* data;
    int64 batch_stride, row_stride, column_stride;

    DEVICE T& operator()(int64 member, int64 row, int64 column) const {
        return data[member * batch_stride + row * row_stride + column * column_stride];
    }
};

// A thread takes a column of x.
template <class T>
KERNEL substitute(Matrices<T> x, Matrices<const T> a, int64 batch, int64 n, int64 columns, bool upper,
                  bool unit) {
    FOR_THREADS(item, batch * columns) {
        const int64 m = item / columns, column = item - m * columns;
        for (int64 done = 0; done < n; done++) {
            const int64 row = upper ? n - 1 - done : done, first = upper ? row + 1 : 0;
            T rest = x(m, row, column);
            for (int64 k = first; k < first + done; k++) rest -= a(m, row, k) * x(m, k, column);
            x(m, row, column) = unit ? rest : rest / a(m, row, row);
        }
    }
}

// The lower Cholesky factor of a's lower triangle. A thread takes a matrix.
template <class T> KERNEL factor(Matrices<T> a, int64 batch, int64 n) {
    FOR_THREADS(m, batch) {
        for (int64 row = 0; row < n; row++) {
            for (int64 column = 0; column <= row; column++) {
                T rest = a(m, row, column);
                for (int64 k = 0; k < column; k++) rest -= a(m, row, k) * a(m, column, k);
                if (column == row) {
                    a(m, row, row) = rest > 0 ? sqrt(rest) : not_a_number<T>();
                } else {
                    a(m, row, column) = rest / a(m, column, column);
                    a(m, column, row) = 0;
                }
            }
        }
    }
}

// Overwrites z with the symmetric solution of tril(solution @ lower) = tril(z). A thread takes a matrix.
template <class T> KERNEL solve_symmetric(Matrices<T> z, Matrices<const T> lower, int64 batch, int64 n) {
    FOR_THREADS(m, batch) {
        for (int64 column = n - 1; column >= 0; column--) {
            for (int64 row = n - 1; row >= column; row--) {
                T rest = z(m, row, column);
                for (int64 k = column + 1; k < n; k++) rest -= z(m, row, k) * lower(m, k, column);
                z(m, row, column) = z(m, column, row) = rest / lower(m, column, column);
            }
        }
    }
}

// Steps `first` to `stop` of an LU factorisation, which eliminate only within those columns but exchange
// whole rows. Each exchange turns the sign in `summary`. A block takes a matrix.
template <class T>
KERNEL factor_panel(Matrices<T> a, int64* order, double* summary, int64 batch, int64 n, int64 first,
                    int64 stop) {
    FOR_BLOCKS(m, batch) {
        for (int64 row = threadIdx.x; row < n && first == 0; row += blockDim.x) order[m * n + row] = row;
        for (int64 step = first; step < stop; step++) {
            __syncthreads();  // the last step is over
            T largest = 0;
            for (int64 row = step + threadIdx.x; row < n; row += blockDim.x)
                largest = Maximum()(largest, fabs(a(m, row, step)));
            largest = block_reduce(largest, Maximum());
            int64 best = n - 1;
            for (int64 row = step + threadIdx.x; row < best; row += blockDim.x)
                if (fabs(a(m, row, step)) == largest || a(m, row, step) != a(m, row, step)) best = row;
            best = block_reduce(best, Minimum());
            __syncthreads();  // every thread has read the column

            for (int64 column = threadIdx.x; column < n; column += blockDim.x) {
                const T moved = a(m, best, column);
                a(m, best, column) = a(m, step, column);
                a(m, step, column) = moved;
            }
            if (threadIdx.x == 0 && best != step) {
                const int64 moved = order[m * n + best];
                order[m * n + best] = order[m * n + step];
                order[m * n + step] = moved;
                summary[3 * m + 1] *= -1;
            }
            __syncthreads();  // the pivot's row is in place

            for (int64 row = step + 1 + threadIdx.x; row < n; row += blockDim.x) {
                const T multiple = a(m, row, step) /= largest == 0 ? 1 : a(m, step, step);
#pragma unroll 1  // or registers spill
                for (int64 column = step + 1; column < stop; column++)
                    a(m, row, column) -= multiple * a(m, step, column);
            }
        }
    }
}

// Completes a summary that holds the sign of the exchanges. A thread takes a matrix.
template <class T> KERNEL summarise(double* summary, Matrices<const T> lu, int64 batch, int64 n) {
    FOR_THREADS(m, batch) {
        double fraction = summary[3 * m + 1];
        int exponent = 0, of_pivot = 0, of_product = 0;
        for (int64 row = 0; row < n; row++) {
            fraction = frexp(fraction * frexp(double(lu(m, row, row)), &of_pivot), &of_product);
            exponent += of_pivot + of_product;
        }
        summary[3 * m] = fraction == 0 ? 0 : ldexp(fraction, exponent);
        summary[3 * m + 1] = fraction == 0 ? 0 : fraction < 0 ? -1 : 1;
        summary[3 * m + 2] = log(2 * fabs(fraction)) + (exponent - 1) * log(2.0);
    }
}

// target = source[order], or with `back` target[order] = source.
template <class T>
KERNEL move_rows(Matrices<T> target, Matrices<const T> source, const int64* order, int64 batch, int64 n,
                 int64 columns, bool back) {
    FOR_THREADS(item, batch * n * columns) {
        const int64 line = item / columns, column = item - line * columns, m = line / n, row = line - m * n;
        const int64 other = uint64(order[line]) < uint64(n) ? order[line] : row;
        target(m, back ? other : row, column) = source(m, back ? row : other, column);
    }
}
