/* usage: checks GROUP...                 runs groups of tests, of which only the last may be late-cancel
 *        checks traffic KIND             makes traffic on one kind of window, for the NICs to count
 * Prints "passed" once every rank has. */
#include "check.h"

int rank, ranks, next, previous;

static const struct {
    const char *name;
    void (*check)(void);
} GROUPS[] = {
    {"point-to-point", check_point_to_point}, {"matching", check_matching},
    {"collectives", check_collectives},       {"datatypes", check_datatypes},
    {"threads", check_threads},               {"transfers", check_transfers},
    {"atomics", check_atomics},               {"notifications", check_notifications},
    {"fallback", check_fallback},             {"matched-receives", check_matched_receives},
    {"send-modes", check_send_modes},         {"graphs", check_graphs},
    {"arithmetic", check_arithmetic},         {"complex", check_complex},
    {"uneven-hosts", check_uneven_hosts},     {"changing-sizes", check_changing_sizes},
    {"pause", check_pause},                   {"layouts", check_layouts},
    {"bursts", check_bursts},                 {"progress", check_progress},
    {"mistakes", check_mistakes},             {"attributes", check_attributes},
    {"policies", check_policies},             {"answers", check_answers},
    {"vectors", check_vectors},
};

void fail(const char *file, int line, const char *claim) {
    fprintf(stderr, "rank %d of %d, %s:%d: not true: %s\n", rank, ranks, file, line, claim);
    MPI_Abort(WORLD, 1);
    exit(1);
}

unsigned char *pattern(int seed, size_t length) {
    unsigned char *bytes = malloc(length + 1);
    uint64_t state = (uint64_t)seed;
    CHECK(bytes);
    for (size_t place = 0; place < length; place++) bytes[place] = (unsigned char)(draw(&state, 1 << 30) >> 22);
    return bytes;
}

int is_pattern(const void *bytes, int seed, size_t length) {
    unsigned char *expected = pattern(seed, length);
    int is_same = !memcmp(bytes, expected, length);
    free(expected);
    return is_same;
}

int draw(uint64_t *state, int limit) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (int)((*state >> 33) % (uint64_t)limit);
}

static void run(const char *name) {
    int group = 0;
    while (group < COUNT(GROUPS) && strcmp(GROUPS[group].name, name)) group++;
    CHECK(group < COUNT(GROUPS));
    GROUPS[group].check();
    MPI_Barrier(WORLD);
}

int main(int argc, char **argv) {
    /* An MPI takes other paths for threads, so only their tests ask for them. */
    int level = MPI_THREAD_SINGLE, granted;
    for (int place = 1; place < argc; place++)
        if (!strcmp(argv[place], "threads")) level = MPI_THREAD_MULTIPLE;
    MPI_Init_thread(&argc, &argv, level, &granted);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    CHECK(argc > 1 && (ranks > 1 || !strcmp(argv[1], "policies")) && granted >= level);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;
    int ends_late = !strcmp(argv[argc - 1], "late-cancel");
    if (argc == 3 && !strcmp(argv[1], "traffic")) make_traffic(argv[2]);
    else for (int place = 1; place < argc - ends_late; place++) run(argv[place]);
    if (ends_late) check_late_cancel();
    else MPI_Barrier(WORLD);
    if (rank == 0) puts("passed");
    return MPI_Finalize();
}
