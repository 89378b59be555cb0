/* The least that shows a job of MPI ranks: messages round a ring, and one counter that all add to. */
#include <mpi.h>
#include <stdio.h>

int main(void) {
    int rank, size, got = -1, one = 1, *count;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int left = (rank + size - 1) % size, right = (rank + 1) % size;
    MPI_Sendrecv(&rank, 1, MPI_INT, right, 0, &got, 1, MPI_INT, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);

    MPI_Win window;
    MPI_Win_allocate(sizeof *count, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &count, &window);
    *count = 0;
    MPI_Win_fence(0, window);
    MPI_Accumulate(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, window);
    MPI_Win_fence(0, window);
    if (got != left || *count != (rank ? 0 : size)) MPI_Abort(MPI_COMM_WORLD, 1);
    MPI_Win_free(&window);
    if (!rank) printf("passed on %d ranks\n", size);
    return MPI_Finalize();
}
