/* Collectives, short and long, against what each rank can work out alone. */
#include "check.h"

static uint64_t term(int from, int place) { return (uint64_t)(from + 1) * 1000003 + (uint64_t)place; }

static uint64_t sum(int first, int step, int end, int place) {
    uint64_t total = 0;
    for (int from = first; from < end; from += step) total += term(from, place);
    return total;
}

static void run(int count) {
    int all = count * ranks, root = ranks - 1;
    uint64_t *out = malloc(8 * all), *in = calloc(all, 8);
    for (int place = 0; place < all; place++) out[place] = term(rank, place);
#define EXPECT(length, value) \
    for (int place = 0; place < (length); place++) CHECK(in[place] == (value)); \
    memset(in, 0, 8 * all)

    MPI_Bcast(rank == root ? out : in, count, WORD, root, WORLD);
    EXPECT(rank == root ? 0 : count, term(root, place));
    MPI_Scatter(out, count, WORD, in, count, WORD, root, WORLD);
    EXPECT(count, term(root, rank * count + place));
    MPI_Gather(out, count, WORD, in, count, WORD, root, WORLD);
    EXPECT(rank == root ? all : 0, term(place / count, place % count));
    MPI_Allgather(out, count, WORD, in, count, WORD, WORLD);
    EXPECT(all, term(place / count, place % count));
    MPI_Alltoall(out, count, WORD, in, count, WORD, WORLD);
    EXPECT(all, term(place / count, rank * count + place % count));
    MPI_Reduce(out, in, count, WORD, MPI_MAX, 0, WORLD);
    EXPECT(rank == 0 ? count : 0, term(ranks - 1, place));
    MPI_Allreduce(out, in, count, WORD, MPI_SUM, WORLD);
    EXPECT(count, sum(0, 1, ranks, place));
    MPI_Reduce_scatter_block(out, in, count, WORD, MPI_SUM, WORLD);
    EXPECT(count, sum(0, 1, ranks, rank * count + place));
    MPI_Scan(out, in, count, WORD, MPI_SUM, WORLD);
    EXPECT(count, sum(0, 1, rank + 1, place));

    /* Two at once, one of them on every other rank. */
    MPI_Comm half;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Comm_split(WORLD, rank % 2, rank, &half);
    MPI_Iallreduce(out, in, count, WORD, MPI_SUM, half, &requests[0]);
    MPI_Iallreduce(out, in + count, count, WORD, MPI_SUM, WORLD, &requests[1]);
    MPI_Waitall(2, requests, statuses);
    EXPECT(2 * count, place < count ? sum(rank % 2, 2, ranks, place) : sum(0, 1, ranks, place - count));
    MPI_Comm_free(&half);
    free(out);
    free(in);
}

/* Each block's datatype has no gaps, and starts `skip` words after its address, as a slab of an array does.
 * The receivers describe the same words by other datatypes. */
static void run_at_offsets(int count, int skip) {
    int all = count * ranks, ones[ranks], zeros[ranks], blocks[ranks];
    uint64_t *padded = calloc(skip + all, 8), *out = padded + skip, *in = calloc(all, 8);
    MPI_Datatype slab, words, absolute[ranks], plain[ranks];
    for (int place = 0; place < all; place++) out[place] = term(rank, place);
    MPI_Type_create_indexed_block(1, count, &skip, WORD, &slab);
    MPI_Type_contiguous(count, WORD, &words);
    MPI_Type_commit(&slab);
    MPI_Type_commit(&words);

    MPI_Bcast(rank == 0 ? padded : in, rank == 0 ? 1 : count, rank == 0 ? slab : WORD, 0, WORLD);
    EXPECT(rank == 0 ? 0 : count, term(0, place));
    MPI_Scatter(padded, 1, slab, in, count, WORD, 0, WORLD);
    EXPECT(count, term(0, rank * count + place));
    MPI_Gather(padded, 1, slab, in, count, WORD, 0, WORLD);
    EXPECT(rank == 0 ? all : 0, term(place / count, place % count));
    MPI_Allgather(padded, 1, slab, in, 1, words, WORLD);
    EXPECT(all, term(place / count, place % count));
    MPI_Alltoall(padded, 1, slab, in, 1, words, WORLD);
    EXPECT(all, term(place / count, rank * count + place % count));
    for (int to = 0; to < ranks; to++) ones[to] = 1, zeros[to] = 0, blocks[to] = to;
    MPI_Alltoallv(padded, ones, blocks, slab, in, ones, blocks, words, WORLD);
    EXPECT(all, term(place / count, rank * count + place % count));
    for (int to = 0; to < ranks; to++) {
        MPI_Aint address;
        MPI_Get_address(out + to * count, &address);
        MPI_Type_create_hindexed_block(1, count, &address, WORD, &absolute[to]);
        MPI_Type_commit(&absolute[to]);
        plain[to] = words, blocks[to] = 8 * to * count;
    }
    MPI_Alltoallw(MPI_BOTTOM, ones, zeros, absolute, in, ones, blocks, plain, WORLD);
    EXPECT(all, term(place / count, rank * count + place % count));

    for (int to = 0; to < ranks; to++) MPI_Type_free(&absolute[to]);
    MPI_Type_free(&slab);
    MPI_Type_free(&words);
    free(padded);
    free(in);
}

void check_collectives(void) {
    run_at_offsets(1, 3);
    run_at_offsets(300, 1);
    run_at_offsets(40000, 7);
    run(1);
    run(300);
    run(40000);
}
