/* Accumulates on vectors are atomic for each element, whatever else updates those at the same time. */
#include "check.h"

enum { LENGTH = 3000, HOT = 8 };

static uint64_t ones[LENGTH];

/* In each phase, other ranks also update the first elements of rank 0 one by one: none, those of one
 * parity, or all. They do that alone or in bursts, and with or without a flush. */
static void vectors_meet_single_elements(enum kind kind) {
    struct window it = open_window(kind, LENGTH, 0);
    static uint64_t old[LENGTH];
    uint64_t state = (uint64_t)rank, added[2] = {0}, ticket;
    MPI_Win_lock_all(0, it.win);
    for (int phase = 0; phase < 4; phase++) {
        int has_singles = phase >> rank % 2 & 1;
        MPI_Barrier(it.comm);
        double end = MPI_Wtime() + 0.02;
        for (int turn = 0; turn < 10 || MPI_Wtime() < end; turn++) {
            int choice = draw(&state, has_singles ? 8 : 2);
            if (choice == 0) MPI_Accumulate(ones, LENGTH, WORD, 0, at(&it, 0, 0), LENGTH, WORD, MPI_SUM, it.win);
            if (choice == 1) {
                MPI_Get_accumulate(ones, LENGTH, WORD, old, LENGTH, WORD, 0, at(&it, 0, 0), LENGTH, WORD, MPI_SUM, it.win);
                MPI_Win_flush_local(0, it.win);
                CHECK(old[0] >= added[0] + added[1] && old[LENGTH - 1] >= added[0]);
            }
            for (int word = 0; choice > 1 && word < HOT; word++) {
                if (choice % 2) MPI_Fetch_and_op(ones, &ticket, WORD, 0, at(&it, 0, word), MPI_SUM, it.win), MPI_Win_flush_local(0, it.win);
                else MPI_Accumulate(ones, 1, WORD, 0, at(&it, 0, word), 1, WORD, MPI_SUM, it.win);
            }
            added[choice > 1]++;
            if (draw(&state, 4) == 0) MPI_Win_flush(0, it.win);
        }
        MPI_Win_flush_all(it.win);
    }
    settle(&it);
    MPI_Allreduce(MPI_IN_PLACE, added, 2, WORD, MPI_SUM, it.comm);
    for (int word = 0; rank == 0 && word < LENGTH; word++) CHECK(it.words[word] == added[0] + (word < HOT) * added[1]);
    MPI_Win_unlock_all(it.win);
    close_window(&it);
}

/* Every side has gaps, and the vector is longer than one visit. The MPI's own arithmetic is the oracle. */
static void long_vectors_with_gaps(MPI_Op op, MPI_Datatype element) {
    enum { BLOCKS = 2, BLOCK = 140000, STRIDE = BLOCK + 3, ALL = BLOCKS * STRIDE };
    struct window it = open_window(ALLOCATED, ALL, 0);
    int64_t *numbers = calloc(4 * ALL, 8), *start = numbers + ALL, *old = start + ALL, *wanted = old + ALL;
    uint64_t state = 1;
    for (int place = 0; place < 2 * ALL; place++) {
        double real = (double)(numbers[place] = draw(&state, 2001) - 1000);
        if (element == MPI_DOUBLE) memcpy(&numbers[place], &real, 8);
    }
    memcpy(it.words, memcpy(wanted, start, 8 * ALL), 8 * ALL);
    MPI_Datatype blocks;
    MPI_Type_vector(BLOCKS, BLOCK, STRIDE, element, &blocks);
    MPI_Type_commit(&blocks);
    MPI_Win_fence(0, it.win);
    MPI_Get_accumulate(numbers, 1, blocks, old, 1, blocks, next, 0, 1, blocks, op, it.win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, it.win);
    for (int first = 0; first < ALL; first += STRIDE) {
        if (op == MPI_REPLACE) memcpy(wanted + first, numbers + first, 8 * BLOCK);
        else MPI_Reduce_local(numbers + first, wanted + first, BLOCK, element, op);
        CHECK(!memcmp(old + first, start + first, 8 * BLOCK) && old[first + BLOCK] == 0);
    }
    CHECK(!memcmp(it.words, wanted, 8 * ALL));
    MPI_Type_free(&blocks);
    close_window(&it);
    free(numbers);
}

void check_vectors(void) {
    for (int word = 0; word < LENGTH; word++) ones[word] = 1;
    vectors_meet_single_elements(CREATED);
    vectors_meet_single_elements(ALLOCATED);
    long_vectors_with_gaps(MPI_MIN, MPI_DOUBLE);
    long_vectors_with_gaps(MPI_MAX, MPI_DOUBLE);
    long_vectors_with_gaps(MPI_PROD, MPI_INT64_T);
    long_vectors_with_gaps(MPI_REPLACE, MPI_INT64_T);
}
