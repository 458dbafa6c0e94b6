cdef object backend

cdef int launch(const char* call, ...) except -1
