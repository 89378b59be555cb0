/* A known number of operations from rank 0 to the last, so that counters show which path they take. */
#include "check.h"

/* `OPERATIONS` in xtask/src/system/mpi/paths.rs. */
enum { OPERATIONS = 1000 };
enum { MOVED, TICKET, LEAST, SUM, WORDS };

void make_traffic(const char *kind_name) {
    int kind = 0;
    while (kind < KINDS && strcmp(KIND_NAMES[kind], kind_name)) kind++;
    CHECK(kind < KINDS);
    struct window it = open_window(kind, WORDS, 0);
    int target = it.ranks - 1;
    double half = 0.5, sum;
    MPI_Win_lock_all(MPI_MODE_NOCHECK, it.win);
    for (int64_t one = 1, done = 1, found, ticket; it.rank == 0 && done <= OPERATIONS; done++) {
        int64_t negative = -done;
        MPI_Put(&done, 1, MPI_INT64_T, target, at(&it, target, MOVED), 1, MPI_INT64_T, it.win);
        MPI_Accumulate(&negative, 1, MPI_INT64_T, target, at(&it, target, LEAST), 1, MPI_INT64_T, MPI_MIN, it.win);
        MPI_Accumulate(&half, 1, MPI_DOUBLE, target, at(&it, target, SUM), 1, MPI_DOUBLE, MPI_SUM, it.win);
        MPI_Win_flush(target, it.win);
        MPI_Get(&found, 1, MPI_INT64_T, target, at(&it, target, MOVED), 1, MPI_INT64_T, it.win);
        MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, target, at(&it, target, TICKET), MPI_SUM, it.win);
        MPI_Win_flush(target, it.win);
        CHECK(found == done && ticket == done - 1);
    }
    settle(&it);
    memcpy(&sum, &it.words[SUM], 8);
    CHECK(it.rank != target || ((int64_t)it.words[LEAST] == -OPERATIONS && sum == half * OPERATIONS));
    MPI_Win_unlock_all(it.win);
    close_window(&it);
}
