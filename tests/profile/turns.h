/* Two threads work on neighbouring words, and the first hands over to the second in some way.
 *
 * With the argument `before` it does so before its work, so the two could run at the same time. A pipe,
 * which the profiler does not see, still makes them take turns. With `early` or `late` it hands over
 * after its work, and the second thread comes to wait before or after that. */

#include <assert.h>
#include <string.h>
#include <unistd.h>

#ifndef __cplusplus
#include <stdalign.h>
#endif

alignas(64) static volatile long slots[8]; /* The object. */
static int hidden[2];
static char when;

static void work(int own) {
    for (int step = 0; step < 5000; step++)
        slots[own] = slots[own] + 1; /* The fault. */
}

static void allow(void) { assert(write(hidden[1], "", 1) == 1); }

static void await_leave(void) {
    char byte;
    assert(read(hidden[0], &byte, 1) == 1);
}

static void start_turns(const char *argument) {
    when = argument[0];
    assert(!pipe(hidden));
}

/* `meets` says that giving waits for taking. */
static void take_turn(int own, void (*give)(void), void (*take)(void), int meets) {
    if (own == 0) {
        if (when == 'b')
            give();
        work(0);
        if (when == 'e')
            usleep(10000);
        if (when != 'b')
            give();
        allow();
        return;
    }
    int waits_first = when != 'e' && !meets;
    if (waits_first)
        await_leave();
    take();
    if (!waits_first)
        await_leave();
    work(1);
}

#define IS(way) (!strcmp(argv[1], #way))
