/* Preloaded into an MPI job, prints the seconds between the start and the end of MPI. */

#include <mpi.h>
#include <stdio.h>

static double start;

int MPI_Init(int *argc, char ***argv) {
    int code = PMPI_Init(argc, argv);
    PMPI_Barrier(MPI_COMM_WORLD);
    start = PMPI_Wtime();
    return code;
}

int MPI_Finalize(void) {
    int rank;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) printf("seconds %f\n", PMPI_Wtime() - start);
    return PMPI_Finalize();
}
