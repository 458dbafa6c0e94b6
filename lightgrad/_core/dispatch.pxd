cdef object call_method(str name, tuple operands)
