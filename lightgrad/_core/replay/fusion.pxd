from libc.stdint cimport int64_t

from lightgrad._core.replay.steps cimport Region, Vector


cdef Vector fused(Vector steps, const Region* regions, int64_t region_count, list forms)
