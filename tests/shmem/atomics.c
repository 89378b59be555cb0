#include "check.h"

#define CHECK_SUMS(T, N) \
    { \
        static T words[3]; \
        T old; \
        shmem_atomic_set(words + 1, (T)-7, next); \
        shmem_fence(); \
        CHECK(shmem_atomic_fetch_add(words + 1, (T)10, next) == (T)-7); \
        CHECK(shmem_atomic_compare_swap(words + 1, (T)4, (T)9, next) == 3); \
        CHECK(shmem_##N##_atomic_compare_swap(words + 1, 3, (T)-2, next) == 3); \
        shmem_atomic_compare_swap_nbi(&old, words + 1, (T)-2, (T)20, next); \
        shmem_quiet(); \
        CHECK(old == (T)-2 && shmem_atomic_fetch_inc(SHMEM_CTX_DEFAULT, words + 1, next) == 20); \
        CHECK(shmem_atomic_swap(words + 1, (T)1, next) == 21 && words[0] == 0 && words[2] == 0); \
    }

#define CHECK_LOGIC(T, N) \
    { \
        static T word; \
        shmem_atomic_set(&word, (T)12, next); \
        shmem_fence(); \
        CHECK(shmem_atomic_fetch_and(&word, (T)10, next) == 12); \
        CHECK(shmem_atomic_fetch_or(&word, (T)9, next) == 8); \
        shmem_##N##_atomic_xor(&word, 3, next); \
        shmem_quiet(); \
        CHECK(shmem_atomic_fetch(&word, next) == 10); \
    }

static void check_locks(void) {
    static long lock, total;
    total = 0;
    shmem_barrier_all();
    for (int turn = 0; turn < 20; turn++) {
        if (turn % 2) shmem_set_lock(&lock);
        else while (shmem_test_lock(&lock)) {}
        shmem_long_p(&total, shmem_long_g(&total, 0) + 1, 0);
        shmem_clear_lock(&lock);
    }
    shmem_barrier_all();
    CHECK(lock == 0 && shmem_long_g(&total, 0) == 20 * pes);
}

void test_atomics(void) {
    static double real;
    ATOMIC_TYPES(CHECK_SUMS)
    BITWISE_TYPES(CHECK_LOGIC)
    shmem_double_set(&real, 1.5, next);
    shmem_fence();
    CHECK(shmem_double_swap(&real, -0.25, next) == 1.5 && shmem_double_atomic_fetch(&real, next) == -0.25);
    check_locks();
}
