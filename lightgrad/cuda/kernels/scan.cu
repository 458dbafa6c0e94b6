// The gradient of running products. A thread takes one column of one matrix.

template <class T>
KERNEL product_backward(double* grad_x, const T* grad_out, const T* x, int64 matrices, int64 length,
                        int64 columns, int64 grad_length) {
    FOR_THREADS(task, matrices * columns) {
        const int64 matrix = task / columns, column = task % columns;
        const int64 first = matrix * length * columns + column;
        int64 grad_row = grad_length - 1;
        double tail = 0, head = 1;
        for (int64 at = first + (length - 1) * columns; at >= first; at -= columns, grad_row--) {
            if (grad_row >= 0) tail += grad_out[(matrix * grad_length + grad_row) * columns + column];
            grad_x[at] = tail;
            tail *= x[at];
        }
        for (int64 at = first; at < first + length * columns; at += columns) {
            grad_x[at] *= head;
            head *= x[at];
        }
    }
}
