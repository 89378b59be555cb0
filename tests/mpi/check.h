/* What the MPI tests share. Each runs on any number of ranks from two, and a failure ends the job. */
#ifndef CHECK_H
#define CHECK_H

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define WORD MPI_UINT64_T
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define CHECK(holds) \
    do { \
        if (!(holds)) fail(__FILE__, __LINE__, #holds); \
    } while (0)

/* `next` and `previous` are this rank's neighbours on a ring. */
extern int rank, ranks, next, previous;

void fail(const char *file, int line, const char *claim);

/* Bytes that depend on `seed` alone, and in which no shift goes unnoticed. The caller frees them. */
unsigned char *pattern(int seed, size_t length);
int is_pattern(const void *bytes, int seed, size_t length);

/* A number below `limit`, from a sequence that `*state` alone decides. */
int draw(uint64_t *state, int limit);

enum kind { CREATED, ALLOCATED, DYNAMIC, SHARED, KINDS };
extern const char *const KIND_NAMES[KINDS];

/* Zeroed words on each rank of `comm`, which may be only the ranks of this host. */
struct window {
    enum kind kind;
    MPI_Comm comm;
    MPI_Win win;
    uint64_t *words;
    MPI_Aint *starts;
    int rank, ranks;
};

/* With `sums_only`, the window has the hints that let an MPI leave its sums to the network. */
struct window open_window(enum kind kind, size_t words, int sums_only);
void close_window(struct window *window);
/* The displacement of a rank's word. */
MPI_Aint at(const struct window *window, int target, size_t word);
/* Inside a passive epoch: completes all ranks' operations, and makes them and our stores visible. */
void settle(const struct window *window);

void check_point_to_point(void);
void check_matching(void);
void check_matched_receives(void);
void check_answers(void);
void check_send_modes(void);
void check_graphs(void);
void check_collectives(void);
void check_datatypes(void);
void check_threads(void);
void check_transfers(void);
void check_atomics(void);
void check_arithmetic(void);
void check_complex(void);
/* These need the layer to serve the windows. */
void check_layouts(void);
void check_bursts(void);
void check_vectors(void);
void check_progress(void);
void check_mistakes(void);
void check_attributes(void);
/* Also for one rank alone, on the model. */
void check_policies(void);
void check_uneven_hosts(void);
void check_changing_sizes(void);
void check_pause(void);
/* The last that a process does before it finalizes. */
void check_late_cancel(void);
/* For a process that has made no window yet. */
void check_notifications(void);
/* For a process that has made no notified window yet, and will make no native one. */
void check_fallback(void);
void make_traffic(const char *kind);

#endif
