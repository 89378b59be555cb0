/* Times everyday MPI operations on two ranks or more, and checks their data.
 * usage: sweep SECONDS OPERATION:BYTES... Prints each row's name and the microseconds of a step.
 *
 * A timed step stamps and checks the two ends of each block. One step before and one after each
 * round do so for every word. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD

static int rank, ranks, left, right;
/* A block's words, and the distance between those that this step stamps. */
static long words, stride;
/* Counts the row's steps. */
static long step;
/* Whole numbers, so that their sums are exact. */
static double *out, *in;
static long *window;
static MPI_Win win;

static void expect(int holds) {
    if (holds) return;
    fprintf(stderr, "rank %d: the data of step %ld is wrong\n", rank, step);
    MPI_Abort(WORLD, 1);
}

static double value(long origin, long word) { return (double)(step * 131 + origin * 8191 + word); }

static void stamp(double *block, long origin) {
    for (long word = 0; word < words; word += stride) block[word] = value(origin, word);
}

static void check(const double *block, long origin) {
    for (long word = 0; word < words; word += stride) expect(block[word] == value(origin, word));
}

static void pingpong(void) {
    for (int sender = 0; sender < 2 && rank < 2; sender++) {
        if (rank == sender) {
            stamp(out, rank);
            MPI_Send(out, words, MPI_DOUBLE, !rank, 0, WORLD);
        } else {
            MPI_Recv(in, words, MPI_DOUBLE, sender, 0, WORLD, MPI_STATUS_IGNORE);
            check(in, sender);
        }
    }
}

static void halo(void) {
    MPI_Request requests[4];
    const int sides[2] = {left, right};
    for (int side = 0; side < 2; side++)
        MPI_Irecv(in + side * words, words, MPI_DOUBLE, sides[side], side, WORLD, &requests[side]);
    for (int side = 0; side < 2; side++) {
        double *block = out + side * words;
        stamp(block, 2 * rank + side);
        MPI_Isend(block, words, MPI_DOUBLE, sides[!side], side, WORLD, &requests[2 + side]);
    }
    MPI_Status statuses[4];
    MPI_Waitall(4, requests, statuses);
    for (int side = 0; side < 2; side++) check(in + side * words, 2 * sides[side] + side);
}

static void allreduce(void) {
    stamp(out, 2 * rank);
    MPI_Allreduce(out, in, words, MPI_DOUBLE, MPI_SUM, WORLD);
    for (long word = 0; word < words; word += stride) expect(in[word] == ranks * value(ranks - 1, word));
}

static void alltoall(void) {
    for (int to = 0; to < ranks; to++) stamp(out + to * words, rank * ranks + to);
    MPI_Alltoall(out, words, MPI_DOUBLE, in, words, MPI_DOUBLE, WORLD);
    for (int from = 0; from < ranks; from++) check(in + from * words, from * ranks + rank);
}

static void barrier(void) { MPI_Barrier(WORLD); }

static const long ONE = 1;

static void fetch_add(void) {
    long old;
    MPI_Fetch_and_op(&ONE, &old, MPI_LONG, right, 0, MPI_SUM, win);
    MPI_Win_flush(right, win);
    expect(old == step);
}

static void adds(void) {
    for (long word = 0; word < words; word++)
        MPI_Accumulate(&ONE, 1, MPI_LONG, right, word, 1, MPI_LONG, MPI_SUM, win);
    MPI_Win_flush(right, win);
}

static void check_adds(void) {
    for (long word = 0; word < words; word++) expect(window[word] == step + 1);
}

static void put(void) {
    stamp(out, rank);
    MPI_Put(out, words, MPI_DOUBLE, right, 0, words, MPI_DOUBLE, win);
    MPI_Win_flush(right, win);
}

static void check_put(void) { check((double *)window, left); }

static void get(void) {
    in[0] = in[words - 1] = -1;
    MPI_Get(in, words, MPI_DOUBLE, right, 0, words, MPI_DOUBLE, win);
    MPI_Win_flush(right, win);
    for (long word = 0; word < words; word += stride) expect(in[word] == right + word);
}

static const struct operation {
    const char *name;
    void (*run)(void);
    int has_window;
    /* Looks at what the last step has done to this rank's window. */
    void (*check_window)(void);
} OPERATIONS[] = {
    {"pingpong", pingpong, 0, NULL}, {"halo", halo, 0, NULL},       {"allreduce", allreduce, 0, NULL},
    {"alltoall", alltoall, 0, NULL}, {"barrier", barrier, 0, NULL}, {"fetch-add", fetch_add, 1, NULL},
    {"adds", adds, 1, check_adds},   {"put", put, 1, check_put},    {"get", get, 1, NULL},
};

static void check_every_word(const struct operation *operation) {
    stride = 1;
    operation->run();
    MPI_Barrier(WORLD);
    if (operation->check_window) {
        MPI_Win_sync(win);
        operation->check_window();
    }
    step++;
    stride = words > 1 ? words - 1 : 1;
    MPI_Barrier(WORLD);
}

/* The slowest rank's time for a step, in the first round that takes `seconds`. The two steps
 * before that warm its buffers and connections up. */
static double measure(const struct operation *operation, double seconds) {
    check_every_word(operation);
    for (long steps = 2;;) {
        double time = -MPI_Wtime();
        for (long end = step + steps; step < end; step++) operation->run();
        time += MPI_Wtime();
        MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, WORLD);
        check_every_word(operation);
        if (time >= seconds && steps > 2) return time / steps;
        steps = time < seconds / 10 ? 4 * steps : (long)(1.25 * steps * seconds / time) + 3;
    }
}

static void run_row(const char *row, double seconds) {
    size_t letters = strcspn(row, ":");
    const struct operation *operation = OPERATIONS;
    while (strlen(operation->name) != letters || strncmp(operation->name, row, letters))
        expect(++operation < OPERATIONS + sizeof OPERATIONS / sizeof *OPERATIONS);
    words = row[letters] ? atol(row + letters + 1) / 8 : 1, step = 0;
    size_t blocks = operation->run == alltoall ? ranks : 2;
    out = malloc(blocks * words * 8), in = malloc(blocks * words * 8), window = calloc(words, 8);
    for (size_t word = 0; word < blocks * words; word++) out[word] = in[word] = -1;
    for (long word = 0; operation->run == get && word < words; word++) ((double *)window)[word] = rank + word;
    if (operation->has_window) {
        MPI_Win_create(window, words * 8, 8, MPI_INFO_NULL, WORLD, &win);
        MPI_Win_lock_all(0, win);
    }
    double time = measure(operation, seconds);
    if (operation->has_window) {
        MPI_Win_unlock_all(win);
        MPI_Win_free(&win);
    }
    if (rank == 0) printf("%s %.4f\n", row, time * 1e6);
    free(out), free(in), free(window);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    for (int row = 2; row < argc; row++) run_row(argv[row], atof(argv[1]));
    return MPI_Finalize();
}
