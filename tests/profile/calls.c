/* MPI programs with one habit each, chosen by the argument. A comment marks the line to be blamed. */

#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define WORLD MPI_COMM_WORLD

enum { CELLS = 1500, BLOCK = 700, ROUNDS = 40 };

static int rank, ranks;
static long cells[CELLS], others[8 * CELLS];

static __attribute__((noinline)) void pass_on(long *cell, long *into) {
    MPI_Request receive;
    MPI_Irecv(into, 1, MPI_LONG, (rank + ranks - 1) % ranks, 3, WORLD, &receive);
    MPI_Send(cell, 1, MPI_LONG, (rank + 1) % ranks, 3, WORLD);
    MPI_Wait(&receive, MPI_STATUS_IGNORE);
}

static void share(long *cell) {
    MPI_Allreduce(MPI_IN_PLACE, cell, 1, MPI_LONG, MPI_MAX, WORLD);
}

static void shift(long *cell) {
    MPI_Sendrecv_replace(cell, 1, MPI_LONG, (rank + 1) % ranks, 4, MPI_ANY_SOURCE, 4, WORLD, MPI_STATUS_IGNORE);
}

static void windows(void) {
    long one = 1, old;
    MPI_Win window;
    MPI_Win_create(others, sizeof others, sizeof *others, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(cells, BLOCK, MPI_LONG, (rank + 1) % ranks, 0, BLOCK, MPI_LONG, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    MPI_Win_lock(MPI_LOCK_SHARED, (rank + 1) % ranks, 0, window);
    for (int line = 0; line < CELLS / 3; line++) {
        MPI_Fetch_and_op(&one, &old, MPI_LONG, (rank + 1) % ranks, 8 * line, MPI_SUM, window);
        MPI_Win_flush((rank + 1) % ranks, window);
    }
    MPI_Win_unlock((rank + 1) % ranks, window);
    MPI_Win_free(&window);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    if (!strcmp(argv[1], "cells"))
        for (int cell = 0; cell < CELLS; cell++)
            shift(&cells[cell]); /* Cell by cell. */
    /* Each turn needs the one before, so these cannot be combined. */
    if (!strcmp(argv[1], "token"))
        for (int turn = 0; turn < CELLS; turn++)
            pass_on(&cells[turn % 2], &cells[1 - turn % 2]); /* The token. */
    if (!strcmp(argv[1], "straggler"))
        for (int round = 0; round < 6; round++) {
            if (rank == 2) nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
            share(cells); /* The meeting. */
        }
    if (!strcmp(argv[1], "collectives"))
        for (int round = 0; round < ROUNDS; round++) {
            /* The root's own arguments mean nothing. */
            MPI_Gather(rank ? cells : MPI_IN_PLACE, BLOCK, rank ? MPI_LONG : MPI_DATATYPE_NULL, others, BLOCK, MPI_LONG, 0, WORLD);
            MPI_Bcast(cells, BLOCK, MPI_LONG, 1, WORLD);
            MPI_Alltoall(cells, 200, MPI_LONG, others, 200, MPI_LONG, WORLD);
        }
    if (!strcmp(argv[1], "windows")) windows();
    return MPI_Finalize();
}
