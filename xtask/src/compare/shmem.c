/* OpenSHMEM on two PEs. Prints a name and a figure for each row, after checking its data. */
#include <shmem.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>

enum { TABLE = 1 << 22, LONG_PUT = 1 << 17, ROUND = 1024 };
static const double SECONDS = 0.2;

static int me, other;
static long *table, *word;
/* What a row has done, and whether PE 0 has had enough. */
static long steps, is_over;
static uint64_t state;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void require(int truth, const char *what) {
    if (truth) return;
    fprintf(stderr, "PE %d: %s is wrong\n", me, what);
    shmem_global_exit(1);
}

static long original(int pe, size_t index) { return 3 * (long)index + pe; }

static size_t draw(void) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % TABLE;
}

/* Seconds for each step, when the first `pes` PEs take them. Both take the same number. */
static double measure(int pes, long per_round, void (*step)(void)) {
    double spent = 0;
    steps = is_over = 0, state = me;
    for (long rounds = 1; !is_over; rounds += rounds / 2 + 1) {
        shmem_barrier_all();
        double start = now();
        for (long last = steps + rounds * per_round; steps < last; steps++)
            if (me < pes) step();
        shmem_quiet();
        spent += now() - start;
        shmem_barrier_all();
        if (me == 0) shmem_long_p(&is_over, is_over = spent >= SECONDS, other);
        shmem_barrier_all();
    }
    return spent / steps;
}

static void report(const char *name, double figure) {
    shmem_barrier_all();
    if (me == 0) printf("%s %g\n", name, figure);
}

static void put(void) { shmem_long_p(word, steps, other), shmem_quiet(); }
static void get(void) { require(shmem_long_g(table + steps % 64, other) == original(other, steps % 64), "a get"); }
static void fetch_add(void) { require(shmem_long_atomic_fetch_add(word + 1, 1, other) == steps, "a ticket"); }
static void add(void) { shmem_long_atomic_add(table + draw(), 1, other); }

static void gather(void) {
    static long found[ROUND], wanted[ROUND];
    for (int place = 0; place < ROUND; place++) {
        size_t index = draw();
        shmem_long_get_nbi(found + place, table + index, 1, other);
        wanted[place] = original(other, index);
    }
    shmem_quiet();
    for (int place = 0; place < ROUND; place++) require(found[place] == wanted[place], "a gathered word");
}

static void long_put(void) {
    table[LONG_PUT] = steps;
    shmem_long_put(table, table + LONG_PUT, LONG_PUT, other);
    shmem_quiet();
}

static void reduce(void) {
    static long sync[2][SHMEM_REDUCE_SYNC_SIZE], work[2][SHMEM_REDUCE_MIN_WRKDATA_SIZE + 1];
    static int is_ready;
    for (int index = 0; !is_ready && index < 2 * SHMEM_REDUCE_SYNC_SIZE; index++) sync[index % 2][index / 2] = SHMEM_SYNC_VALUE;
    if (!is_ready++) shmem_barrier_all();
    int turn = steps % 2;
    word[2 + turn] = steps + me;
    shmem_long_sum_to_all(word + 4 + turn, word + 2 + turn, 1, 0, 0, 2, work[turn], sync[turn]);
    require(word[4 + turn] == 2 * steps + 1, "a sum");
}

int main(void) {
    shmem_init();
    me = shmem_my_pe(), other = 1 - me;
    table = shmem_malloc(TABLE * sizeof *table), word = shmem_calloc(6, sizeof *word);
    require(shmem_n_pes() == 2 && table && word, "the job");
    for (size_t index = 0; index < TABLE; index++) table[index] = original(me, index);

    report("put-quiet", 1e6 * measure(1, 16, put));
    require(me == 0 || *word == steps - 1, "the last put");
    report("get", 1e6 * measure(1, 16, get));
    report("fetch-add", 1e6 * measure(1, 16, fetch_add));
    report("gather", 2e-6 * ROUND / measure(2, 1, gather));

    report("histogram", 2e-6 / measure(2, ROUND, add));
    state = other;
    for (long step = 0; step < steps; step++) table[draw()]--;
    for (size_t index = 0; index < TABLE; index++) require(table[index] == original(me, index), "a bin");

    report("bandwidth", 1e-9 * sizeof *table * LONG_PUT / measure(1, 1, long_put));
    for (size_t index = 0; me == 1 && index < LONG_PUT; index++)
        require(table[index] == (index ? original(0, LONG_PUT + index) : steps - 1), "a long put");
    report("barrier", 1e6 * measure(2, 16, shmem_barrier_all));
    report("reduction", 1e6 * measure(2, 16, reduce));
    shmem_finalize();
}
