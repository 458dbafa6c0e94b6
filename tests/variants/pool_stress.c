/* Several callers run nested jobs on the pool while its size changes, its workers fall asleep and the process
 * forks. Some chunks share a loop. Jobs pass their data through plain memory, so ThreadSanitizer reports any
 * missing ordering. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pool_impl.h"

enum { CALLERS = 3, ROUNDS = 3000, MAX_CHUNKS = 40, MAX_THREADS = 6, LONGER_THAN_A_SPIN_US = 1500 };

enum { MAX_ITEMS = 30 };

typedef struct {
    pthread_t owner;
    int stamp;
    int sums[MAX_ITEMS];
} Loop;

static atomic_int items_helped_with;

typedef struct {
    int depth; /* how many more jobs nest inside this one */
    int stamp;
    int sums[MAX_CHUNKS];
} Job;

static void expect(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "pool_stress: expected %s\n", what);
    _exit(1);
}

static void run_items(void *context, int64_t start, int64_t stop, lg_role role) {
    static _Thread_local const Loop *last_helped;
    Loop *loop = context;
    int helping = role != LG_OWNER;
    expect(role != LG_HELPER || last_helped == loop, "a helper to be told when it is new");
    last_helped = helping ? loop : NULL;
    expect(helping == !pthread_equal(loop->owner, pthread_self()), "only helpers to be told that they help");
    if (helping) atomic_fetch_add_explicit(&items_helped_with, stop - start, memory_order_relaxed);
    /* A slow owner gets help, and a slow helper sends the owner to sleep. */
    if (loop->stamp % 32 == 0) usleep(helping ? LONGER_THAN_A_SPIN_US : 50);
    for (int64_t item = start; item < stop; item++) loop->sums[item] += loop->stamp;
}

static void share_loop(int items, int stamp) {
    Loop loop = {.owner = pthread_self(), .stamp = stamp};
    lg_pool_share(items, run_items, &loop);
    for (int item = 0; item < MAX_ITEMS; item++)
        expect(loop.sums[item] == (item < items ? stamp : 0), "each item to run once");
}

static void run_job(int chunks, int depth, int stamp);

static void run_chunk(void *context, int64_t chunk) {
    Job *job = context;
    size_t size = 1 + (size_t)job->stamp * 16;
    char *scratch = lg_thread_scratch(size);
    expect(scratch != NULL, "scratch memory");
    scratch[0] = scratch[size - 1] = 1;
    if (job->depth > 0) run_job(3, job->depth - 1, job->stamp);
    for (int turn = 0; turn < 2 && chunk < 2; turn++) share_loop((job->stamp + turn) % MAX_ITEMS, job->stamp);
    /* A late chunk sends whoever waits for it to sleep, and lets the others steal. */
    if (job->stamp % 64 == 0 && chunk % 8 == 1) usleep(LONGER_THAN_A_SPIN_US);
    job->sums[chunk] += job->stamp;
}

static void run_job(int chunks, int depth, int stamp) {
    Job job = {.depth = depth, .stamp = stamp};
    lg_pool_run(chunks, run_chunk, &job);
    for (int chunk = 0; chunk < MAX_CHUNKS; chunk++)
        expect(job.sums[chunk] == (chunk < chunks ? stamp : 0), "each chunk to run once");
}

static void *keep_calling(void *argument) {
    unsigned seed = (unsigned)(uintptr_t)argument;
    for (int round = 1; round <= ROUNDS; round++) {
        if (rand_r(&seed) % 20 == 0) lg_pool_resize(1 + rand_r(&seed) % MAX_THREADS);
        if (rand_r(&seed) % 50 == 0) usleep(LONGER_THAN_A_SPIN_US);
        run_job(rand_r(&seed) % (MAX_CHUNKS + 1), rand_r(&seed) % 10 == 0, round);
    }
    return NULL;
}

/* ThreadSanitizer cannot follow a child that starts threads, so only the parent's side is checked. */
static void fork_and_wait(void) {
    pid_t child = fork();
    if (child == 0) _exit(0);
    int status;
    expect(child > 0 && waitpid(child, &status, 0) == child && status == 0, "a child to exit cleanly");
}

int main(void) {
    alarm(300); /* a lost wake-up would hang */
    expect(lg_pool_init() == 0, "the pool to start");
    lg_pool_resize(MAX_THREADS);
    keep_calling(NULL);

    pthread_t callers[CALLERS];
    for (uintptr_t index = 0; index < CALLERS; index++)
        expect(pthread_create(&callers[index], NULL, keep_calling, (void *)(index + 1)) == 0, "a thread");
    for (int turn = 0; turn < 10; turn++) {
        usleep(10 * LONGER_THAN_A_SPIN_US);
        fork_and_wait();
    }
    for (int index = 0; index < CALLERS; index++) pthread_join(callers[index], NULL);
    expect(items_helped_with > 0, "some help");
    puts("pool_stress: passed");
    return 0;
}
