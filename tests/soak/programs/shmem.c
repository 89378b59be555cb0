/* The soak's OpenSHMEM program. Each step makes and frees a team, a context and blocks of the heap. */
#include <shmem.h>

#include "member.h"

/* Its words are for atomics and a signal, and its bytes are got and then overwritten. */
struct block {
    uint64_t sum, signal;
    unsigned char bytes[LONGEST];
};

static struct block global;
static unsigned char inbox[LONGEST];
static long lock, turns;

static void access_next(shmem_ctx_t context, struct block *block, int use) {
    struct piece shown = piece(rank, use), theirs = piece(next, use), ours = piece(rank, use + 1);
    memset(block, 0, sizeof *block);
    memcpy(block->bytes, shown.bytes, (size_t)shown.length);
    shmem_barrier_all();

    shmem_ctx_getmem_nbi(context, inbox, block->bytes, (size_t)theirs.length, next);
    for (int add = 0; add < adds(rank); add++, operations++)
        shmem_ctx_uint64_atomic_add(context, &block->sum, draw(rank, add), next);
    shmem_ctx_quiet(context);
    check_piece(inbox, theirs, "a get");
    uint64_t sum = sum_of_adds(rank);
    check(shmem_ctx_uint64_atomic_compare_swap(context, &block->sum, sum, ~sum, next) == sum, "atomic adds");

    size_t length = (size_t)ours.length, half = length / 2;
    unsigned char *bytes = to_put(ours);
    shmem_ctx_putmem(context, block->bytes, bytes, half, next);
    shmem_ctx_fence(context);
    shmem_ctx_putmem_signal(context, block->bytes + half, bytes + half, length - half, &block->signal, 1, SHMEM_SIGNAL_ADD, next);
    check(shmem_signal_wait_until(&block->signal, SHMEM_CMP_NE, 0) == 1, "a signal");
    check_piece(block->bytes, piece(previous, use + 1), "a put");
    check(block->sum == ~sum_of_adds(previous), "a compare-and-swap");
}

static void meet(shmem_team_t team, struct block *block) {
    struct piece root = piece(0, (int)(draw(ranks, 1) % CLASSES));
    if (rank == 0) memcpy(global.bytes, root.bytes, (size_t)root.length);
    global.sum = draw(rank, 0);
    shmem_team_sync(team);
    shmem_broadcastmem(team, block->bytes, global.bytes, (size_t)root.length, 0);
    check_piece(block->bytes, root, "a broadcast");
    shmem_uint64_sum_reduce(team, &block->sum, &global.sum, 1);
    for (int other = 0; other < ranks; other++) block->sum -= draw(other, 0);
    check(block->sum == 0, "a reduction");

    static long steps;
    shmem_set_lock(&lock);
    shmem_long_p(&turns, shmem_long_g(&turns, 0) + 1, 0);
    shmem_clear_lock(&lock);
    shmem_barrier_all();
    check(shmem_long_g(&turns, 0) == ++steps * ranks, "a lock");
}

static void step(void) {
    shmem_team_t team;
    shmem_ctx_t context;
    shmem_team_config_t config = {.num_contexts = 1};
    check(!shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, ranks, &config, SHMEM_TEAM_NUM_CONTEXTS, &team), "a split");
    check(!shmem_team_create_ctx(team, 0, &context), "making a context");
    /* It moves the block about the heap. */
    void *spacer = shmem_malloc((size_t)piece(ranks, CLASSES - 1).length);
    struct block *block = shmem_malloc(sizeof *block);
    check(spacer && block, "an allocation");
    shmem_free(spacer);
    for (int use = 0; use < CLASSES; use++) {
        uint64_t way = draw(ranks, use);
        access_next(way & 1 ? context : SHMEM_CTX_DEFAULT, way & 2 ? block : &global, use);
    }
    meet(team, block);
    shmem_free(block);
    shmem_ctx_destroy(context);
    shmem_team_destroy(team);
}

static void misbehave(void) {
    if (fault == HANG) shmem_signal_wait_until(&global.signal, SHMEM_CMP_EQ, 2);
    if (fault == LEAK) memset(shmem_malloc(LEAKED), 1, LEAKED);
}

int main(int count, char **arguments) {
    shmem_init();
    rank = shmem_my_pe(), ranks = shmem_n_pes();
    serve(arguments[count - 1], step, misbehave);
    shmem_finalize();
    return report_leaving();
}
