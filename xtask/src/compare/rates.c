/* The rate of one kind of MPI operation from rank 0 to rank 1, for about a second.
 * usage: rates put|add|fetch BYTES. Prints operations per second, once the target's data is right. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank, words = atoi(argv[2]) / 8;
    int puts = !strcmp(argv[1], "put"), fetches = !strcmp(argv[1], "fetch");
    int batch = fetches ? 1 : words == 1 ? 4096 : 16;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    uint64_t *window, *source = malloc(8 * (size_t)words), old = 0, done = 0;
    for (int word = 0; word < words; word++) source[word] = word + 1;
    MPI_Win win;
    MPI_Alloc_mem(8 * (MPI_Aint)words, MPI_INFO_NULL, &window);
    memset(window, 0, 8 * (size_t)words);
    MPI_Win_create(window, 8 * (MPI_Aint)words, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &win);

    double start = 0, elapsed = 0;
    if (rank == 0) {
        MPI_Win_lock_all(0, win);
        /* The first batch opens the connection, and is not timed. */
        for (; elapsed < 1; done += batch) {
            for (int operation = 0; operation < batch; operation++) {
                if (puts) MPI_Put(source, words, MPI_UINT64_T, 1, 0, words, MPI_UINT64_T, win);
                else if (fetches) MPI_Fetch_and_op(source, &old, MPI_UINT64_T, 1, 0, MPI_SUM, win);
                else MPI_Accumulate(source, 1, MPI_UINT64_T, 1, 0, 1, MPI_UINT64_T, MPI_SUM, win);
            }
            MPI_Win_flush(1, win);
            if (done == 0) start = MPI_Wtime();
            elapsed = MPI_Wtime() - start;
        }
        MPI_Win_unlock_all(win);
    }
    MPI_Bcast(&done, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
    MPI_Win_free(&win);
    if (rank == 1 && (puts ? memcmp(window, source, 8 * (size_t)words) != 0 : *window != done)) {
        fprintf(stderr, "the target's data is wrong\n");
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    if (rank == 0) printf("%f\n", (done - batch) / elapsed);
    return MPI_Finalize();
}
