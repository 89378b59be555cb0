/* The rate at which two MPI ranks hand each other data, for about a second.
 * usage: exchanges stream|pingpong|flag BYTES. Prints one-way transfers per second, and checks each.
 * `flag` is a ping-pong of put, flush and a flag that the target polls. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH = 64 };
static int rank, words;
static uint64_t *buffers, *window;
static MPI_Win win;

static void expect(uint64_t found, uint64_t number) {
    if (found == number) return;
    fprintf(stderr, "the data is wrong\n");
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static void stream(uint64_t first) {
    MPI_Request requests[BATCH];
    for (int turn = 0; turn < BATCH; turn++) {
        uint64_t *buffer = buffers + (words == 1 ? turn : 0);
        if (rank == 1) MPI_Irecv(buffer, words, MPI_UINT64_T, 0, 0, MPI_COMM_WORLD, requests + turn);
        else {
            if (words == 1 || turn == 0) *buffer = first;
            MPI_Isend(buffer, words, MPI_UINT64_T, 1, 0, MPI_COMM_WORLD, requests + turn);
        }
    }
    for (int turn = 0; turn < BATCH; turn++) MPI_Wait(requests + turn, MPI_STATUS_IGNORE);
    expect(buffers[words == 1 ? BATCH - 1 : 0], first);
}

static void pingpong(uint64_t first) {
    for (uint64_t number = first; number < first + BATCH; number++) {
        *buffers = number % 2 == (uint64_t)rank ? number : 0;
        if (*buffers) MPI_Send(buffers, words, MPI_UINT64_T, !rank, 0, MPI_COMM_WORLD);
        else MPI_Recv(buffers, words, MPI_UINT64_T, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        expect(*buffers, number);
    }
}

static void flag(uint64_t first) {
    for (uint64_t number = first; number < first + BATCH; number++) {
        if (number % 2 == (uint64_t)rank) {
            for (int word = 1; word >= 0; word--) {
                MPI_Put(&number, 1, MPI_UINT64_T, !rank, word, 1, MPI_UINT64_T, win);
                MPI_Win_flush(!rank, win);
            }
            continue;
        }
        for (int pending; *(volatile uint64_t *)window != number; MPI_Win_sync(win))
            MPI_Iprobe(!rank, 0, MPI_COMM_WORLD, &pending, MPI_STATUS_IGNORE);
        expect(window[1], number);
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    words = atoi(argv[2]) / 8;
    void (*batch)(uint64_t) =
        !strcmp(argv[1], "stream") ? stream : !strcmp(argv[1], "flag") ? flag : pingpong;
    buffers = calloc(words + BATCH, 8);
    MPI_Alloc_mem(16, MPI_INFO_NULL, &window);
    memset(window, 0, 16);
    MPI_Win_create(window, 16, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_lock_all(0, win);

    /* Twice as many each time, until that takes half a second. The last run counts. */
    uint64_t next = 1, batches = 1;
    double elapsed = 0;
    while (elapsed < 0.5) {
        batches *= 2;
        double start = MPI_Wtime();
        for (uint64_t done = 0; done < batches; done++, next += BATCH) batch(next);
        MPI_Barrier(MPI_COMM_WORLD);
        elapsed = MPI_Wtime() - start;
        MPI_Bcast(&elapsed, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    if (rank == 0) printf("%f\n", batches * BATCH / elapsed);
    return MPI_Finalize();
}
