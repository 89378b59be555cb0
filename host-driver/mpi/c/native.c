/* Notified RMA as one Ferrule operation, through libferrule_mpi.so.
 *
 * That library knows nothing of MPI, so one build serves every MPI's ABI; MPI only introduces the
 * ranks to each other. The windows of one group of ranks share that introduction. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "window.h"

/* `Calls` in src/exports.rs, which documents them. Those that return an int return 0 on success. */
static const struct {
    const char *(*error)(void);
    int (*join)(uint32_t rank, uint32_t ranks, int (*all_gather)(void *, const void *, void *, size_t),
                void *context, void **nic);
    void (*leave)(void *nic);
    int (*open)(void *nic, void *base, size_t size, size_t ids, void **window, uint64_t *key);
    int (*flush)(void *window);
    void (*close)(void *window);
    int (*put)(void *window, const void *origin, size_t bytes, uint32_t rank, uint64_t key, size_t offset, uint16_t id);
    int (*get)(void *window, void *origin, size_t bytes, uint32_t rank, uint64_t key, size_t offset, uint16_t id);
    int (*take)(void *window, const int *ids, size_t length, uint64_t count, int patient, int *index);
} *ferrule;

struct nic {
    struct nic *next;
    void *handle;
    MPI_Group group;
    /* The same on every rank of the group, and unlike that of its other NICs. */
    int serial;
    int windows;
};

struct native {
    struct nic *nic;
    void *window;
    uint64_t keys[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct nic *nics;
static int last_serial;
static char load_failure[512];

static void load(void) {
    char path[4096];
    mpix_notify_variable("FERRULE_NOTIFY_LIBRARY", path, sizeof path);
    void *library = dlopen(*path ? path : "libferrule_mpi.so", RTLD_NOW);
    if (library) ferrule = dlsym(library, "FERRULE_NOTIFY_V1");
    if (!ferrule) snprintf(load_failure, sizeof load_failure, "%s", dlerror());
}

const char *mpix_notify_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return ferrule ? NULL : load_failure;
}

static int check(MPIX_Notify_win win, int failed) {
    return failed ? mpix_notify_fail(win->comm, MPI_ERR_OTHER, "%s", ferrule->error()) : MPI_SUCCESS;
}

/* Collective. Whether any rank has failed. */
static int any(MPI_Comm comm, int failed) {
    return MPI_Allreduce(MPI_IN_PLACE, &failed, 1, MPI_INT, MPI_LOR, comm) != MPI_SUCCESS || failed;
}

/* Collective. Fails everywhere if any rank has. */
static int check_all(MPIX_Notify_win win, int failed) {
    if (!any(win->comm, failed)) return MPI_SUCCESS;
    if (failed) return check(win, failed);
    return mpix_notify_fail(win->comm, MPI_ERR_OTHER, "another rank has failed; see its output");
}

struct meeting {
    MPI_Comm comm;
    int is_off;
};

/* A rank that has failed says so in `check_all`, which meets the others' `any` here. */
static int all_gather(void *context, const void *own, void *all, size_t bytes) {
    struct meeting *meeting = context;
    meeting->is_off = any(meeting->comm, 0);
    return meeting->is_off || MPI_Allgather(own, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, meeting->comm);
}

static struct nic *hold(MPI_Group group) {
    pthread_mutex_lock(&lock);
    struct nic *nic = nics;
    for (int likeness; nic; nic = nic->next) {
        MPI_Group_compare(group, nic->group, &likeness);
        if (likeness == MPI_IDENT) break;
    }
    if (nic) nic->windows++;
    pthread_mutex_unlock(&lock);
    return nic;
}

static void release(struct nic *nic) {
    pthread_mutex_lock(&lock);
    int is_last = --nic->windows == 0;
    struct nic **link = &nics;
    while (*link != nic) link = &(*link)->next;
    if (is_last) *link = nic->next;
    pthread_mutex_unlock(&lock);
    if (!is_last) return;
    ferrule->leave(nic->handle);
    MPI_Group_free(&nic->group);
    free(nic);
}

static int open_nic(MPIX_Notify_win win, struct nic **opened) {
    struct meeting meeting = {win->comm, 0};
    int serial = __atomic_add_fetch(&last_serial, 1, __ATOMIC_RELAXED);
    TRY(MPI_Bcast(&serial, 1, MPI_INT, 0, win->comm));
    void *handle = NULL;
    int failed = ferrule->join((uint32_t)win->rank, (uint32_t)win->ranks, all_gather, &meeting, &handle);
    int result = meeting.is_off ? check(win, failed) : check_all(win, failed);
    if (result != MPI_SUCCESS) {
        if (handle) ferrule->leave(handle);
        return result;
    }
    struct nic *nic = *opened = mpix_notify_allocate(win->comm, sizeof *nic);
    *nic = (struct nic){.handle = handle, .serial = serial, .windows = 1};
    MPI_Comm_group(win->comm, &nic->group);
    pthread_mutex_lock(&lock);
    nic->next = nics;
    nics = nic;
    pthread_mutex_unlock(&lock);
    return MPI_SUCCESS;
}

/* Other threads may be opening or closing the group's NIC, so the ranks compare what they found. */
static int find_nic(MPIX_Notify_win win, struct nic **found) {
    MPI_Group group;
    MPI_Comm_group(win->comm, &group);
    *found = hold(group);
    MPI_Group_free(&group);
    int serial = *found ? (*found)->serial : 0, bounds[2] = {serial, -serial};
    int result = MPI_Allreduce(MPI_IN_PLACE, bounds, 2, MPI_INT, MPI_MAX, win->comm);
    if (result == MPI_SUCCESS && serial && bounds[0] == -bounds[1]) return MPI_SUCCESS;
    if (*found) release(*found);
    return result == MPI_SUCCESS ? open_nic(win, found) : result;
}

static void discard(struct native *state) {
    if (state->window) ferrule->close(state->window);
    release(state->nic);
    free(state);
}

static int open_native(MPIX_Notify_win win, void *base) {
    struct nic *nic;
    TRY(find_nic(win, &nic));
    struct shape own = win->shapes[win->rank];
    struct native *state = mpix_notify_allocate(win->comm, sizeof *state + 8 * (size_t)win->ranks);
    uint64_t key;
    state->nic = nic;
    int result = check_all(win, ferrule->open(nic->handle, base, (size_t)own.size, (size_t)own.ids, &state->window, &key));
    if (result == MPI_SUCCESS) result = MPI_Allgather(&key, 1, MPI_UINT64_T, state->keys, 1, MPI_UINT64_T, win->comm);
    if (result == MPI_SUCCESS) win->state = state;
    else discard(state);
    return result;
}

static int close_native(MPIX_Notify_win win) {
    struct native *state = win->state;
    int result = check_all(win, ferrule->flush(state->window));
    discard(state);
    return result;
}

static int put(MPIX_Notify_win win, const struct transfer *it) {
    struct native *state = win->state;
    return check(win, ferrule->put(state->window, it->origin, it->bytes, (uint32_t)it->target,
                                   state->keys[it->target], it->offset, (uint16_t)it->id));
}

static int get(MPIX_Notify_win win, const struct transfer *it) {
    struct native *state = win->state;
    return check(win, ferrule->get(state->window, it->origin, it->bytes, (uint32_t)it->target,
                                   state->keys[it->target], it->offset, (uint16_t)it->id));
}

static int take(MPIX_Notify_win win, int length, const int *ids, int count, int patient, int *index) {
    struct native *state = win->state;
    return check(win, ferrule->take(state->window, ids, (size_t)length, (uint64_t)count, patient, index));
}

const struct implementation mpix_notify_native = {open_native, close_native, put, get, take};
