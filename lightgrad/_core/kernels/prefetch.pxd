# A large graph outgrows the caches. Its objects are then fetched while the one before is being worked on.

cdef extern from * nogil:
    """
    /* GCC drops the call of a function that does nothing but prefetch. */
    #define lg_prefetch(address) do { __builtin_prefetch(address); __asm__ volatile(""); } while (0)
    """
    void prefetch "lg_prefetch"(const void* address)


cdef inline void prefetch_object(const void* start) noexcept nogil:
    """As many cache lines as a tape entry or a tensor has. The address need not be valid."""
    cdef size_t line
    for line in range(7):
        prefetch(<const void*>(<size_t>start + 64 * line))
