/* Both libraries in one program. With an argument, MPI starts first. */
#include <mpi.h>
#include <shmem.h>
#include <stdio.h>

int main(int count, char **arguments) {
    static int total;
    int rank, sum;
    if (count == 1) shmem_init();
    MPI_Init(&count, &arguments);
    if (count != 1) shmem_init();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    shmem_int_atomic_add(&total, shmem_my_pe(), 0);
    shmem_barrier_all();
    if (rank != shmem_my_pe() || shmem_int_g(&total, 0) != sum) return 1;
    if (rank == 0) printf("passed on %d PEs\n", shmem_n_pes());
    if (count != 1) shmem_finalize();
    MPI_Finalize();
    if (count == 1) shmem_finalize();
}
