from lightgrad._core.cpu.matmul_plan cimport Job


# Runs a job of one chunk and one slice on other operands with the same layouts.
cdef int repeat_job(Job* job, char* c, char* a, char* b, char* bias) except -1
