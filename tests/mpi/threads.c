/* Several threads of each rank send, probe, reduce and work on one window at once. */
#include <pthread.h>

#include "check.h"

enum { THREADS = 3, ROUNDS = 40, ADDS = 5 };
static const uint64_t ONE = 1;

static MPI_Comm comms[THREADS];
static struct window window;

static void *work(void *argument) {
    int thread = (int)(intptr_t)argument;
    for (int round = 0; round < ROUNDS; round++) {
        int size = round % 8 ? 8 * round : 100000, seed = round * THREADS + thread, total;
        unsigned char *out = pattern(seed + rank, size), *in = malloc(size);
        MPI_Request request;
        MPI_Message message;
        MPI_Isend(out, size, MPI_BYTE, next, thread, WORLD, &request);
        if (round % 3) {
            MPI_Recv(in, size, MPI_BYTE, MPI_ANY_SOURCE, thread, WORLD, MPI_STATUS_IGNORE);
        } else {
            MPI_Mprobe(previous, thread, WORLD, &message, MPI_STATUS_IGNORE);
            MPI_Mrecv(in, size, MPI_BYTE, &message, MPI_STATUS_IGNORE);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(is_pattern(in, seed + previous, size));
        free(out);
        free(in);

        uint64_t value = seed + 1, back = 0;
        for (int add = 0; add < ADDS; add++) MPI_Accumulate(&ONE, 1, WORD, 0, at(&window, 0, THREADS), 1, WORD, MPI_SUM, window.win);
        MPI_Put(&value, 1, WORD, next, at(&window, next, thread), 1, WORD, window.win);
        MPI_Win_flush(next, window.win);
        MPI_Get(&back, 1, WORD, next, at(&window, next, thread), 1, WORD, window.win);
        MPI_Win_flush(next, window.win);
        CHECK(back == value);
        if (round % 10) continue;
        MPI_Allreduce(&seed, &total, 1, MPI_INT, MPI_SUM, comms[thread]);
        CHECK(total == seed * ranks);
    }
    return NULL;
}

void check_threads(void) {
    pthread_t threads[THREADS];
    window = open_window(CREATED, THREADS + 1, 0);
    MPI_Win_lock_all(0, window.win);
    for (int thread = 0; thread < THREADS; thread++) MPI_Comm_dup(WORLD, &comms[thread]);
    for (int thread = 0; thread < THREADS; thread++)
        CHECK(!pthread_create(&threads[thread], NULL, work, (void *)(intptr_t)thread));
    for (int thread = 0; thread < THREADS; thread++) CHECK(!pthread_join(threads[thread], NULL));
    for (int thread = 0; thread < THREADS; thread++) MPI_Comm_free(&comms[thread]);
    settle(&window);
    CHECK(rank != 0 || window.words[THREADS] == (uint64_t)ranks * THREADS * ROUNDS * ADDS);
    MPI_Win_unlock_all(window.win);
    close_window(&window);
}
