#include <pthread.h>

#include "check.h"

enum { THREADS = 20, STEPS = 90 };

static long counters[THREADS], total, sums[THREADS];
static shmem_team_t teams[THREADS];

static void reduce(long thread) {
    sums[thread] = thread;
    shmem_long_sum_reduce(teams[thread], sums + thread, sums + thread, 1);
    CHECK(sums[thread] == thread * pes);
}

static void *work(void *argument) {
    long thread = (long)argument;
    shmem_ctx_t context = SHMEM_CTX_DEFAULT;
    CHECK(thread % 2 || !shmem_ctx_create(0, &context));
    for (long step = 0; step < STEPS; step++) {
        shmem_ctx_long_atomic_inc(context, &total, 0);
        if (step % 30 == 0) CHECK(shmem_ctx_long_atomic_fetch_inc(context, counters + thread, next) == step / 30);
    }
    shmem_ctx_quiet(context);
    if (me != pes - 1) reduce(thread);
    return NULL;
}

void test_threads(void) {
    pthread_t threads[THREADS];
    for (long thread = 0; thread < THREADS; thread++) {
        CHECK(!shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, pes, NULL, 0, teams + thread));
        CHECK(!pthread_create(threads + thread, NULL, work, (void *)thread));
    }
    for (int thread = 0; thread < THREADS; thread++) pthread_join(threads[thread], NULL);
    /* The last PE comes to the teams one by one, and in another order than the others did. */
    for (long thread = THREADS - 1; me == pes - 1 && thread >= 0; thread--) reduce(thread);
    CHECK(shmem_long_g(&total, 0) == pes * THREADS * STEPS);
}
