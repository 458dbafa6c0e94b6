/* A fork-join pool in which the caller works too.
 *
 * A job's chunks are dealt out in consecutive runs, one to each thread's lane, so that from one kernel to
 * the next a thread meets the rows that are already in its cache. A thread that has emptied its own lane
 * goes on to the others, so nobody waits for a worker that is asleep or has lost its core.
 *
 * Cores differ in speed. So a long chunk may offer the items of its loop to the threads that have finished.
 */
#define _GNU_SOURCE

#include "pool_impl.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>

#include "pages.h"
#include "read_ahead.h"

enum {
    CACHE_LINE = 128, /* Apple's size; x86 fetches its lines in pairs */
    STACK_BYTES = 2 << 20,
    SPINS_PER_CLOCK_READ = 32,
    /* A claim waits for all earlier stores, so only the last few take a single chunk. */
    CLAIM_DIVISOR = 6,
    OFFER_DIVISOR = 3,
    /* A helper is slow to start, so the owner is through with this many items sooner. */
    LEFT_TO_OWNER = 2,
    /* After this long, a spinning thread offers its core to whoever else wants it. */
    YIELD_AFTER_NS = 20 * 1000,
    /* Long enough to bridge the Python code between two kernels. */
    WORKER_SPIN_NS = 500 * 1000,
    /* A worker this late may have been preempted: by sleeping, the caller frees a core for it. */
    CALLER_SPIN_NS = 200 * 1000,
    READ_AHEAD_BYTES = 256 << 10, /* at most; it must stay in the second-level cache */
    READ_AHEAD_STEP = 256,        /* bytes of each part, between looks for work */
};

typedef struct {
    /* Claimed like a lane's chunks. The owner stays until `unfinished` is 0. */
    _Alignas(CACHE_LINE) _Atomic int64_t unclaimed;
    _Atomic int64_t unfinished;
    int64_t end;
    lg_shared_function function;
    void *context;
} Offer;

typedef struct {
    /* Whoever takes k from n > 0 owns up to k chunks from `end - n` on. The job cannot finish without them,
     * so the owner may then read `end` and the job's description. */
    _Alignas(CACHE_LINE) _Atomic int64_t unclaimed;
    int64_t end;
    atomic_bool asleep;
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t wakeup;
    Offer offer;
} Lane;

static Lane lanes[LG_MAX_THREADS]; /* lane 0 is the caller's */

static struct {
    _Alignas(CACHE_LINE) lg_chunk_function function;
    void *context;
    atomic_int lane_count;
    _Atomic int64_t unfinished;
} job;

static pthread_mutex_t owner = PTHREAD_MUTEX_INITIALIZER; /* held for the length of a job, or of a fork */
static int live_threads = 1;                              /* guarded by `owner`; counts the caller */
static atomic_int wanted_threads = 1;
static atomic_bool stopping;
static pthread_key_t lane_key; /* the thread's lane, or NULL if it is not working for the pool */

/* Placement. When another process occupies the other cores, however low its priority, Linux tends to put a
 * worker on the caller's core and leave it there, so that the two take turns. */

#ifdef __linux__
static atomic_int callers_core = -1;

static void note_callers_core(void) {
    int core = sched_getcpu();
    if (callers_core != core) callers_core = core; /* a write would take the cache line from every worker */
}

/* The thread stays where it is sent, but is not pinned there. */
static void leave_callers_core(void) {
    int core = callers_core;
    cpu_set_t allowed;
    if (core < 0 || core != sched_getcpu() || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
    cpu_set_t others = allowed;
    CPU_CLR(core, &others);
    if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
static void note_callers_core(void) {}
static void leave_callers_core(void) {}
#endif

/* Waiting */

static inline void relax(void) {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static int64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

typedef bool (*Condition)(Lane *lane);

static inline bool spin_until(Condition ready, Lane *lane, int64_t patience_ns) {
    for (int64_t start = 0;;) {
        for (int spin = 0; spin < SPINS_PER_CLOCK_READ; spin++) {
            if (ready(lane)) return true;
            relax();
        }
        int64_t now = now_ns();
        if (start == 0) start = now;
        if (now - start > patience_ns) return false;
        if (lane != &lanes[0]) leave_callers_core();
        if (now - start > YIELD_AFTER_NS) sched_yield();
    }
}

/* The sleeper sets `asleep` and then reads the condition; the waker sets the condition and then reads
 * `asleep`. All four are sequentially consistent, so at least one of the two sees the other. */
static inline void wait_until(Condition ready, Lane *lane, int64_t patience_ns) {
    while (!spin_until(ready, lane, patience_ns)) {
        pthread_mutex_lock(&lane->mutex);
        lane->asleep = true;
        while (lane->asleep && !ready(lane)) pthread_cond_wait(&lane->wakeup, &lane->mutex);
        lane->asleep = false;
        pthread_mutex_unlock(&lane->mutex);
    }
}

static void wake(Lane *lane) {
    if (!lane->asleep) return;
    pthread_mutex_lock(&lane->mutex);
    lane->asleep = false;
    pthread_mutex_unlock(&lane->mutex);
    pthread_cond_signal(&lane->wakeup);
}

/* Another lane whose offer is worth taking up, or NULL. Threads outside the job do not help. */
static Lane *lane_to_help(Lane *helper) {
    int own = (int)(helper - lanes), count = job.lane_count;
    for (int step = 1; step < count && own < count; step++) {
        Lane *lane = &lanes[own + step < count ? own + step : own + step - count];
        if (lane->offer.unclaimed > LEFT_TO_OWNER) return lane;
    }
    return NULL;
}

static bool worker_can_go_on(Lane *lane) { return lane->unclaimed > 0 || stopping || lane_to_help(lane); }

static bool caller_can_go_on(Lane *lane) { return job.unfinished == 0 || lane_to_help(lane); }

static bool offer_is_done(Lane *lane) { return lane->offer.unfinished == 0; }

/* Working */

static int64_t empty_lane(Lane *lane) {
    int64_t done = 0;
    for (int64_t left; (left = lane->unclaimed) > 0;) {
        int64_t wanted = 1 + left / CLAIM_DIVISOR;
        left = atomic_fetch_sub(&lane->unclaimed, wanted);
        for (; left > 0 && wanted > 0; left--, wanted--, done++) job.function(job.context, lane->end - left);
    }
    return done;
}

/* Returns true if this thread finished the job. */
static bool work_from(int own_lane) {
    int64_t done = empty_lane(&lanes[own_lane]);
    int lane_count = job.lane_count;
    for (int step = 1; step < lane_count; step++) done += empty_lane(&lanes[(own_lane + step) % lane_count]);
    return done > 0 && atomic_fetch_sub(&job.unfinished, done) == done;
}

/* Returns true if this thread finished the offer. */
static bool take_up(Offer *offer, lg_role role) {
    int64_t done = 0;
    for (int64_t left; (left = offer->unclaimed) > (role == LG_NEW_HELPER ? LEFT_TO_OWNER : 0);) {
        int64_t wanted = 1 + left / (role == LG_NEW_HELPER ? 2 * OFFER_DIVISOR : OFFER_DIVISOR);
        left = atomic_fetch_sub(&offer->unclaimed, wanted);
        if (left <= 0) break;
        if (wanted > left) wanted = left;
        offer->function(offer->context, offer->end - left, offer->end - left + wanted, role);
        done += wanted;
        if (role == LG_NEW_HELPER) role = LG_HELPER;
    }
    return done > 0 && atomic_fetch_sub(&offer->unfinished, done) == done;
}

static void help(Lane *helper) {
    Lane *lane = lane_to_help(helper);
    if (lane != NULL && take_up(&lane->offer, LG_NEW_HELPER)) wake(lane);
}

static struct {
    _Alignas(CACHE_LINE) _Atomic uintptr_t start;
    _Atomic int64_t size;
} upcoming;

/* Goes through several parts of the share side by side, which memory serves faster, until there is work. */
static void read_ahead(Lane *lane) {
    enum { PARTS = 4, PART_BYTES = 8192 };
    const int64_t share = upcoming.size / lg_pool_size();
    const uintptr_t start = upcoming.start + share * (lane - lanes);
    for (int64_t done = 0; done < share && done < READ_AHEAD_BYTES; done += PARTS * PART_BYTES)
        for (int offset = 0; offset < PART_BYTES; offset += 64) {
            if (offset % READ_AHEAD_STEP == 0 && worker_can_go_on(lane)) return;
            for (int part = 0; part < PARTS; part++)
                __builtin_prefetch((const void *)(start + done + part * PART_BYTES + offset), 0, 2);
        }
}

static void *worker_main(void *argument) {
    Lane *lane = argument;
    pthread_setspecific(lane_key, lane); /* if that fails, the thread makes no offers */
    for (;;) {
        wait_until(worker_can_go_on, lane, WORKER_SPIN_NS);
        if (stopping) return NULL;
        if (lane->unclaimed <= 0)
            help(lane);
        else if (work_from((int)(lane - lanes)))
            wake(&lanes[0]);
        read_ahead(lane);
    }
}

/* Starting and stopping; the caller holds `owner`. */

static void init_lane(Lane *lane) {
    pthread_mutex_init(&lane->mutex, NULL);
    pthread_cond_init(&lane->wakeup, NULL);
}

static void destroy_lane(Lane *lane) {
    pthread_mutex_destroy(&lane->mutex);
    pthread_cond_destroy(&lane->wakeup);
}

/* If the system refuses a thread, the pool makes do with those it has. */
static void start_workers(int threads) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    /* Workers inherit the mask. Signals are for Python's threads, but a fault must reach its handler. */
    sigset_t blocked, previous;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGILL);
    sigdelset(&blocked, SIGFPE);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    for (; live_threads < threads; live_threads++) {
        Lane *lane = &lanes[live_threads];
        init_lane(lane);
        if (pthread_create(&lane->thread, &attributes, worker_main, lane) != 0) {
            destroy_lane(lane);
            break;
        }
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
}

static void stop_workers(void) {
    stopping = true;
    for (int index = 1; index < live_threads; index++) wake(&lanes[index]);
    for (int index = 1; index < live_threads; index++) pthread_join(lanes[index].thread, NULL);
    /* Only now, because a late helper may still have been waking another worker. */
    for (int index = 1; index < live_threads; index++) destroy_lane(&lanes[index]);
    live_threads = 1;
    stopping = false;
}

/* With no workers alive at a fork, the child inherits no half-done job and no held lock, and Python has
 * no threads to warn of. Both processes start new workers when they next need them. */
static void before_fork(void) {
    pthread_mutex_lock(&owner);
    stop_workers();
}

static void after_fork(void) { pthread_mutex_unlock(&owner); }

/* Scratch memory */

static pthread_key_t scratch_key; /* a block that starts with its usable size, padded to a cache line */

void *lg_thread_scratch(size_t size) {
    void *block = pthread_getspecific(scratch_key);
    if (block == NULL || *(size_t *)block < size) {
        if (size > SIZE_MAX / 2) return NULL;
        if (size > LG_HUGE_PAGE / 2 && size < LG_HUGE_PAGE) size = LG_HUGE_PAGE;
        void *larger = lg_system_block(CACHE_LINE + size, CACHE_LINE);
        if (larger == NULL) return NULL;
        if (pthread_setspecific(scratch_key, larger) != 0) {
            free(larger);
            return NULL;
        }
        free(block);
        block = larger;
        *(size_t *)block = size;
    }
    return (char *)block + CACHE_LINE;
}

/* The interface */

int lg_pool_init(void) {
    init_lane(&lanes[0]);
    int error = pthread_key_create(&scratch_key, free);
    if (error == 0) error = pthread_key_create(&lane_key, NULL);
    return error != 0 ? error : pthread_atfork(before_fork, after_fork, after_fork);
}

int lg_pool_size(void) { return atomic_load_explicit(&wanted_threads, memory_order_relaxed); }

void lg_pool_resize(int threads) { wanted_threads = threads; }

void lg_pool_read_ahead(const void *memory, int64_t size) {
    atomic_store_explicit(&upcoming.start, (uintptr_t)memory, memory_order_relaxed);
    atomic_store_explicit(&upcoming.size, size, memory_order_relaxed);
}

void lg_pool_run(int64_t chunks, lg_chunk_function function, void *context) {
    int threads = lg_pool_size();
    if (chunks < threads) threads = (int)chunks;
    if (threads < 2 || pthread_mutex_trylock(&owner) != 0) {
        for (int64_t chunk = 0; chunk < chunks; chunk++) function(context, chunk);
        return;
    }
    if (live_threads < threads) start_workers(threads);
    if (live_threads < threads) threads = live_threads;

    note_callers_core();
    job.function = function;
    job.context = context;
    atomic_store_explicit(&job.lane_count, threads, memory_order_relaxed);
    atomic_store_explicit(&job.unfinished, chunks, memory_order_relaxed);
    int64_t end = 0;
    for (int index = 0; index < threads; index++) {
        int64_t share = chunks / threads + (index < chunks % threads);
        end += share;
        lanes[index].end = end;
        lanes[index].unclaimed = share;
        if (index > 0) wake(&lanes[index]);
    }
    pthread_setspecific(lane_key, &lanes[0]);
    work_from(0);
    pthread_setspecific(lane_key, NULL);
    while (job.unfinished != 0) {
        help(&lanes[0]);
        wait_until(caller_can_go_on, &lanes[0], CALLER_SPIN_NS);
    }
    pthread_mutex_unlock(&owner);
}

void lg_pool_share(int64_t items, lg_shared_function function, void *context) {
    Lane *lane = items > LEFT_TO_OWNER ? pthread_getspecific(lane_key) : NULL;
    if (lane == NULL) {
        function(context, 0, items, LG_OWNER);
        return;
    }
    Offer *offer = &lane->offer;
    offer->function = function;
    offer->context = context;
    offer->end = items;
    atomic_store_explicit(&offer->unfinished, items, memory_order_relaxed);
    offer->unclaimed = items;
    if (!take_up(offer, LG_OWNER)) wait_until(offer_is_done, lane, CALLER_SPIN_NS);
}
