cpdef object run_backward(list outputs, list seeds, list inputs, bint retain_graph, bint create_graph,
                          bint accumulate)
