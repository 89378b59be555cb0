/* Two MPI ranks on shared memory hand 8 bytes back and forth, for half a second. Prints one-way
 * transfers per second, once all were right. Each is numbered, and the last says that it is the last.
 *
 * usage: one_way latency POSTED [any]   messages, behind receives that never match
 *        one_way flag                   put, flush and flag, in a shared window */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
enum { BATCH = 64, DATA = 0, FLAG = 16 };

static int rank, peer;
static double start;

static void require(int holds) {
    if (holds) return;
    fprintf(stderr, "rank %d got wrong data\n", rank);
    MPI_Abort(WORLD, 1);
}

/* The first batch opens the connection, and is not timed. */
static uint64_t next_label(uint64_t number) {
    if (number == BATCH) start = MPI_Wtime();
    int is_last = number > BATCH && number % BATCH == BATCH - 1 && MPI_Wtime() - start > 0.5;
    return (number + 1) << 1 | is_last;
}

static int ends(uint64_t label, uint64_t number) {
    require(label >> 1 == number + 1);
    return label & 1;
}

static double per_second(uint64_t messages) { return (messages - BATCH) / (MPI_Wtime() - start); }

static double latency(int posted, int source) {
    MPI_Request *idle = malloc((posted + 1) * sizeof *idle);
    uint64_t *places = calloc(posted + 1, 8), number = 0, label;
    for (int i = 0; i < posted; i++) MPI_Irecv(places + i, 8, MPI_BYTE, source, i + 1, WORLD, idle + i);
    MPI_Barrier(WORLD);
    do {
        if (rank == 0) label = next_label(number), MPI_Send(&label, 8, MPI_BYTE, peer, 0, WORLD);
        label = 0;
        MPI_Recv(&label, 8, MPI_BYTE, source, 0, WORLD, MPI_STATUS_IGNORE);
        if (rank == 1) MPI_Send(&label, 8, MPI_BYTE, peer, 0, WORLD);
    } while (!ends(label, number++));
    double rate = 2 * per_second(number);
    for (int i = 0, cancelled; i < posted; i++) {
        MPI_Status status;
        MPI_Cancel(idle + i);
        MPI_Wait(idle + i, &status);
        MPI_Test_cancelled(&status, &cancelled);
        require(cancelled);
    }
    return rate;
}

static void put(uint64_t value, int place, MPI_Win win) {
    MPI_Put(&value, 1, MPI_UINT64_T, peer, place, 1, MPI_UINT64_T, win);
    MPI_Win_flush(peer, win);
}

static double flag(void) {
    uint64_t *base, number = 0, label;
    MPI_Win win;
    MPI_Win_allocate(2 * FLAG * 8, 8, MPI_INFO_NULL, WORLD, &base, &win);
    volatile uint64_t *window = memset(base, 0, 2 * FLAG * 8);
    MPI_Barrier(WORLD);
    MPI_Win_lock_all(0, win);
    do {
        if (rank == 0) put(next_label(number), DATA, win), put(number + 1, FLAG, win);
        while (window[FLAG] <= number) continue;
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
        label = window[DATA];
        if (rank == 1) put(label, DATA, win), put(number + 1, FLAG, win);
    } while (!ends(label, number++));
    double rate = 2 * per_second(number);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    return rate;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    peer = 1 - rank;
    int amount = argc > 2 ? atoi(argv[2]) : 0, source = argc > 3 ? MPI_ANY_SOURCE : peer;
    double rate = !strcmp(argv[1], "latency") ? latency(amount, source) : flag();
    MPI_Barrier(WORLD);
    if (rank == 0) printf("%f\n", rate);
    return MPI_Finalize();
}
