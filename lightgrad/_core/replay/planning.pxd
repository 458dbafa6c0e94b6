from libc.stdint cimport int64_t

from lightgrad._core.replay.program cimport Program
from lightgrad._core.replay.steps cimport Form, Region, Vector


cdef int plan(Program program, Vector words, Region* regions, int64_t region_count, list tensors,
              Form last_forward) except -1
