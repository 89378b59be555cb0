#include "check.h"

void test_waits(void) {
    static int words[4], minus = -1;
    static unsigned huge = -1;
    const int comparisons[] = {SHMEM_CMP_LT, SHMEM_CMP_LE, SHMEM_CMP_EQ, SHMEM_CMP_NE, SHMEM_CMP_GE, SHMEM_CMP_GT};
    for (int value = -2; value <= 0; value++) {
        const int truths[] = {-1 < value, -1 <= value, -1 == value, -1 != value, -1 >= value, -1 > value};
        for (int which = 0; which < 6; which++) CHECK(shmem_test(&minus, comparisons[which], value) == truths[which]);
    }
    CHECK(shmem_test(&huge, SHMEM_CMP_GT, 1u));

    int left_out[4] = {0, 1, 0, 0}, none[4] = {1, 1, 1, 1}, values[4] = {1, 9, 3, 9};
    size_t found[4];
    CHECK(shmem_test_any(words, 4, NULL, SHMEM_CMP_NE, 0) == SIZE_MAX);
    CHECK(shmem_wait_until_any(words, 4, none, SHMEM_CMP_NE, 0) == SIZE_MAX);
    CHECK(shmem_test_all(words, 4, none, SHMEM_CMP_NE, 0) && !shmem_wait_until_some(words, 0, found, NULL, SHMEM_CMP_NE, 0));
    shmem_barrier_all();
    for (int index = 0; index < 4; index++) shmem_atomic_set(words + index, index + 1, next);
    CHECK(shmem_wait_until_any(words, 4, NULL, SHMEM_CMP_EQ, 4) == 3);
    shmem_wait_until_all(words, 4, NULL, SHMEM_CMP_GT, 0);
    CHECK(shmem_test_some(words, 4, found, left_out, SHMEM_CMP_LE, 3) == 2 && found[0] == 0 && found[1] == 2);
    CHECK(shmem_wait_until_some_vector(words, 4, found, NULL, SHMEM_CMP_LT, values) == 2 && found[1] == 3);
    CHECK(!shmem_test_all_vector(words, 4, left_out, SHMEM_CMP_EQ, values));
    int seen = 0;
    for (int turn = 0; turn < 200; turn++) seen |= 1 << shmem_test_any(words, 4, NULL, SHMEM_CMP_NE, 0);
    CHECK(seen == 15);
}
