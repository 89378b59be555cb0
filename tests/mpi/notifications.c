/* Notified RMA: the same tests for both implementations. */
#include <mpix_notify.h>

#include "check.h"

enum { BYTES = 300000, IDS = 4 };

static unsigned char memory[BYTES];

static int create(const char *wish, void *base, MPI_Aint size, int unit, int ids, MPI_Comm comm, MPIX_Notify_win *win) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpix_notify", wish);
    int result = MPIX_Win_create_notify(base, size, unit, ids, info, comm, win);
    MPI_Info_free(&info);
    return result;
}

static int has_come(MPIX_Notify_win win, int id, int count) {
    int flag;
    MPIX_Notify_test(win, id, count, &flag);
    return flag;
}

/* Notifications alone keep the rounds apart: id 0 says written, 1 read, and 2 checked. */
static void data_comes_with_its_notification(MPIX_Notify_win win) {
    static const int SIZES[] = {0, 1, 16, 17, 513, 5000, 5000, 5000, 5000, 65536, 65537, BYTES - 8};
    for (int round = 0; round < COUNT(SIZES); round++) {
        int size = SIZES[round];
        unsigned char *bytes = pattern(round + rank, size);
        MPIX_Put_notify(bytes, size, MPI_BYTE, next, 1, 0, win);
        memset(bytes, 0, size);
        MPIX_Get_notify(bytes, size, MPI_BYTE, next, 1, 1, win);
        CHECK(is_pattern(bytes, round + rank, size));
        MPIX_Notify_wait(win, 0, 1);
        CHECK(is_pattern(memory + 8, round + previous, size) && memory[7] == 0);
        MPIX_Notify_wait(win, 1, 1);
        memset(memory, 0, BYTES);
        MPIX_Put_notify(NULL, 0, MPI_BYTE, previous, 0, 2, win);
        MPIX_Notify_wait(win, 2, 1);
        free(bytes);
    }
}

static void ids_count_on_their_own(MPIX_Notify_win win) {
    enum { EACH = 100 };
    uint64_t last;
    for (uint64_t turn = 1; turn <= EACH; turn++)
        for (int target = 0; target < ranks; target++) MPIX_Put_notify(&turn, 1, WORD, target, rank, 3, win);
    MPIX_Notify_wait(win, 3, EACH * ranks - 1);
    CHECK(!has_come(win, 3, 2) && !has_come(win, 0, 1) && has_come(win, 0, 0));
    while (!has_come(win, 3, 1)) continue;
    CHECK(!has_come(win, 3, 1));
    for (int from = 0; from < ranks; from++) {
        memcpy(&last, memory + 8 * from, 8);
        CHECK(last == EACH);
    }
    MPI_Barrier(WORLD);

    static const int WANTED[] = {0, 2, 1};
    int index;
    for (int id = 1; id <= 3; id++) MPIX_Put_notify(NULL, 0, WORD, next, 0, id, win);
    MPIX_Notify_wait(win, 3, 1);
    for (int expected = 1; expected <= 2; expected++) {
        MPIX_Notify_waitany(win, COUNT(WANTED), WANTED, &index);
        CHECK(index == expected);
    }
}

static void a_wait_lets_messages_move(MPIX_Notify_win win) {
    int value = rank;
    MPI_Request request;
    if (rank == 0) {
        MPI_Irecv(&value, 1, MPI_INT, 1, 0, WORLD, &request);
        MPIX_Notify_wait(win, 0, 1);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(value == 1);
    } else if (rank == 1) {
        MPI_Ssend(&value, 1, MPI_INT, 0, 0, WORLD);
        MPIX_Put_notify(NULL, 0, WORD, 0, 0, 0, win);
    }
}

/* A window on the same ranks, which outlives the first, and one on them in reverse. */
static void windows_are_independent(const char *wish, MPIX_Notify_win *first) {
    MPI_Comm comms[2] = {WORLD};
    MPIX_Notify_win wins[2];
    int cells[2] = {-1, -1};
    MPI_Comm_split(WORLD, 0, -rank, &comms[1]);
    for (int place = 0; place < 2; place++) create(wish, &cells[place], 4, 4, 1, comms[place], &wins[place]);
    MPI_Comm_free(&comms[1]);
    MPIX_Win_free_notify(first);
    CHECK(*first == MPIX_NOTIFY_WIN_NULL);
    for (int place = 0; place < 2; place++) {
        MPIX_Put_notify(&rank, 1, MPI_INT, place ? ranks - 1 - previous : next, 0, 0, wins[place]);
        /* Freeing completes the put. */
        MPIX_Win_free_notify(&wins[place]);
    }
    CHECK(cells[0] == previous && cells[1] == next);
}

/* The window's own calls go on beside the notified ones. */
static void ordinary_windows_take_notifications(const char *wish) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpix_notify", wish);
    for (int kind = CREATED; kind <= ALLOCATED; kind++) {
        struct window window = open_window(kind, 2, 0);
        MPIX_Notify_win win;
        uint64_t first = rank + 100, second = rank + 200;
        MPIX_Win_attach_notify(window.win, 1, info, &win);
        MPI_Win_lock_all(0, window.win);
        MPI_Put(&first, 1, WORD, next, 0, 1, WORD, window.win);
        MPI_Win_flush(next, window.win);
        MPIX_Put_notify(&second, 1, WORD, next, 8, 0, win);
        MPIX_Notify_wait(win, 0, 1);
        CHECK(window.words[0] == previous + 100u && window.words[1] == previous + 200u);
        MPI_Win_unlock_all(window.win);
        MPIX_Win_free_notify(&win);
        close_window(&window);
    }
    MPI_Info_free(&info);
}

static void bad_arguments_are_refused(const char *wish) {
    MPI_Comm comm;
    MPIX_Notify_win win;
    MPI_Datatype gapped;
    uint64_t word = 1, words[2] = {0};
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    /* One rank's mistake fails the call on all. */
    CHECK(create(wish, words, rank ? 16 : -1, 8, 1, comm, &win) == MPI_ERR_SIZE && !win);
    CHECK(create(wish, words, 16, rank ? 8 : 0, 1, comm, &win) == MPI_ERR_DISP);
    CHECK(create(wish, words, 16, 8, rank ? 1 : MPIX_NOTIFY_MAX_IDS + 1, comm, &win) == MPI_ERR_ARG);
    CHECK(create(rank ? wish : "quick", words, 16, 8, 1, comm, &win) == MPI_ERR_INFO_VALUE);
    CHECK(create(rank ? "native" : "portable", words, 16, 8, 1, comm, &win) == MPI_ERR_INFO_VALUE);

    /* Rank 0 has neither memory nor ids. */
    CHECK(create(wish, rank ? words : NULL, rank ? 16 : 0, 8, rank ? MPIX_NOTIFY_MAX_IDS : 0, comm, &win) == MPI_SUCCESS);
    MPI_Type_vector(2, 1, 2, MPI_BYTE, &gapped);
    MPI_Type_commit(&gapped);
    if (rank == 0) {
        CHECK(MPIX_Put_notify(&word, 1, WORD, ranks, 0, 0, win) == MPI_ERR_RANK);
        CHECK(MPIX_Put_notify(&word, -1, WORD, 1, 0, 0, win) == MPI_ERR_COUNT);
        CHECK(MPIX_Put_notify(&word, 1, gapped, 1, 0, 0, win) == MPI_ERR_TYPE);
        CHECK(MPIX_Put_notify(&word, 1, WORD, 1, 0, MPIX_NOTIFY_MAX_IDS, win) == MPI_ERR_ARG);
        CHECK(MPIX_Put_notify(&word, 1, WORD, 1, (MPI_Aint)1 << 61, 0, win) == MPI_ERR_RMA_RANGE);
        CHECK(MPIX_Get_notify(&word, 1, WORD, 1, 2, 0, win) == MPI_ERR_RMA_RANGE);
        CHECK(MPIX_Get_notify(&word, 1, WORD, 1, -1, 0, win) == MPI_ERR_RMA_RANGE);
        CHECK(MPIX_Notify_wait(win, 0, 1) == MPI_ERR_ARG);
        CHECK(MPIX_Put_notify(&word, 1, WORD, MPI_PROC_NULL, 0, 0, win) == MPI_SUCCESS);
        CHECK(MPIX_Put_notify(&word, 1, WORD, 1, 1, MPIX_NOTIFY_MAX_IDS - 1, win) == MPI_SUCCESS);
    } else if (rank == 1) {
        CHECK(MPIX_Notify_wait(win, MPIX_NOTIFY_MAX_IDS - 1, 1) == MPI_SUCCESS);
        CHECK(words[0] == 0 && words[1] == 1 && !has_come(win, 0, 1));
    }
    CHECK(MPIX_Win_free_notify(&win) == MPI_SUCCESS);
    MPI_Type_free(&gapped);
    MPI_Comm_free(&comm);
}

/* Rank 0 cannot open the NIC that its first window needs, and the others must not wait for it. */
static void a_failed_start_fails_everywhere(void) {
    MPIX_Notify_win win;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    if (rank == 0) setenv("FERRULE_MTU", "large", 1);
    CHECK(create("native", NULL, 0, 1, 0, WORLD, &win) == MPI_ERR_OTHER);
    if (rank == 0) unsetenv("FERRULE_MTU");
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static int is_native_by_default(void) {
    MPIX_Notify_win win;
    int is_native;
    MPIX_Win_create_notify(memory, BYTES, 1, 1, MPI_INFO_NULL, WORLD, &win);
    MPIX_Win_is_native(win, &is_native);
    MPIX_Win_free_notify(&win);
    return is_native;
}

void check_fallback(void) {
    MPIX_Notify_win win;
    if (rank == 1) setenv("FERRULE_NOTIFY_LIBRARY", "./missing.so", 1);
    CHECK(!is_native_by_default());
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(create("native", NULL, 0, 1, 0, WORLD, &win) == MPI_ERR_OTHER);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

void check_notifications(void) {
    static const char *const WISHES[] = {"Portable", " NATIVE "};
    a_failed_start_fails_everywhere();
    setenv("FERRULE_NOTIFY", "portable", 1);
    CHECK(!is_native_by_default());
    unsetenv("FERRULE_NOTIFY");
    CHECK(is_native_by_default());
    for (int wish = 0, is_native; wish < COUNT(WISHES); wish++) {
        MPIX_Notify_win win;
        memset(memory, 0, BYTES);
        create(WISHES[wish], memory, BYTES, 8, IDS, WORLD, &win);
        MPIX_Win_is_native(win, &is_native);
        CHECK(is_native == wish);
        data_comes_with_its_notification(win);
        MPI_Barrier(WORLD);
        ids_count_on_their_own(win);
        MPI_Barrier(WORLD);
        a_wait_lets_messages_move(win);
        windows_are_independent(WISHES[wish], &win);
        ordinary_windows_take_notifications(WISHES[wish]);
        bad_arguments_are_refused(WISHES[wish]);
    }
}
