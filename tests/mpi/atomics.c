/* Accumulates, fetches and swaps that all ranks aim at the same words, on each kind of window. */
#include "check.h"

enum { DRAWS = 25, VECTOR = 600 };
enum { TICKET, SUM, REAL, LARGEST, BITS, WINNER, ORDERED, NARROW, STEPS, RUN, WORDS = RUN + VECTOR };

static void tickets_are_unique(const struct window *it) {
    uint64_t one = 1, three = 3, own[DRAWS], all = (uint64_t)DRAWS * it->ranks, *tickets = malloc(8 * all);
    char *is_drawn = calloc(all, 1);
    for (int turn = 0; turn < DRAWS; turn++) {
        MPI_Fetch_and_op(&one, &own[turn], WORD, 0, at(it, 0, TICKET), MPI_SUM, it->win);
        for (int target = 0; target < it->ranks; target++)
            MPI_Accumulate(&three, 1, WORD, target, at(it, target, SUM), 1, WORD, MPI_SUM, it->win);
        MPI_Win_flush(0, it->win);
    }
    settle(it);
    MPI_Allgather(own, DRAWS, WORD, tickets, DRAWS, WORD, it->comm);
    for (uint64_t turn = 0; turn < all; turn++) CHECK(tickets[turn] < all && !is_drawn[tickets[turn]]++);
    CHECK(it->words[SUM] == 3 * all);
    free(tickets);
    free(is_drawn);
}

static void operations_combine(const struct window *it) {
    int last = it->ranks - 1;
    double half = 0.5, real;
    int32_t minus_one = -1, narrow[2];
    uint64_t own = it->rank + 1, bit = (uint64_t)1 << it->rank % 64, bits = 0, run[VECTOR], old[VECTOR];
    for (int place = 0; place < VECTOR; place++) run[place] = place + 1;
    MPI_Accumulate(&half, 1, MPI_DOUBLE, last, at(it, last, REAL), 1, MPI_DOUBLE, MPI_SUM, it->win);
    MPI_Accumulate(&own, 1, WORD, last, at(it, last, LARGEST), 1, WORD, MPI_MAX, it->win);
    MPI_Accumulate(&bit, 1, WORD, last, at(it, last, BITS), 1, WORD, MPI_BXOR, it->win);
    MPI_Accumulate(&minus_one, 1, MPI_INT32_T, last, at(it, last, NARROW), 1, MPI_INT32_T, MPI_SUM, it->win);
    MPI_Get_accumulate(run, VECTOR, WORD, old, VECTOR, WORD, last, at(it, last, RUN), VECTOR, WORD, MPI_SUM, it->win);
    settle(it);
    for (int place = 0; place < VECTOR; place++) CHECK(old[place] % run[place] == 0 && old[place] / run[place] < (uint64_t)it->ranks);
    if (it->rank != last) return;
    for (int from = 0; from < it->ranks; from++) bits ^= (uint64_t)1 << from % 64;
    memcpy(&real, &it->words[REAL], 8);
    memcpy(narrow, &it->words[NARROW], 8);
    CHECK(real == 0.5 * it->ranks && it->words[LARGEST] == own && it->words[BITS] == bits);
    CHECK(narrow[0] == -it->ranks && narrow[1] == 0);
    for (int place = 0; place < VECTOR; place++) CHECK(it->words[RUN + place] == run[place] * it->ranks);
}

static void one_swap_wins(const struct window *it) {
    uint64_t zero = 0, late = 999, own = it->rank + 1, old, winner;
    MPI_Compare_and_swap(&own, &zero, &old, WORD, 0, at(it, 0, WINNER), it->win);
    settle(it);
    MPI_Compare_and_swap(&late, &zero, &winner, WORD, 0, at(it, 0, WINNER), it->win);
    MPI_Win_flush(0, it->win);
    CHECK(winner >= 1 && winner <= (uint64_t)it->ranks && old == (winner == own ? 0 : winner));
}

/* The target takes part, and the words are narrow. */
static void swaps_lose_no_step(const struct window *it) {
    int32_t found = 0, steps[2];
    for (int left = DRAWS; left;) {
        int32_t expected = found, stepped = found + 1;
        MPI_Compare_and_swap(&stepped, &expected, &found, MPI_INT32_T, 0, at(it, 0, STEPS) + 4, it->win);
        MPI_Win_flush(0, it->win);
        left -= found == expected;
    }
    settle(it);
    memcpy(steps, &it->words[STEPS], 8);
    CHECK(steps[0] == 0 && steps[1] == (it->rank ? 0 : DRAWS * it->ranks));
}

static void one_origins_accumulates_keep_their_order(const struct window *it) {
    static const uint64_t VALUES[] = {5, 6, 7, 8};
    int target = (it->rank + 1) % it->ranks;
    uint64_t found;
    for (int place = 0; place < COUNT(VALUES); place++)
        MPI_Accumulate(&VALUES[place], 1, WORD, target, at(it, target, ORDERED), 1, WORD, MPI_REPLACE, it->win);
    MPI_Fetch_and_op(NULL, &found, WORD, target, at(it, target, ORDERED), MPI_NO_OP, it->win);
    MPI_Win_flush(target, it->win);
    CHECK(found == 8);
}

void check_atomics(void) {
    for (int choice = 0; choice < 2 * KINDS; choice++) {
        int sums_only = choice % 2;
        struct window window = open_window(choice / 2, WORDS, sums_only);
        MPI_Win_lock_all(0, window.win);
        tickets_are_unique(&window);
        if (!sums_only) {
            operations_combine(&window);
            one_swap_wins(&window);
            swaps_lose_no_step(&window);
            one_origins_accumulates_keep_their_order(&window);
        }
        MPI_Win_unlock_all(window.win);
        close_window(&window);
    }
}
