/* An OpenSHMEM histogram: each PE adds to so many random bins of all. With a second argument, PE 0
 * then `read`s the next PE's first bins one by one, or keeps the others waiting for a `flag`.
 * Prints the seconds between the library's start and its end. */

#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BINS = 1 << 16, READ = 60000 };

static long flag, own, all;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

int main(int argc, char **argv) {
    shmem_init();
    double start = now();
    int me = shmem_my_pe(), pes = shmem_n_pes();
    long updates = atol(argv[1]), *bins = shmem_calloc(BINS, sizeof *bins), sum = 0;
    unsigned long random = 1 + me;
    for (long update = 0; update < updates; update++) {
        random = random * 6364136223846793005 + 1442695040888963407;
        shmem_long_atomic_add(&bins[random >> 16 & (BINS - 1)], 1, (random >> 32) * pes >> 32); /* The add. */
    }
    shmem_barrier_all();
    char mode = argc > 2 ? argv[2][0] : 0;
    if (mode == 'r' && me == 0)
        for (int bin = 0; bin < READ; bin++)
            sum += shmem_long_g(&bins[bin], 1 % pes); /* Bin by bin. */
    if (mode == 'f' && me == 0) {
        nanosleep(&(struct timespec){.tv_nsec = 400000000}, NULL);
        for (int pe = 0; pe < pes; pe++) shmem_long_p(&flag, 1, pe);
    }
    if (mode == 'f') shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1); /* The flag. */
    for (int bin = 0; bin < BINS; bin++) own += bins[bin];
    shmem_long_sum_reduce(SHMEM_TEAM_WORLD, &all, &own, 1);
    if (me == 0) printf("seconds %f\n", now() - start);
    shmem_finalize();
    return all != updates * pes || sum > all;
}
