// The diagonal blocks of triangular solves and factorisations, which are small. All work in place.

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
