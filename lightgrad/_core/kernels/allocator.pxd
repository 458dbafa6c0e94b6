# Host memory, aligned to 64 bytes. Both functions need the GIL, which is their lock.

cdef void* allocate(size_t size) except NULL
cdef void release(void* memory, size_t size) noexcept
