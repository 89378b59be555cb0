#include "check.h"

int me, pes, next, previous;

int main(int count, char **arguments) {
    int provided, is_initialized;
    shmem_query_initialized(&is_initialized);
    CHECK(!is_initialized);
    CHECK(shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided) == 0 && provided == SHMEM_THREAD_MULTIPLE);
    me = shmem_my_pe(), pes = shmem_n_pes();
    next = (me + 1) % pes, previous = (me + pes - 1) % pes;
    if (count > 1 && run_counted(arguments[1])) {
        shmem_finalize();
        return printf("passed on %d PEs\n", pes) < 0;
    }
    if (count > 1) make_mistake(arguments[1]);

    void (*const tests[])(void) = {test_memory, test_transfers, test_atomics, test_loops,
                                   test_waits,  test_teams,     test_collectives, test_threads};
    for (size_t test = 0; test < sizeof tests / sizeof *tests; test++) {
        tests[test]();
        shmem_barrier_all();
    }
    shmem_finalize();
    shmem_query_initialized(&is_initialized);
    CHECK(!is_initialized);

    shmem_init();
    test_atomics();
    shmem_finalize();
    if (me == 0) printf("passed on %d PEs\n", pes);
}
