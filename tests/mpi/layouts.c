/* One-sided calls on seeded datatypes of every constructor. The MPI's own packing is the oracle. */
#include "check.h"

enum { SEEDS = 60, INTS = 1 << 14, CONSTRUCTORS = 12 };
enum call { PUT, GET, ADD, FETCH_ADD, FETCH, REPLACE, CALLS };

/* A datatype of ints, none of which overlap or lie outside its extent. */
static MPI_Datatype derive(uint64_t *state, int constructor, int depth) {
    MPI_Datatype part = depth ? derive(state, draw(state, CONSTRUCTORS), depth - 1) : MPI_INT, made;
    MPI_Aint lower, extent;
    MPI_Type_get_extent(part, &lower, &extent);
    int count = 1 + draw(state, 3), block = 1 + draw(state, 2), order = draw(state, 2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
    int lengths[3] = {2, draw(state, 2), 1}, places[3] = {4, 0, 2}, sizes[2] = {3 + draw(state, 2), 3};
    MPI_Aint bytes[3] = {4 * extent, 0, 2 * extent};
    int kinds[2] = {MPI_DISTRIBUTE_CYCLIC, count == 1 ? MPI_DISTRIBUTE_NONE : MPI_DISTRIBUTE_BLOCK};
    int arguments[2] = {block == 2 ? 2 : MPI_DISTRIBUTE_DFLT_DARG, MPI_DISTRIBUTE_DFLT_DARG}, grid[2] = {2, count == 1 ? 1 : 2};
    switch (constructor) {
    case 0: MPI_Type_contiguous(count, part, &made); break;
    case 1: MPI_Type_vector(count, block, 3, part, &made); break;
    case 2: MPI_Type_create_hvector(count, block, 2 * extent + 4, part, &made); break;
    case 3: MPI_Type_indexed(count, lengths, places, part, &made); break;
    case 4: MPI_Type_create_hindexed(count, lengths, bytes, part, &made); break;
    case 5: MPI_Type_create_indexed_block(count, block, places, part, &made); break;
    case 6: MPI_Type_create_hindexed_block(count, block, bytes, part, &made); break;
    case 7: MPI_Type_create_struct(count, lengths, bytes, (MPI_Datatype[]){part, part, part}, &made); break;
    case 8: MPI_Type_create_subarray(2, sizes, (int[]){count, block}, (int[]){sizes[0] - count, 1}, order, part, &made); break;
    case 9: MPI_Type_create_darray(2 * grid[1], draw(state, 2 * grid[1]), 2, sizes, kinds, arguments, grid, order, part, &made); break;
    case 10: MPI_Type_create_resized(part, lower, extent + 4 * count, &made); break;
    default: MPI_Type_dup(part, &made);
    }
    if (depth) MPI_Type_free(&part);
    return made;
}

static void fill(int *ints, int seed) {
    for (int place = 0; place < INTS; place++) ints[place] = seed + 7 * place;
}

/* Both sides have `shape`, or the origin is a plain list. Every rank makes the same call on the next. */
static void try_call(const struct window *it, enum call call, MPI_Datatype shape, int count, int is_plain) {
    static int mine[INTS], old[INTS], wanted[INTS], wanted_old[INTS], operands[INTS], values[INTS];
    int *own = (int *)it->words, size, position = 0, target = (it->rank + 1) % it->ranks;
    MPI_Type_size(shape, &size);
    int ints = count * size / 4, own_count = is_plain ? ints : count;
    MPI_Datatype type = is_plain ? MPI_INT : shape;
    fill(own, 1), fill(wanted, 1), fill(mine, 1000000), fill(old, -5), fill(wanted_old, -5);
    MPI_Pack(mine, own_count, type, operands, sizeof operands, &position, MPI_COMM_SELF);
    MPI_Pack(own, count, shape, values, sizeof values, &(int){0}, MPI_COMM_SELF);
    if (call == GET || call == FETCH_ADD || call == FETCH) MPI_Unpack(values, position, &(int){0}, wanted_old, own_count, type, MPI_COMM_SELF);
    for (int place = 0; place < ints && call != GET && call != FETCH; place++)
        values[place] = operands[place] + (call == ADD || call == FETCH_ADD ? values[place] : 0);
    MPI_Unpack(values, position, &(int){0}, wanted, count, shape, MPI_COMM_SELF);

    MPI_Win_fence(0, it->win);
#define THERE target, at(it, target, 0), count, shape
    if (call == PUT) MPI_Put(mine, own_count, type, THERE, it->win);
    if (call == GET) MPI_Get(old, own_count, type, THERE, it->win);
    if (call == ADD || call == REPLACE) MPI_Accumulate(mine, own_count, type, THERE, call == ADD ? MPI_SUM : MPI_REPLACE, it->win);
    if (call == FETCH_ADD || call == FETCH)
        MPI_Get_accumulate(mine, own_count, type, old, own_count, type, THERE, call == FETCH ? MPI_NO_OP : MPI_SUM, it->win);
    MPI_Win_fence(0, it->win);
    CHECK(!memcmp(own, wanted, sizeof wanted) && !memcmp(old, wanted_old, sizeof old));
}

/* One datatype reaches three attachments, of which two touch. The program frees it at once. */
static void attachments_are_spanned(void) {
    int memory[12] = {0}, values[6] = {1, 2, 3, 4, 5, 6}, back[12] = {0};
    MPI_Aint own, starts[ranks];
    MPI_Datatype there, apart;
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    for (int start = 0; start < 12; start += start ? 6 : 3) MPI_Win_attach(win, memory + start, 12);
    MPI_Get_address(memory, &own);
    MPI_Allgather(&own, 1, MPI_AINT, starts, 1, MPI_AINT, WORLD);
    MPI_Type_create_hindexed(2, (int[]){2, 4}, (MPI_Aint[]){starts[next] + 40, starts[next] + 4}, MPI_INT, &there);
    MPI_Type_vector(6, 1, 2, MPI_INT, &apart);
    MPI_Type_commit(&there);
    MPI_Type_commit(&apart);
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win);
    MPI_Accumulate(values, 6, MPI_INT, next, 0, 1, there, MPI_SUM, win);
    MPI_Get_accumulate(NULL, 0, MPI_INT, back, 1, apart, next, 0, 1, there, MPI_NO_OP, win);
    MPI_Type_free(&there);
    MPI_Type_free(&apart);
    MPI_Win_unlock(next, win);
    MPI_Win_free(&win);
    CHECK(!memcmp(memory, (int[12]){0, 3, 4, 5, 6, 0, 0, 0, 0, 0, 1, 2}, sizeof memory));
    CHECK(!memcmp(back, (int[12]){1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0}, sizeof back));
}

void check_layouts(void) {
    for (int kind = CREATED; kind <= DYNAMIC; kind++) {
        struct window window = open_window(kind, INTS / 2, 0);
        for (int seed = kind * SEEDS; seed < (kind + 1) * SEEDS; seed++) {
            uint64_t state = (uint64_t)seed;
            MPI_Datatype shape = derive(&state, seed % CONSTRUCTORS, draw(&state, 3));
            MPI_Type_commit(&shape);
            for (int turn = 0; turn < 2; turn++) try_call(&window, draw(&state, CALLS), shape, 1 + draw(&state, 3), turn);
            MPI_Type_free(&shape);
        }
        for (int call = 0; call < CALLS; call++) try_call(&window, call, MPI_INT, INTS, 0);
        close_window(&window);
    }
    attachments_are_spanned();
}
