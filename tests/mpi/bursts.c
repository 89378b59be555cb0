/* Many one-sided calls in a row, which the layer gathers or keeps in flight together. */
#include <time.h>

#include "check.h"

enum { WORDS = 512, UPDATES = 20000, REQUESTS = 1500, PATIENCE_S = 60 };

/* Rank `from` adds to all ranks' words, or to their halves. With no window this replays that on `words`. */
static void scatter(const struct window *it, int from, uint64_t *words) {
    static uint64_t wide[UPDATES];
    static uint32_t narrow[UPDATES];
    uint64_t state = (uint64_t)from;
    for (int update = 0; update < UPDATES; update++) {
        int target = draw(&state, ranks), word = draw(&state, WORDS / 2), value = draw(&state, 1000);
        int is_narrow = update / 3000 % 2 || draw(&state, 500) == 0, half = value % 2;
        if (!it && target == rank) words[word + is_narrow * WORDS / 2] += (uint64_t)value << 32 * (is_narrow && half);
        if (!it) continue;
        wide[update] = narrow[update] = (uint32_t)value;
        if (!is_narrow) MPI_Accumulate(&wide[update], 1, WORD, target, at(it, target, word), 1, WORD, MPI_SUM, it->win);
        else MPI_Accumulate(&narrow[update], 1, MPI_UINT32_T, target, at(it, target, word + WORDS / 2) + 4 * half, 1, MPI_UINT32_T, MPI_SUM, it->win);
    }
}

static void no_update_is_lost(const struct window *it) {
    uint64_t wanted[WORDS] = {0};
    scatter(it, rank, NULL);
    settle(it);
    for (int from = 0; from < ranks; from++) scatter(NULL, from, wanted);
    CHECK(!memcmp(it->words, wanted, sizeof wanted));
    memset(it->words, 0, sizeof wanted);
    settle(it);
}

/* Each fetch sees exactly the adds before it. There are more requests than the NIC's queue holds. */
static void requests_keep_their_order(const struct window *it) {
    static const uint64_t ONE = 1;
    static uint64_t seen[REQUESTS];
    static MPI_Request requests[REQUESTS];
    static MPI_Status statuses[REQUESTS];
    MPI_Aint place = at(it, next, 0);
    for (int turn = 0; turn < REQUESTS; turn++) {
        for (int add = 0; add < 4; add++) MPI_Accumulate(&ONE, 1, WORD, next, place, 1, WORD, MPI_SUM, it->win);
        MPI_Rget_accumulate(&ONE, 1, WORD, &seen[turn], 1, WORD, next, place, 1, WORD, MPI_SUM, it->win, &requests[turn]);
    }
    int last = REQUESTS - 1, index, is_done = 0;
    MPI_Waitany(last, requests, &index, MPI_STATUS_IGNORE);
    CHECK(seen[index] == 5u * index + 4);
    while (!is_done) MPI_Test(&requests[last], &is_done, MPI_STATUS_IGNORE);
    CHECK(seen[last] == 5u * last + 4);
    MPI_Waitall(REQUESTS, requests, statuses);
    for (int turn = 0; turn < REQUESTS; turn++) CHECK(seen[turn] == 5u * turn + 4);
    settle(it);
}

/* The atomic unit takes neither a `long double` nor a misaligned word. */
static void odd_elements_are_atomic(const struct window *it) {
    enum { TURNS = 10 };
    long double half = 0.5, sum;
    uint64_t one = 1, count;
    for (int turn = 0; turn < TURNS; turn++) {
        MPI_Accumulate(&half, 1, MPI_LONG_DOUBLE, 0, at(it, 0, 2), 1, MPI_LONG_DOUBLE, MPI_SUM, it->win);
        MPI_Accumulate(&one, 1, WORD, 0, at(it, 0, 4) + 3, 1, WORD, MPI_SUM, it->win);
    }
    settle(it);
    memcpy(&sum, &it->words[2], sizeof sum);
    memcpy(&count, (char *)&it->words[4] + 3, 8);
    CHECK(rank != 0 || (sum == half * TURNS * ranks && count == (uint64_t)TURNS * ranks));
}

/* One call reaches an aligned and a misaligned number, while others reach the first alone. */
static void mixed_alignments_are_atomic(const struct window *it) {
    enum { TURNS = 10, FIRST = 16 };
    double steps[2] = {1, 4}, old[2], sums[2];
    MPI_Datatype apart;
    MPI_Type_create_hvector(2, 1, 12, MPI_DOUBLE, &apart);
    MPI_Type_commit(&apart);
    for (int turn = 0; turn < TURNS; turn++) {
        MPI_Get_accumulate(steps, 2, MPI_DOUBLE, old, 2, MPI_DOUBLE, 0, at(it, 0, FIRST), 1, apart, MPI_SUM, it->win);
        MPI_Accumulate(steps, 1, MPI_DOUBLE, 0, at(it, 0, FIRST), 1, MPI_DOUBLE, MPI_SUM, it->win);
        MPI_Win_flush(0, it->win);
        CHECK(old[0] >= 2 * turn && old[1] >= 4 * turn);
    }
    settle(it);
    memcpy(&sums[0], &it->words[FIRST], 8);
    memcpy(&sums[1], (char *)&it->words[FIRST] + 12, 8);
    CHECK(rank != 0 || (sums[0] == 2 * TURNS * ranks && sums[1] == 4 * TURNS * ranks));
    MPI_Type_free(&apart);
}

/* The one operand has the target's type under another name. */
static void short_origins_fetch_all(const struct window *it) {
    enum { FIRST = 24 };
    unsigned long long ten = 10;
    uint64_t old[3] = {0};
    memcpy(&it->words[FIRST], (uint64_t[3]){5, 6, 7}, sizeof old);
    settle(it);
    MPI_Get_accumulate(&ten, 1, MPI_UNSIGNED_LONG_LONG, old, 3, WORD, next, at(it, next, FIRST), 3, WORD, MPI_SUM, it->win);
    settle(it);
    CHECK(!memcmp(old, (uint64_t[3]){5, 6, 7}, sizeof old) && !memcmp(&it->words[FIRST], (uint64_t[3]){15, 6, 7}, sizeof old));
}

/* More elements than one indexed operation takes. */
static void long_lists_are_replaced(void) {
    enum { BYTES = 70000 };
    struct window it = open_window(ALLOCATED, BYTES / 8, 0);
    unsigned char *first = pattern(1, BYTES), *second = pattern(2, BYTES), *old = calloc(BYTES, 1);
    MPI_Win_lock_all(0, it.win);
    MPI_Accumulate(first, BYTES, MPI_UINT8_T, next, 0, BYTES, MPI_UINT8_T, MPI_REPLACE, it.win);
    MPI_Get_accumulate(second, BYTES, MPI_UINT8_T, old, BYTES, MPI_UINT8_T, next, 0, BYTES, MPI_UINT8_T, MPI_REPLACE, it.win);
    settle(&it);
    CHECK(is_pattern(old, 1, BYTES) && is_pattern(it.words, 2, BYTES));
    MPI_Win_unlock_all(it.win);
    close_window(&it);
    free(first), free(second), free(old);
}

/* Readers never see half of what a writer does. */
static void readers_and_writers_take_turns(const struct window *it) {
    for (uint64_t turn = 0, pair[2]; turn < 30; turn++) {
        int writes = (turn + rank) % 3 == 0;
        MPI_Win_lock(writes ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, 0, 0, it->win);
        for (int half = 0; half < 2; half++) {
            pair[half] = turn * ranks + rank;
            if (writes) MPI_Put(&pair[half], 1, WORD, 0, at(it, 0, 8 + half), 1, WORD, it->win);
            else MPI_Get(&pair[half], 1, WORD, 0, at(it, 0, 8 + half), 1, WORD, it->win);
            MPI_Win_flush(0, it->win);
        }
        MPI_Win_unlock(0, it->win);
        CHECK(pair[0] == pair[1]);
    }
}

/* Two ranks each put their turn, flush, and load what the other has put. Of any turn of one and any
 * of the other, at least one must have seen the other. */
static void a_flush_comes_before_later_loads(void) {
    enum { TURNS = 200000, APART = 64 };
    static uint64_t seen[TURNS + 1], others[TURNS + 1];
    struct window it = open_window(ALLOCATED, APART, 0);
    MPI_Win_lock_all(0, it.win);
    for (int way = 0; way < 2; way++) {
        uint64_t turns = 0, *word = &it.words[way * APART / 2];
        MPI_Barrier(it.comm);
        if (rank > 1) continue;
        for (double end = MPI_Wtime() + 0.03; turns < TURNS && (turns % 64 || MPI_Wtime() < end);) {
            turns++;
            MPI_Put(&turns, 1, WORD, 1 - rank, at(&it, 1 - rank, way * APART / 2), 1, WORD, it.win);
            way ? MPI_Win_flush_all(it.win) : MPI_Win_flush(1 - rank, it.win);
            seen[turns] = __atomic_load_n(word, __ATOMIC_RELAXED);
        }
        seen[0] = turns;
        MPI_Sendrecv(seen, (int)turns + 1, WORD, 1 - rank, 0, others, TURNS + 1, WORD, 1 - rank, 0, it.comm, MPI_STATUS_IGNORE);
        for (uint64_t turn = 1; turn <= turns; turn++) CHECK(seen[turn] >= others[0] || others[seen[turn] + 1] >= turn);
    }
    MPI_Win_unlock_all(it.win);
    close_window(&it);
}

void check_bursts(void) {
    a_flush_comes_before_later_loads();
    long_lists_are_replaced();
    for (int kind = CREATED; kind <= DYNAMIC; kind++) {
        struct window window = open_window(kind, WORDS, 0);
        MPI_Win_lock_all(0, window.win);
        no_update_is_lost(&window);
        requests_keep_their_order(&window);
        odd_elements_are_atomic(&window);
        mixed_alignments_are_atomic(&window);
        short_origins_fetch_all(&window);
        MPI_Win_unlock_all(window.win);
        readers_and_writers_take_turns(&window);
        close_window(&window);
    }
}

/* Makes no MPI call. */
static void compute_until(const uint64_t *word, uint64_t value) {
    for (time_t start = time(NULL); __atomic_load_n(word, __ATOMIC_ACQUIRE) != value;) CHECK(time(NULL) - start < PATIENCE_S);
}

/* Rank 0 locks, fetches and unlocks while rank 1 computes. Then neither completes its calls, which
 * are one or a burst, before it computes until the other's have arrived. */
void check_progress(void) {
    static const uint64_t ONE = 1;
    for (int kind = CREATED; kind <= DYNAMIC; kind++) {
        struct window it = open_window(kind, 2, 0);
        uint64_t old = 1, total = 0;
        if (rank == 0) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, it.win);
            MPI_Fetch_and_op(&ONE, &old, WORD, 1, at(&it, 1, 0), MPI_SUM, it.win);
            MPI_Win_unlock(1, it.win);
            MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, it.win);
            MPI_Accumulate(&ONE, old == 0, WORD, 1, at(&it, 1, 0), old == 0, WORD, MPI_SUM, it.win);
            MPI_Win_unlock(1, it.win);
        }
        if (rank == 1) compute_until(&it.words[0], 2);
        MPI_Win_lock_all(0, it.win);
        for (int burst = 1; rank < 2 && burst <= 100; burst *= 100) {
            MPI_Sendrecv(NULL, 0, WORD, 1 - rank, 0, NULL, 0, WORD, 1 - rank, 0, it.comm, MPI_STATUS_IGNORE);
            for (int add = 0; add < burst; add++) MPI_Accumulate(&ONE, 1, WORD, 1 - rank, at(&it, 1 - rank, 1), 1, WORD, MPI_SUM, it.win);
            compute_until(&it.words[1], total += burst);
        }
        MPI_Win_unlock_all(it.win);
        close_window(&it);
    }
}
