/* One fault for each first argument. The second thread starts its part when the first has ended its
 * own, by a pipe that the profiler does not see. */

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "turns.h"

void ferrule_profile_start(void), ferrule_profile_stop(void);

enum { STEPS = 5000, ROWS = 6000, COLUMNS = 16 };

static char **argv;
static alignas(64) struct { volatile long bound, count; } pair = {STEPS, 0}; /* pair */
static struct { alignas(64) volatile long count; } apart[2];
static alignas(64) pthread_spinlock_t spins[16]; /* spins */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* mutex */
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_barrier_t barrier;
static atomic_int homemade; /* homemade */
static atomic_long total; /* total */
static double matrices[2][ROWS][COLUMNS]; /* matrices */
static volatile long *shared;

/* Its name is also the mangled name of a type. */
static __attribute__((noinline)) void f(volatile long *word, long steps) {
    while (steps--)
        ++*word;
}

static void *allocate(size_t bytes) {
    return calloc(1, bytes); /* heap */
}

#define REPEAT(code) for (int step = 0; step < STEPS; step++) { code; }

static void part(int own) {
    if (IS(reader_first) || IS(writer_first)) {
        if (own == IS(reader_first))
            REPEAT(pair.count = step)
        else
            for (long step = 0; step < pair.bound; step++) {}
    } else if (IS(heap) || IS(local)) {
        f(shared + own, STEPS);
    } else if (IS(spins)) {
        REPEAT(pthread_spin_lock(spins + own); apart[own].count++; pthread_spin_unlock(spins + own))
    } else if (IS(mutex)) {
        REPEAT(pthread_mutex_lock(&mutex); apart[own].count += apart[!own].count & 1; pthread_mutex_unlock(&mutex))
    } else if (IS(homemade)) {
        REPEAT(while (atomic_exchange(&homemade, 1)) {} slots[own]++; homemade = 0)
    } else if (IS(total)) {
        REPEAT(long old = total; while (!atomic_compare_exchange_weak(&total, &old, old + 1)) {})
    } else if (IS(tickets)) {
        REPEAT(if (step % 100 == 0) total++; slots[own]++)
    } else if (IS(readers) || IS(writers)) {
        (IS(readers) ? pthread_rwlock_rdlock : pthread_rwlock_wrlock)(&rwlock);
        work(own);
        pthread_rwlock_unlock(&rwlock);
    } else if (IS(columns) || IS(rows)) {
        for (int pass = 0; pass < (IS(rows) ? 8 : 1); pass++)
            for (int at = 0, by_rows = IS(rows); at < ROWS * COLUMNS; at++)
                ++*(by_rows ? &matrices[own][at / COLUMNS][at % COLUMNS] : &matrices[own][at % ROWS][at / ROWS]);
    } else if (IS(freed)) {
        volatile long *block = allocate(1 << 20);
        f(block, STEPS);
        free((void *)block);
    } else if (IS(started)) {
        if (own == 0)
            f(&apart[own].count, 100 * STEPS), ferrule_profile_start();
        work(own);
        if (own == 1)
            ferrule_profile_stop(), f(&apart[own].count, 100 * STEPS);
    } else {
        assert(IS(stack));
        long local = 0;
        f(&local, STEPS);
    }
}

static void *run(void *own) {
    if (IS(long)) {
        for (int turn = 0; turn < 100; turn++)
            f(slots + (own != NULL), 25000), pthread_barrier_wait(&barrier);
        return NULL;
    }
    if (own)
        await_leave();
    part(own != NULL);
    allow();
    return NULL;
}

int main(int argc, char **arguments) {
    assert(argc == 2);
    argv = arguments;
    start_turns("");
    alignas(64) long sums[8] = {0}; /* local */
    shared = IS(local) ? sums : allocate(sizeof sums);
    pthread_spin_init(spins, 0), pthread_spin_init(spins + 1, 0);
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_t threads[2];
    pthread_create(&threads[0], NULL, run, NULL);
    /* The second thread gets the first one's stack, and nothing orders them. */
    if (IS(stack))
        pthread_detach(threads[0]), await_leave(), allow(), usleep(10000);
    pthread_create(&threads[1], NULL, run, &threads);
    for (int own = IS(stack); own < 2; own++)
        pthread_join(threads[own], NULL);
}
