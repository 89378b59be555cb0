/* Loops of small operations, which the library gathers. */
#include <sched.h>

#include "check.h"

enum { WORDS = 512, STEPS = 5000 };

static unsigned draw(unsigned *state, unsigned below) {
    *state = *state * 1664525 + 1013904223;
    return (*state >> 8) % below;
}

static void check_histogram_and_gather(long *table, int *narrow) {
    static long got[STEPS], wanted[STEPS];
    unsigned state = me;
    for (int step = 0; step < STEPS; step++) {
        int pe = draw(&state, pes), at = draw(&state, WORDS);
        if (step / 700 % 2 && step % 3) shmem_int_atomic_inc(narrow + at, pe);
        else shmem_long_atomic_add(table + at, step, pe);
    }
    shmem_barrier_all();
    for (int from = 0; from < pes; from++) {
        state = from;
        for (int step = 0; step < STEPS; step++) {
            int pe = draw(&state, pes), at = draw(&state, WORDS);
            if (pe == me && step / 700 % 2 && step % 3) narrow[at]--;
            else if (pe == me) table[at] -= step;
        }
    }
    for (int at = 0; at < WORDS; at++) {
        CHECK(table[at] == 0 && narrow[at] == 0);
        table[at] = 1000 * at + me;
    }
    shmem_barrier_all();
    for (int step = 0; step < STEPS; step++) {
        int pe = draw(&state, pes), at = draw(&state, WORDS);
        shmem_long_get_nbi(got + step, table + at, 1, pe);
        wanted[step] = 1000 * at + pe;
    }
    shmem_quiet();
    CHECK(!memcmp(got, wanted, sizeof got));
    shmem_barrier_all();
}

static void check_tickets(void) {
    static int counter, tickets[STEPS];
    for (int step = 0; step < STEPS; step++) shmem_int_atomic_fetch_inc_nbi(tickets + step, &counter, next);
    shmem_quiet();
    for (int step = 0; step < STEPS; step++) CHECK(tickets[step] == step);
}

/* The last put of a loop arrives though its sender makes no further call. */
static void check_nothing_is_held(long *table) {
    volatile long *last = table + 99;
    for (int at = 0; at < 100; at++) shmem_long_p(table + at, -1, next);
    while (*last != -1) sched_yield();
}

static void check_fences(long *table) {
    static long flag;
    for (long round = 1; round <= 20; round++) {
        for (int at = 0; at < WORDS; at++) shmem_long_p(table + at, round, next);
        shmem_fence();
        shmem_long_atomic_set(&flag, round, next);
        shmem_long_wait_until(&flag, SHMEM_CMP_GE, round);
        for (int at = 0; at < WORDS; at++) CHECK(table[at] >= round);
    }
}

/* More completions than a queue holds, on a context that is not waited on. */
static void check_other_context(long *table) {
    static long flag;
    shmem_ctx_t context;
    CHECK(!shmem_ctx_create(0, &context));
    for (int step = 0; step < STEPS; step++) shmem_ctx_long_put(context, table, table + 256, 64, next);
    shmem_ctx_fence(context);
    shmem_ctx_long_p(context, &flag, 1, next);
    while (!shmem_long_test(&flag, SHMEM_CMP_EQ, 1)) {}
    shmem_ctx_destroy(context);
}

void test_loops(void) {
    long *table = shmem_calloc(WORDS, sizeof *table);
    int *narrow = shmem_calloc(WORDS, sizeof *narrow);
    check_histogram_and_gather(table, narrow);
    check_tickets();
    check_nothing_is_held(table);
    shmem_barrier_all();
    check_fences(table);
    check_other_context(table);
    shmem_free(table);
    shmem_free(narrow);
}
