// One step of an LSTM or a GRU, between its products. A thread takes one unit of one row of the batch.
// `before` is an LSTM's previous memory, or a GRU's previous hidden state.

template <class T>
KERNEL cell(bool is_lstm, Rows<T> gates, Rows<T> hidden, Rows<T> memory, Rows<const T> scores,
            Rows<const T> before, int64 batch, int64 units) {
    FOR_THREADS(item, batch * units) {
        const int64 row = item / units, unit = item - row * units;
        T* gate = gates[row] + unit;
        const T* score = scores[row] + unit;
        const T first = gate[0] = sigmoid(gate[0] + score[0]);  // admits the candidate, or resets its score
        const T keep = gate[units] = sigmoid(gate[units] + score[units]);
        const T from_hidden = is_lstm ? score[2 * units] : first * score[2 * units];
        const T candidate = gate[2 * units] = tanh(gate[2 * units] + from_hidden);
        if (is_lstm) {
            const T emit = gate[3 * units] = sigmoid(gate[3 * units] + score[3 * units]);
            memory[row][unit] = keep * before[row][unit] + first * candidate;
            hidden[row][unit] = emit * tanh(memory[row][unit]);
        } else {
            memory[row][unit] = score[2 * units];
            hidden[row][unit] = candidate + keep * (before[row][unit] - candidate);
        }
    }
}

template <class T>
KERNEL cell_backward(bool is_lstm, Rows<T> grad_gates, Rows<T> grad_scores, Rows<T> carried,
                     Rows<const T> grad_out, Rows<const T> grad_hidden, Rows<const T> gates,
                     Rows<const T> memory, Rows<const T> before, int64 batch, int64 units) {
    FOR_THREADS(item, batch * units) {
        const int64 row = item / units, unit = item - row * units;
        const T* gate = gates[row] + unit;
        T *of_gate = grad_gates[row] + unit, *of_score = grad_scores[row] + unit;
        const T first = gate[0], keep = gate[units], candidate = gate[2 * units];
        const T from_outside = grad_out[row][unit] + grad_hidden[row][unit];
        if (is_lstm) {
            const T emit = gate[3 * units], squashed = tanh(memory[row][unit]);
            const T grad = carried[row][unit] + from_outside * emit * (1 - squashed * squashed);
            of_gate[0] = grad * candidate * (first * (1 - first));
            of_gate[units] = grad * before[row][unit] * (keep * (1 - keep));
            of_gate[2 * units] = grad * first * (1 - candidate * candidate);
            of_gate[3 * units] = from_outside * squashed * (emit * (1 - emit));
            carried[row][unit] = grad * keep;
        } else {
            const T grad = carried[row][unit] + from_outside;
            const T of_candidate = of_gate[2 * units] = grad * (1 - keep) * (1 - candidate * candidate);
            of_score[0] = of_gate[0] = of_candidate * memory[row][unit] * (first * (1 - first));
            of_score[units] = of_gate[units] = grad * (before[row][unit] - candidate) * (keep * (1 - keep));
            of_score[2 * units] = of_candidate * first;
            carried[row][unit] = grad * keep;
        }
    }
}
