/* A rank's side of the soak's protocol (src/protocol.rs), and the payloads that all ranks draw alike. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { STEPS = 4, CLASSES = 4, LONGEST = 256 << 10, MOST_ADDS = 600, LEAKED = 4 << 20 };
enum fault { NO_FAULT, CORRUPT, HANG, LEAK };

/* The longest of each kind of message: inline, eager in one frame and in several, and rendezvous. */
static const int LENGTHS[CLASSES] = {16, 1 << 10, 64 << 10, LONGEST};

static int rank, ranks, next, previous, supervisor;
static uint64_t seed, operations, verified_bytes;
static enum fault fault;
static unsigned char noise[2 * LONGEST];

struct piece {
    const unsigned char *bytes;
    int length;
};

/* A number that depends on the step, on the rank that it belongs to, and on its use. */
static uint64_t draw(int owner, int use) {
    uint64_t mixed = seed + ((uint64_t)owner << 32) + (uint64_t)use;
    for (int turn = 0; turn < 3; turn++) mixed = (mixed ^ mixed >> 29) * 6364136223846793005u;
    return mixed ^ mixed >> 32;
}

static struct piece piece(int owner, int use) {
    uint64_t drawn = draw(owner, use);
    return (struct piece){noise + drawn % LONGEST, 1 + (int)(drawn >> 33) % LENGTHS[use % CLASSES]};
}

static int adds(int owner) { return 1 + (int)(draw(owner, 0) % MOST_ADDS); }

static uint64_t sum_of_adds(int owner) {
    uint64_t sum = 0;
    for (int add = 0; add < adds(owner); add++) sum += draw(owner, add);
    return sum;
}

/* What this rank is to put: a copy of its piece, with a wrong bit if that is the fault. */
static unsigned char *to_put(struct piece ours) {
    static unsigned char copy[LONGEST];
    memcpy(copy, ours.bytes, (size_t)ours.length);
    copy[0] ^= fault == CORRUPT;
    return copy;
}

/* A rank that fails stays, so that its report is heard before any other rank's end. */
static void check(int holds, const char *operation) {
    operations++;
    if (holds) return;
    dprintf(supervisor, "{\"Failed\":\"wrong result of %s\"}\n", operation);
    for (char ignored; read(supervisor, &ignored, 1) > 0;) {}
    exit(1);
}

static void check_piece(const void *found, struct piece expected, const char *operation) {
    check(!memcmp(found, expected.bytes, (size_t)expected.length), operation);
    verified_bytes += (uint64_t)expected.length;
}

/* Does each round's steps until it is told to leave. Between rounds it sleeps in `fgets`. */
static void serve(const char *path, void (*step)(void), void (*misbehave)(void)) {
    next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    for (int place = 0; place < 2 * LONGEST; place++) noise[place] = (unsigned char)draw(0, place);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    supervisor = socket(AF_UNIX, SOCK_STREAM, 0);
    if (connect(supervisor, (struct sockaddr *)&address, sizeof address)) perror(path), exit(1);
    FILE *orders = fdopen(supervisor, "r");
    char order[256];
    while (fgets(order, sizeof order, orders) && sscanf(order, "{\"Work\":{\"seed\":%" SCNu64, &seed) == 1) {
        fault = strstr(order, "Corrupt") ? CORRUPT : strstr(order, "Hang") ? HANG : strstr(order, "Leak") ? LEAK : NO_FAULT;
        misbehave();
        operations = verified_bytes = 0;
        for (int done = 0; done < STEPS; done++, seed = draw(ranks, 0)) step();
        dprintf(supervisor, "{\"Worked\":{\"exchanges\":%d,\"operations\":%" PRIu64 ",\"bytes\":%" PRIu64 ",\"losses\":0}}\n",
                STEPS, operations, verified_bytes);
    }
}

static int report_leaving(void) { return dprintf(supervisor, "\"Left\"\n") < 0; }
