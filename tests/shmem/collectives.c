#include <complex.h>

#include "check.h"

static long value(int pe, size_t index) { return 1000003L * pe + index; }

static void check_count(long *to, long *from, size_t count) {
    const shmem_team_t all = SHMEM_TEAM_WORLD;
    for (size_t index = 0; index < 2 * pes * (count + pes); index++) from[index] = value(me, index);
    shmem_broadcast(all, to, from, count, pes / 2);
    for (size_t index = 0; index < count; index++) CHECK(to[index] == value(pes / 2, index));
    shmem_fcollect(all, to, from, count);
    for (size_t index = 0; index < pes * count; index++) CHECK(to[index] == value(index / count, index % count));
    shmem_collect(all, to, from, count + me);
    for (size_t pe = 0, at = 0; pe < (size_t)pes; pe++)
        for (size_t index = 0; index < count + pe; index++) CHECK(to[at++] == value(pe, index));
    shmem_alltoall(all, to, from, count);
    for (size_t index = 0; index < pes * count; index++) CHECK(to[index] == value(index / count, me * count + index % count));
    shmem_alltoalls(all, to, from, 1, 2, count);
    for (size_t index = 0; index < pes * count; index++) CHECK(to[index] == value(index / count, 2 * (me * count + index % count)));

    shmem_sum_exscan(all, to, from, count);
    for (size_t index = 0; index < count; index++) CHECK(to[index] == value(me * (me - 1) / 2, me * index));
    shmem_sum_inscan(all, to, from, count);
    for (size_t index = 0; index < count; index++) CHECK(to[index] == value(me * (me + 1) / 2, (me + 1) * index));
    shmem_max_reduce(all, to, from, count);
    for (size_t index = 0; index < count; index++) CHECK(to[index] == value(pes - 1, index));
    shmem_sum_reduce(all, from, from, count);
    for (size_t index = 0; index < count; index++) CHECK(from[index] == value(pes * (pes - 1) / 2, pes * index));
}

#define CHECK_REAL(T, N) \
    { \
        static T from, least, product; \
        from = me == pes - 1 ? (T)-3 : 1; \
        shmem_##N##_min_reduce(SHMEM_TEAM_WORLD, &least, &from, 1); \
        shmem_prod_reduce(SHMEM_TEAM_WORLD, &product, &from, 1); \
        CHECK(least == (pes == 1 || (T)-3 < 1 ? (T)-3 : 1) && product == (T)-3); \
    }

static void check_active_sets(void) {
    static long sync[SHMEM_SYNC_SIZE], from, to, work[SHMEM_REDUCE_MIN_WRKDATA_SIZE];
    int size = (pes + 1) / 2;
    if (me % 2) return;
    from = 1L << me, to = -1;
    shmem_barrier(0, 1, size, sync);
    shmem_broadcast64(&to, &from, 1, size - 1, 0, 1, size, sync);
    CHECK(to == (me == 2 * (size - 1) ? -1 : 1L << 2 * (size - 1)));
    shmem_long_xor_to_all(&to, &from, 1, 0, 1, size, work, sync);
    CHECK(to == (0x5555555555555555 & ((1L << pes) - 1)));
}

void test_collectives(void) {
    const size_t counts[] = {0, 1, 3, 700, 9001}, room = 2 * pes * (9001 + pes) * sizeof(long);
    long *to = shmem_malloc(room), *from = shmem_malloc(room);
    for (int count = 0; count < 5; count++) check_count(to, from, counts[count]);
    shmem_free(to);
    shmem_free(from);

    RMA_TYPES(CHECK_REAL)
    static double complex turn = I, turns;
    shmem_prod_reduce(SHMEM_TEAM_WORLD, &turns, &turn, 1);
    CHECK(turns == (pes % 2 ? I : 1) * (pes / 2 % 2 ? -1 : 1));
    check_active_sets();
}
