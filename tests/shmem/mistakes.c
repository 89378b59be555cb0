/* Ways for PE 1 to end a job, while the others wait for it or compute. */
#include <signal.h>
#include <unistd.h>

#include "check.h"

void make_mistake(const char *name) {
    static long words[2], many[10000];
    long local;
#define IS(mistake) (!strcmp(name, mistake))
    if (IS("exhaustion")) {
        void *first = shmem_malloc(700 << 10);
        CHECK(first && !shmem_malloc(700 << 10));
        shmem_free(first);
        CHECK(shmem_malloc(1 << 20));
        shmem_finalize();
        exit(0);
    }
    if (IS("sizes")) shmem_malloc(8 + me);
    if (IS("lengths")) shmem_long_sum_reduce(SHMEM_TEAM_WORLD, many, many, me == 1 ? 20 : 1);
    if (IS("slices")) shmem_long_sum_reduce(SHMEM_TEAM_WORLD, many, many, me == 1 ? 10000 : 1);
    if (IS("deserting") && me != 1) shmem_barrier_all();
    if (me == 1) {
        if (IS("address")) shmem_long_p(&local, 1, 0);
        if (IS("pe")) shmem_long_g(words, pes);
        if (IS("alignment")) shmem_long_atomic_add((long *)((char *)words + 4), 1, 0);
        if (IS("exit-0")) atexit(shmem_barrier_all);
        if (IS("exit-0")) shmem_global_exit(0);
        if (IS("exit-7")) shmem_global_exit(7);
        if (IS("death")) raise(SIGKILL);
        if (IS("leaving") || IS("deserting")) exit(0);
    }
    if (me == 0) shmem_long_wait_until(words, SHMEM_CMP_EQ, 1);
    for (;;) pause();
}
