/* The ways in which OpenMP keeps two pieces of work apart. With `before` they are left out. */

#include <omp.h>

#include "turns.h"

/* The pieces run one after the other. */
static void piece(int own) {
    if (own)
        await_leave();
    work(own);
    allow();
}

static void spawn(char **argv, int keeps_apart) {
    char first, second, *awaited = keeps_apart && IS(depend) ? &first : &second;
    (void)awaited;
#pragma omp task depend(out : first)
    piece(0);
    if (keeps_apart && IS(taskwait)) {
#pragma omp taskwait
    }
#pragma omp task depend(in : *awaited)
    piece(1);
}

int main(int argc, char **argv) {
    assert(argc == 3);
    start_turns(argv[2]);
    int keeps_apart = when != 'b', named = IS(critical), locked = IS(lock);
    omp_lock_t locks[2];
    omp_init_lock(&locks[0]), omp_init_lock(&locks[1]);
#pragma omp parallel num_threads(2)
    {
        int own = omp_get_thread_num();
        if (IS(barrier)) {
            for (int turn = 0; turn < 2; turn++) {
                if (turn == own)
                    piece(own);
                if (keeps_apart) {
#pragma omp barrier
                }
            }
        } else if (locked) {
            omp_set_lock(&locks[keeps_apart ? 0 : own]);
            work(own);
            omp_unset_lock(&locks[keeps_apart ? 0 : own]);
        } else if (named && (keeps_apart || own)) {
#pragma omp critical
            work(own);
        } else if (named) {
#pragma omp critical(other)
            work(own);
        } else if (IS(ordered)) {
#pragma omp for ordered schedule(static, 1)
            for (int turn = 0; turn < 2; turn++) {
                if (!keeps_apart)
                    piece(turn);
#pragma omp ordered
                if (keeps_apart)
                    piece(turn);
            }
        } else if (IS(many_tasks)) {
#pragma omp taskloop grainsize(1)
            for (int task = 0; task < 200000; task++)
                slots[own] = task;
        } else if (IS(taskloop)) {
#pragma omp single
            {
#pragma omp taskloop grainsize(1)
                for (int turn = 0; turn < 2 - keeps_apart; turn++)
                    work(turn);
                if (keeps_apart)
                    work(1);
            }
        } else {
#pragma omp single
            spawn(argv, keeps_apart);
        }
    }
}
