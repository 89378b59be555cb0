/* What the calls of the header need from an implementation. It sees only checked arguments. */
#ifndef MPIX_NOTIFY_WINDOW_H
#define MPIX_NOTIFY_WINDOW_H

#include <stddef.h>
#include <stdint.h>

#include <mpix_notify.h>

#define TRY(call) \
    do { \
        int failure = (call); \
        if (failure != MPI_SUCCESS) return failure; \
    } while (0)

/* One rank's part of a window. */
struct shape {
    int64_t size, disp_unit, ids;
};

struct transfer {
    void *origin;
    int count;
    MPI_Datatype type;
    int target, id;
    size_t offset, bytes;
};

struct implementation {
    /* Collective. After a failure there is nothing to close. */
    int (*open)(MPIX_Notify_win, void *base);
    int (*close)(MPIX_Notify_win);
    int (*put)(MPIX_Notify_win, const struct transfer *);
    int (*get)(MPIX_Notify_win, const struct transfer *);
    /* Takes `count` notifications of the first id that has them, and sets `*index` to its place, or
     * else to -1. If `patient`, it may first wait for about a millisecond. */
    int (*take)(MPIX_Notify_win, int length, const int *ids, int count, int patient, int *index);
};

struct MPIX_Notify_window {
    const struct implementation *implementation;
    void *state;
    /* A duplicate, on which no message is ever sent. */
    MPI_Comm comm;
    int rank, ranks;
    struct shape shapes[];
};

extern const struct implementation mpix_notify_portable, mpix_notify_native;

/* Puts in `value` that of an environment variable, without the blanks around it. */
void mpix_notify_variable(const char *name, char *value, size_t size);

/* Loads Ferrule's library. Returns why it cannot, or NULL. */
const char *mpix_notify_load(void);

/* Prints the cause, calls the communicator's error handler, and returns `error`. */
int mpix_notify_fail(MPI_Comm comm, int error, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Zeroed memory. Its lack ends the job, since the other ranks would wait for this one. */
void *mpix_notify_allocate(MPI_Comm comm, size_t bytes);

#endif
