/* What only the NICs' counters can judge. Each runs by itself, on two PEs. */
#include <unistd.h>

#include "check.h"

enum { STEPS = 50000, WORDS = 64 };

/* Three loops, which take far fewer descriptors than steps. */
static void gathering(void) {
    static long sums[WORDS], copies[WORDS], got[STEPS];
    for (int step = 0; step < STEPS; step++) shmem_long_atomic_add(sums + step % WORDS, step / WORDS == 1, next);
    for (int step = 0; step < STEPS; step++) shmem_long_p(copies + step % WORDS, step % WORDS, next);
    shmem_barrier_all();
    for (int step = 0; step < STEPS; step++) shmem_long_get_nbi(got + step, copies + step % WORDS, 1, next);
    shmem_quiet();
    for (int step = 0; step < STEPS; step++) CHECK(got[step] == step % WORDS && sums[step % WORDS] == 1);
}

/* Puts with pauses between them, which take a descriptor each. */
static void pausing(void) {
    static long last;
    for (long step = 1; step <= 1000; step++) shmem_long_p(&last, step, next), usleep(30);
    shmem_long_wait_until(&last, SHMEM_CMP_EQ, 1000);
}

static void await_sleep_of(int process) {
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", process);
    while (state != 'S') {
        usleep(5000);
        FILE *status = fopen(path, "r");
        CHECK(status && fscanf(status, "%*d (%*[^)]) %c", &state) == 1);
        fclose(status);
    }
}

/* PE 0 is asleep each time, so it takes a notification. */
static void waking(int by_signal) {
    static uint64_t signal;
    static long data;
    static int process;
    process = getpid();
    shmem_barrier_all();
    for (long round = 1; round <= 60; round++) {
        if (me == 1) await_sleep_of(shmem_int_g(&process, 0));
        if (me == 1 && by_signal) shmem_long_put_signal(&data, &round, 1, &signal, 1, SHMEM_SIGNAL_ADD, 0);
        if (me == 0 && by_signal) CHECK(shmem_signal_wait_until(&signal, SHMEM_CMP_GE, round) <= (uint64_t)data);
        if (!by_signal) shmem_barrier_all();
    }
}

int run_counted(const char *name) {
    if (!strcmp(name, "gathering")) gathering();
    else if (!strcmp(name, "pausing")) pausing();
    else if (!strcmp(name, "signals") || !strcmp(name, "barriers")) waking(name[0] == 's');
    else return 0;
    return 1;
}
