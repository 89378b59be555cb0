/* The least that shows a job of OpenSHMEM PEs: one counter that all add to. */
#include <shmem.h>
#include <stdio.h>

enum { ADDS = 1000 };

int main(void) {
    static long count;
    shmem_init();
    for (int add = 0; add < ADDS; add++) shmem_long_atomic_fetch_inc(&count, 0);
    shmem_barrier_all();
    if (shmem_long_g(&count, 0) != ADDS * shmem_n_pes()) shmem_global_exit(1);
    if (!shmem_my_pe()) printf("passed on %d PEs\n", shmem_n_pes());
    shmem_finalize();
}
