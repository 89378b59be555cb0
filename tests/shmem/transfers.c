#include "check.h"

enum { MOST = 300000 };

static unsigned char byte(int pe, size_t size, size_t index) { return pe + size + 7 * index; }

static void check_size(unsigned char *there, unsigned char *here, size_t size, int form) {
    static uint64_t signal;
    signal = 0;
    memset(there, 0, size + 2);
    for (size_t index = 0; index < size; index++) here[index] = byte(me, size, index);
    shmem_barrier_all();
    if (form == 0) shmem_putmem(there + 1, here, size, next);
    if (form == 1) shmem_putmem_nbi(there + 1, here, size, next);
    if (form == 2) shmem_putmem_signal(there + 1, here, size, &signal, 5, SHMEM_SIGNAL_SET, next);
    if (form == 3) shmem_putmem_signal_nbi(there + 1, here, size, &signal, 5, SHMEM_SIGNAL_ADD, next);
    if (form % 2) shmem_quiet();
    memset(here, 0, size);
    if (form < 2) shmem_barrier_all();
    else CHECK(shmem_signal_wait_until(&signal, SHMEM_CMP_NE, 0) == 5);
    CHECK(there[0] == 0 && there[size + 1] == 0);
    for (size_t index = 0; index < size; index++) CHECK(there[index + 1] == byte(previous, size, index));

    shmem_barrier_all();
    (form % 2 ? shmem_getmem_nbi : shmem_getmem)(here, there + 1, size, next);
    if (form % 2) shmem_quiet();
    for (size_t index = 0; index < size; index++) CHECK(here[index] == byte(me, size, index));
    shmem_barrier_all();
}

#define CHECK_TYPE(T, N) \
    { \
        static T there[64]; \
        T here[64], back[64] = {0}; \
        for (int index = 0; index < 64; index++) here[index] = (T)(me + index); \
        shmem_p(there, here[9], next); \
        shmem_##N##_iput(there + 1, here, 2, 3, 12, next); \
        shmem_ibput(SHMEM_CTX_DEFAULT, there + 30, here, 5, 4, 3, 6, next); \
        shmem_barrier_all(); \
        CHECK(shmem_ctx_##N##_g(SHMEM_CTX_DEFAULT, there, next) == here[9] && there[2] == 0); \
        CHECK(there[23] == (T)(previous + 33) && there[57] == (T)(previous + 22) && there[58] == 0); \
        shmem_iget(back, there + 1, 3, 2, 12, next); \
        shmem_##N##_ibget(back + 40, there + 30, 4, 5, 3, 6, next); \
        CHECK(back[33] == here[33] && back[1] == 0 && back[62] == here[22] && back[63] == 0); \
    }

void test_transfers(void) {
    const size_t sizes[] = {0, 1, 2, 3, 8, 16, 17, 4000, 16385, MOST};
    unsigned char *there = shmem_malloc(MOST + 2), *here = malloc(MOST);
    for (size_t size = 0; size < sizeof sizes / sizeof *sizes; size++)
        for (int form = 0; form < 4; form++) check_size(there, here, sizes[size], form);
    shmem_free(there);
    free(here);
    RMA_TYPES(CHECK_TYPE)
}
