/* A bad one-sided call reaches its window's error handler with the right class, and changes nothing. */
#include "check.h"

enum { WORDS = 4 };

static int handled;
static MPI_Win handled_on;

static void handle(MPI_Win *win, int *code, ...) {
    handled_on = *win;
    MPI_Error_class(*code, &handled);
}

#define REFUSED(class, call) \
    do { \
        handled = MPI_SUCCESS; \
        CHECK((call) != MPI_SUCCESS && handled == (class) && handled_on == it->win); \
    } while (0)

static const uint64_t ONES[WORDS + 1] = {1, 1, 1, 1, 1};

static int put(const struct window *it, int target, MPI_Aint place, int count) {
    return MPI_Put(ONES, count, WORD, target, place, count, WORD, it->win);
}

static void epochs_are_checked(const struct window *it) {
    MPI_Win win = it->win;
    REFUSED(MPI_ERR_RMA_SYNC, put(it, next, at(it, next, 0), 1));
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Win_unlock(next, win));
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Win_unlock_all(win));
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Win_flush(next, win));
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Win_complete(win));
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Win_wait(win));
    REFUSED(MPI_ERR_LOCKTYPE, MPI_Win_lock(77, next, 0, win));
    REFUSED(MPI_ERR_RANK, MPI_Win_lock(MPI_LOCK_SHARED, ranks, 0, win));
    REFUSED(MPI_ERR_ASSERT, MPI_Win_fence(1 << 20, win));
    MPI_Win_fence(0, win);
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win);
    REFUSED(MPI_ERR_RMA_SYNC, put(it, rank, at(it, rank, 0), 1));
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win));
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Win_lock_all(0, win));
    REFUSED(MPI_ERR_RMA_SYNC, MPI_Win_fence(0, win));
    MPI_Win_unlock(next, win);
    REFUSED(MPI_ERR_RMA_SYNC, put(it, next, at(it, next, 0), 1));
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    REFUSED(MPI_ERR_RMA_SYNC, put(it, next, at(it, next, 0), 1));
}

/* The burst before each has the layer skip its checks of like calls. */
static int add_after_burst(const struct window *it, MPI_Aint place, int ends_epoch) {
    static const uint64_t ZERO = 0;
    for (int add = 0; add < 50; add++) MPI_Accumulate(&ZERO, 1, WORD, next, at(it, next, WORDS - 1), 1, WORD, MPI_SUM, it->win);
    if (ends_epoch) MPI_Win_unlock_all(it->win);
    return MPI_Accumulate(ONES, 1, WORD, next, place, 1, WORD, MPI_SUM, it->win);
}

static void arguments_are_checked(const struct window *it) {
    MPI_Aint first = at(it, next, 0);
    double real;
    MPI_Datatype apart;
    MPI_Type_vector(2, 1, WORDS, WORD, &apart);
    MPI_Type_commit(&apart);
    MPI_Win_lock_all(0, it->win);
    REFUSED(MPI_ERR_RANK, put(it, ranks, first, 1));
    REFUSED(MPI_ERR_RANK, put(it, -7, first, 1));
    REFUSED(MPI_ERR_COUNT, put(it, next, first, -1));
    REFUSED(it->kind == DYNAMIC ? MPI_ERR_RMA_RANGE : MPI_ERR_DISP, put(it, next, first - 8, 2));
    REFUSED(MPI_ERR_RMA_RANGE, put(it, next, first, WORDS + 1));
    REFUSED(MPI_ERR_RMA_RANGE, put(it, next, INT64_MAX, 1));
    REFUSED(MPI_ERR_RMA_RANGE, MPI_Put(ONES, 2, WORD, next, first, 1, apart, it->win));
    REFUSED(MPI_ERR_TYPE, MPI_Put(ONES, 2, WORD, next, first, 1, WORD, it->win));
    REFUSED(MPI_ERR_TYPE, MPI_Put(ONES, 1, MPI_DATATYPE_NULL, next, first, 1, WORD, it->win));
    REFUSED(MPI_ERR_TYPE, MPI_Accumulate(ONES, 1, MPI_DOUBLE, next, first, 1, WORD, MPI_SUM, it->win));
    REFUSED(MPI_ERR_TYPE, MPI_Get_accumulate(ONES, 1, WORD, &real, 1, MPI_DOUBLE, next, first, 1, WORD, MPI_SUM, it->win));
    REFUSED(MPI_ERR_OP, MPI_Accumulate(ONES, 1, MPI_DOUBLE, next, first, 1, MPI_DOUBLE, MPI_BOR, it->win));
    REFUSED(MPI_ERR_OP, MPI_Accumulate(ONES, 1, WORD, next, first, 1, WORD, MPI_OP_NULL, it->win));
    REFUSED(it->kind == DYNAMIC ? MPI_ERR_BASE : MPI_ERR_RMA_FLAVOR, MPI_Win_detach(it->win, ONES));
    REFUSED(MPI_ERR_RMA_RANGE, add_after_burst(it, at(it, next, WORDS), 0));
    REFUSED(MPI_ERR_RMA_SYNC, add_after_burst(it, first, 1));
    MPI_Type_free(&apart);
}

/* The origin has used the memory before, and does so again once it is back. */
static void detached_memory_is_refused(const struct window *it) {
    uint64_t word;
    MPI_Win_lock_all(0, it->win);
    for (int turn = 0; turn < 2; turn++) {
        CHECK(MPI_Get(&word, 1, WORD, next, at(it, next, 0), 1, WORD, it->win) == MPI_SUCCESS);
        CHECK(MPI_Win_flush(next, it->win) == MPI_SUCCESS && word == 0);
        MPI_Barrier(it->comm);
        MPI_Win_detach(it->win, it->words);
        MPI_Barrier(it->comm);
        REFUSED(MPI_ERR_RMA_RANGE, put(it, next, at(it, next, 0), 1));
        MPI_Barrier(it->comm);
        MPI_Win_attach(it->win, it->words, 8 * WORDS);
        MPI_Barrier(it->comm);
    }
    MPI_Win_unlock_all(it->win);
}

/* A rank detaches one of two regions behind its own gets from both. That is a race, which it repeats
 * until two have failed. Each request has its data or its own failure, and so has the flush. */
static void each_request_has_its_own_outcome(const struct window *it) {
    enum { GETS = 16, ATTEMPTS = 10000 };
    static uint64_t doomed = 7;
    MPI_Aint places[2] = {at(it, rank, 0)};
    MPI_Get_address(&doomed, &places[1]);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, it->win);
    for (int attempt = 0, failures = 0; failures < 2; attempt++) {
        uint64_t words[GETS];
        MPI_Request requests[GETS];
        CHECK(attempt < ATTEMPTS);
        memset(words, 1, sizeof words);
        MPI_Win_attach(it->win, &doomed, sizeof doomed);
        MPI_Get(words, 1, WORD, rank, places[1], 1, WORD, it->win);
        MPI_Win_flush(rank, it->win);
        /* What follows a burst waits for company. */
        for (int put = 0; put < GETS; put++) MPI_Put(ONES, 1, WORD, rank, at(it, rank, 1), 1, WORD, it->win);
        for (int get = 0; get < GETS; get++) MPI_Rget(&words[get], 1, WORD, rank, places[get % 2], 1, WORD, it->win, &requests[get]);
        handled = MPI_SUCCESS, failures = 0;
        MPI_Win_detach(it->win, &doomed);
        for (int get = 0, class; get < GETS; get++) {
            MPI_Error_class(MPI_Wait(&requests[get], MPI_STATUS_IGNORE), &class);
            CHECK(class == MPI_SUCCESS ? words[get] == (get % 2 ? doomed : 0) : get % 2 && class == MPI_ERR_RMA_RANGE);
            failures += class != MPI_SUCCESS;
        }
        MPI_Win_flush(rank, it->win);
        CHECK(handled == (failures ? MPI_ERR_RMA_RANGE : MPI_SUCCESS));
    }
    it->words[1] = 0;
    MPI_Win_unlock(rank, it->win);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
}

void check_mistakes(void) {
    MPI_Errhandler handler;
    MPI_Win_create_errhandler(handle, &handler);
    for (int kind = CREATED; kind <= DYNAMIC; kind++) {
        struct window window = open_window(kind, WORDS, 0);
        MPI_Win_set_errhandler(window.win, handler);
        epochs_are_checked(&window);
        arguments_are_checked(&window);
        if (kind == DYNAMIC) detached_memory_is_refused(&window), each_request_has_its_own_outcome(&window);
        CHECK(MPI_Win_fence(0, window.win) == MPI_SUCCESS && !memcmp(window.words, (uint64_t[WORDS]){0}, 8 * WORDS));
        close_window(&window);
    }
    MPI_Errhandler_free(&handler);
}
