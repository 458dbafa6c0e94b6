"""The threads that CPU kernels share, and how many of them there are."""

from cpython.pylifecycle cimport Py_IsInitialized
from posix.unistd cimport usleep

import operator
import os

from lightgrad.errors import ArgumentError


cdef extern from "kernels/pool_impl.h" nogil:
    const int MAX_THREADS "LG_MAX_THREADS"
    int lg_pool_init()
    int lg_pool_size()
    void lg_pool_resize(int threads)
    void lg_pool_run(int64_t chunks, ChunkFunction function, void* context)
    void lg_pool_share(int64_t items, SharedFunction function, void* context)
    void* lg_thread_scratch(size_t size)


cdef void parallel_for(int64_t chunks, ChunkFunction function, void* context) noexcept nogil:
    lg_pool_run(chunks, function, context)


cdef void share_loop(int64_t items, SharedFunction function, void* context) noexcept nogil:
    lg_pool_share(items, function, context)


cdef int unlocked_kernels = 0, waiting_threads = 0  # the GIL is their lock


cdef void parallel_for_unlocked(int64_t chunks, ChunkFunction function, void* context) noexcept:
    global unlocked_kernels
    if waiting_threads:  # busy threads must not keep them waiting for ever
        lg_pool_run(chunks, function, context)
        return
    unlocked_kernels += 1
    with nogil:
        lg_pool_run(chunks, function, context)
    unlocked_kernels -= 1


cdef void wait_for_kernels() noexcept:
    global waiting_threads
    waiting_threads += 1
    while unlocked_kernels and Py_IsInitialized():  # at exit, daemon threads never come back
        with nogil:
            usleep(50)
    waiting_threads -= 1


def forget_other_threads():
    global unlocked_kernels, waiting_threads
    unlocked_kernels = waiting_threads = 0


os.register_at_fork(after_in_child=forget_other_threads)


cdef int thread_count() noexcept nogil:
    return lg_pool_size()


cdef void* thread_scratch(size_t size) noexcept nogil:
    return lg_thread_scratch(size)


def set_num_threads(n, /):
    """Sets how many threads, the caller's included, a CPU kernel may use. Results do not depend on it."""
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"set_num_threads: expected an integer, got {n!r}")
    threads = operator.index(n)
    if not 1 <= threads <= MAX_THREADS:
        raise ArgumentError(f"set_num_threads: expected 1 to {MAX_THREADS} threads, got {threads}")
    lg_pool_resize(threads)


def get_num_threads():
    """How many threads, the caller's included, a CPU kernel may use."""
    return lg_pool_size()


cdef str read_text(str path):
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


cdef object quota_in(str folder):
    """The cores, rounded up, that the cgroup in `folder` may keep busy; None if it sets no limit."""
    fields = read_text(f"{folder}/cpu.max").split()
    if not fields:  # cgroup v1
        fields = [read_text(f"{folder}/cpu.cfs_{name}_us").strip() for name in ("quota", "period")]
    try:
        quota, period = map(int, fields)
    except ValueError:
        return None
    return (quota + period - 1) // period if quota > 0 and period > 0 else None


def cgroup_quota(str membership="/proc/self/cgroup", str mount="/sys/fs/cgroup"):
    """The tightest CPU quota, in cores, of this process's cgroups and their ancestors; None if none."""
    quotas = []
    for line in read_text(membership).splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        # A container may see its own cgroup at the top of the mount, under a path that names the host's.
        names = path.rstrip("/").split("/")
        for depth in range(1, len(names) + 1):
            quota = quota_in(f"{mount}/{controllers}{'/'.join(names[:depth])}")
            if quota is not None:
                quotas.append(quota)
    return min(quotas, default=None)


cdef int default_thread_count() except -1:
    setting = os.environ.get("LIGHTGRAD_NUM_THREADS", "").strip()
    if setting:
        if not setting.isdecimal() or not 1 <= int(setting) <= MAX_THREADS:
            raise ArgumentError(f"LIGHTGRAD_NUM_THREADS: expected 1 to {MAX_THREADS}, got {setting!r}")
        return int(setting)
    # The usual way to limit every numerical library at once. Its first number is for the outermost loops.
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if setting.isdecimal() and int(setting) > 0:
        return min(int(setting), MAX_THREADS)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, cgroup_quota() or cores, MAX_THREADS)


cdef int error = lg_pool_init()
if error != 0:
    raise OSError(error, f"cannot set up the thread pool: {os.strerror(error)}")
lg_pool_resize(default_thread_count())
