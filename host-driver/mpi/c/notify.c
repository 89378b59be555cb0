/* The calls of the header: they check their arguments, and choose and call an implementation. */
#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "window.h"

#define REQUIRE(holds, comm, error, ...) \
    do { \
        if (!(holds)) return mpix_notify_fail(comm, error, __VA_ARGS__); \
    } while (0)
#define REQUIRE_WINDOW(win) \
    REQUIRE(win, MPI_COMM_WORLD, MPI_ERR_WIN, "the window is null; make one with MPIX_Win_create_notify")

/* What a rank brings to the choice of an implementation. */
enum { WANTS_NATIVE = 1, WANTS_PORTABLE = 2, LACKS_LIBRARY = 4, MISSPELT = 8 };

int mpix_notify_fail(MPI_Comm comm, int error, const char *format, ...) {
    char cause[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    fprintf(stderr, "mpix_notify: %s\n", cause);
    MPI_Comm_call_errhandler(comm, error);
    return error;
}

void *mpix_notify_allocate(MPI_Comm comm, size_t bytes) {
    void *memory = calloc(1, bytes);
    if (!memory) {
        fprintf(stderr, "mpix_notify: cannot allocate %zu bytes; free memory\n", bytes);
        MPI_Abort(comm, 1);
    }
    return memory;
}

void mpix_notify_variable(const char *name, char *value, size_t size) {
    const char *text = getenv(name);
    snprintf(value, size, "%s", text ? text + strspn(text, " \t\r\n") : "");
    for (size_t end = strlen(value); end && isspace((unsigned char)value[end - 1]);) value[--end] = 0;
}

static int read_wish(MPI_Info info, char value[static MPI_MAX_INFO_VAL + 1]) {
    char word[16] = "", more;
    int found = 0;
    if (info != MPI_INFO_NULL) MPI_Info_get(info, "mpix_notify", MPI_MAX_INFO_VAL, value, &found);
    if (!found) mpix_notify_variable("FERRULE_NOTIFY", value, MPI_MAX_INFO_VAL + 1);
    if (sscanf(value, "%15s %c", word, &more) == 2) return MISSPELT;
    for (char *letter = word; *letter; letter++) *letter = (char)tolower((unsigned char)*letter);
    if (!strcmp(word, "native")) return WANTS_NATIVE;
    if (!strcmp(word, "portable")) return WANTS_PORTABLE;
    return *word && strcmp(word, "auto") ? MISSPELT : 0;
}

static int choose(MPIX_Notify_win win, MPI_Info info) {
    char wish[MPI_MAX_INFO_VAL + 1] = "";
    int wishes = read_wish(info, wish);
    const char *lack = wishes == WANTS_PORTABLE ? NULL : mpix_notify_load();
    if (lack) wishes |= LACKS_LIBRARY;
    TRY(MPI_Allreduce(MPI_IN_PLACE, &wishes, 1, MPI_INT, MPI_BOR, win->comm));
    int insists = wishes & WANTS_NATIVE;
    REQUIRE(!(wishes & MISSPELT) && !(insists && wishes & WANTS_PORTABLE), win->comm, MPI_ERR_INFO_VALUE,
            "this rank asks for \"%s\"; set the info key mpix_notify or FERRULE_NOTIFY to native, portable or auto, "
            "alike on all ranks", *wish ? wish : "auto");
    REQUIRE(!(insists && wishes & LACKS_LIBRARY), win->comm, MPI_ERR_OTHER,
            "no native implementation: %s; use `ferrule mpirun`, or set FERRULE_NOTIFY_LIBRARY",
            lack ? lack : "another rank cannot load libferrule_mpi.so");
    int portable = wishes & (WANTS_PORTABLE | LACKS_LIBRARY);
    win->implementation = portable ? &mpix_notify_portable : &mpix_notify_native;
    return MPI_SUCCESS;
}

/* All ranks judge all shapes, so that they fail together. */
static int open_window(MPIX_Notify_win win, void *base, struct shape own, MPI_Info info) {
    if (!base && own.size) own.size = -1;
    TRY(MPI_Allgather(&own, 3, MPI_INT64_T, win->shapes, 3, MPI_INT64_T, win->comm));
    for (int rank = 0; rank < win->ranks; rank++) {
        struct shape shape = win->shapes[rank];
        REQUIRE(shape.size >= 0, win->comm, MPI_ERR_SIZE,
                "rank %d gave a negative size or no memory; give a size of 0 for none", rank);
        REQUIRE(shape.disp_unit > 0, win->comm, MPI_ERR_DISP,
                "rank %d gave a displacement unit of %lld; give at least 1", rank, (long long)shape.disp_unit);
        REQUIRE(shape.ids >= 0 && shape.ids <= MPIX_NOTIFY_MAX_IDS, win->comm, MPI_ERR_ARG,
                "rank %d asked for %lld ids; ask for 0 to %d", rank, (long long)shape.ids, MPIX_NOTIFY_MAX_IDS);
    }
    TRY(choose(win, info));
    return win->implementation->open(win, base);
}

static void discard(MPIX_Notify_win *win) {
    MPI_Comm_free(&(*win)->comm);
    free(*win);
    *win = MPIX_NOTIFY_WIN_NULL;
}

int MPIX_Win_create_notify(void *base, MPI_Aint size, int disp_unit, int ids, MPI_Info info,
                           MPI_Comm comm, MPIX_Notify_win *win) {
    int ranks, is_inter;
    MPI_Comm duplicate;
    *win = MPIX_NOTIFY_WIN_NULL;
    TRY(MPI_Comm_test_inter(comm, &is_inter));
    REQUIRE(!is_inter, comm, MPI_ERR_COMM, "a window needs an intracommunicator; use MPI_Intercomm_merge");
    TRY(MPI_Comm_dup(comm, &duplicate));
    MPI_Comm_size(comm, &ranks);
    *win = mpix_notify_allocate(comm, sizeof **win + (size_t)ranks * sizeof(struct shape));
    (*win)->comm = duplicate;
    (*win)->ranks = ranks;
    MPI_Comm_rank(comm, &(*win)->rank);
    int result = open_window(*win, base, (struct shape){size, disp_unit, ids}, info);
    if (result != MPI_SUCCESS) discard(win);
    return result;
}

int MPIX_Win_attach_notify(MPI_Win ordinary, int ids, MPI_Info info, MPIX_Notify_win *win) {
    void *base;
    MPI_Aint *size;
    int *unit, *flavor, found;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Errhandler handler;
    *win = MPIX_NOTIFY_WIN_NULL;
    TRY(MPI_Win_get_attr(ordinary, MPI_WIN_CREATE_FLAVOR, &flavor, &found));
    REQUIRE(*flavor != MPI_WIN_FLAVOR_DYNAMIC, MPI_COMM_WORLD, MPI_ERR_RMA_FLAVOR,
            "a dynamic window has no memory of its own; use MPIX_Win_create_notify on what is attached");
    MPI_Win_get_attr(ordinary, MPI_WIN_BASE, &base, &found);
    MPI_Win_get_attr(ordinary, MPI_WIN_SIZE, &size, &found);
    MPI_Win_get_attr(ordinary, MPI_WIN_DISP_UNIT, &unit, &found);
    MPI_Win_get_group(ordinary, &group);
    int result = MPI_Comm_create_group(MPI_COMM_WORLD, group, 0, &comm);
    MPI_Group_free(&group);
    TRY(result);
    MPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    result = MPIX_Win_create_notify(base, *size, *unit, ids, info, comm, win);
    MPI_Comm_free(&comm);
    return result;
}

int MPIX_Win_free_notify(MPIX_Notify_win *win) {
    REQUIRE_WINDOW(*win);
    int result = (*win)->implementation->close(*win);
    discard(win);
    return result;
}

int MPIX_Win_is_native(MPIX_Notify_win win, int *native) {
    REQUIRE_WINDOW(win);
    *native = win->implementation == &mpix_notify_native;
    return MPI_SUCCESS;
}

static int check_id(MPIX_Notify_win win, int rank, int id) {
    REQUIRE(id >= 0 && id < win->shapes[rank].ids, win->comm, MPI_ERR_ARG,
            "rank %d has %lld notification ids, so none is %d; make the window with more", rank,
            (long long)win->shapes[rank].ids, id);
    return MPI_SUCCESS;
}

/* Checks a transfer, and works out its offset and bytes. */
static int locate(MPIX_Notify_win win, MPI_Aint disp, struct transfer *transfer) {
    int target = transfer->target, count = transfer->count;
    REQUIRE(target >= 0 && target < win->ranks, win->comm, MPI_ERR_RANK,
            "the window has %d ranks, so none is %d; check the target", win->ranks, target);
    REQUIRE(count >= 0, win->comm, MPI_ERR_COUNT, "the count is %d; give at least 0", count);
    REQUIRE(transfer->type != MPI_DATATYPE_NULL, win->comm, MPI_ERR_TYPE, "the datatype is null; give one");
    TRY(check_id(win, target, transfer->id));

    MPI_Count size, lower, extent, start, span;
    TRY(MPI_Type_size_x(transfer->type, &size));
    TRY(MPI_Type_get_extent_x(transfer->type, &lower, &extent));
    TRY(MPI_Type_get_true_extent_x(transfer->type, &start, &span));
    REQUIRE(size == 0 || (start == 0 && span == size && extent == size), win->comm, MPI_ERR_TYPE,
            "the datatype has gaps; pack the data, or move each piece on its own");

    struct shape shape = win->shapes[target];
    int fits = disp >= 0 && disp <= shape.size / shape.disp_unit &&
               (size == 0 || count <= (shape.size - disp * shape.disp_unit) / size);
    REQUIRE(fits, win->comm, MPI_ERR_RMA_RANGE,
            "%d elements of %lld bytes at displacement %lld are outside rank %d's %lld bytes; check both",
            count, (long long)size, (long long)disp, target, (long long)shape.size);
    transfer->offset = (size_t)(disp * shape.disp_unit);
    transfer->bytes = (size_t)(count * size);
    REQUIRE(transfer->origin || !transfer->bytes, win->comm, MPI_ERR_BUFFER, "the origin is null; give a buffer");
    return MPI_SUCCESS;
}

int MPIX_Put_notify(const void *origin, int count, MPI_Datatype type, int target, MPI_Aint disp,
                    int id, MPIX_Notify_win win) {
    REQUIRE_WINDOW(win);
    if (target == MPI_PROC_NULL) return MPI_SUCCESS;
    struct transfer transfer = {(void *)origin, count, type, target, id, 0, 0};
    TRY(locate(win, disp, &transfer));
    return win->implementation->put(win, &transfer);
}

int MPIX_Get_notify(void *origin, int count, MPI_Datatype type, int target, MPI_Aint disp, int id,
                    MPIX_Notify_win win) {
    REQUIRE_WINDOW(win);
    if (target == MPI_PROC_NULL) return MPI_SUCCESS;
    struct transfer transfer = {origin, count, type, target, id, 0, 0};
    TRY(locate(win, disp, &transfer));
    return win->implementation->get(win, &transfer);
}

static int take(MPIX_Notify_win win, int length, const int *ids, int count, int waits, int *index) {
    REQUIRE_WINDOW(win);
    REQUIRE(length > 0, win->comm, MPI_ERR_COUNT, "there is no id to wait for; name at least one");
    REQUIRE(count >= 0, win->comm, MPI_ERR_COUNT, "the count is %d; give at least 0", count);
    for (int place = 0; place < length; place++) TRY(check_id(win, win->rank, ids[place]));
    do {
        TRY(win->implementation->take(win, length, ids, count, waits, index));
        /* The notifier may itself be waiting for this rank's MPI library to move. */
        int never;
        if (*index < 0) TRY(MPI_Iprobe(MPI_ANY_SOURCE, 0, win->comm, &never, MPI_STATUS_IGNORE));
    } while (waits && *index < 0);
    return MPI_SUCCESS;
}

int MPIX_Notify_test(MPIX_Notify_win win, int id, int count, int *flag) {
    int index = -1, result = take(win, 1, &id, count, 0, &index);
    *flag = index == 0;
    return result;
}

int MPIX_Notify_wait(MPIX_Notify_win win, int id, int count) {
    int index;
    return take(win, 1, &id, count, 1, &index);
}

int MPIX_Notify_waitany(MPIX_Notify_win win, int length, const int ids[], int *index) {
    return take(win, length, ids, 1, 1, index);
}
