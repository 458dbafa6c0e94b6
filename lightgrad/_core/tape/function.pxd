from lightgrad._core.tape.actions cimport GradientSlots, TapeAction


cdef int deliver(TapeAction action, GradientSlots grads, list gradients) except -1
cdef list as_gradient_list(TapeAction action, object returned, Py_ssize_t expected)
