/* The soak's MPI program. Each step makes and frees a communicator, datatypes and every kind of window. */
#include <mpix_notify.h>

#include "member.h"

#define WORD MPI_UINT64_T

/* Lower tags find their receives posted, and the others are probed for. */
enum { MESSAGES = 2 * CLASSES };
enum kind { CREATED, ALLOCATED, DYNAMIC, KINDS };
/* A window has a word for atomics, and then bytes that are got and then overwritten. */
enum { DATA = 8, WINDOW = DATA + LONGEST };

static unsigned char inbox[MESSAGES][LONGEST];

static MPI_Datatype bytes_type(int length) {
    MPI_Datatype type;
    MPI_Type_contiguous(length, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    return type;
}

static void trade_messages(MPI_Comm comm) {
    MPI_Request requests[CLASSES + MESSAGES];
    MPI_Status statuses[CLASSES + MESSAGES];
    for (int tag = 0; tag < CLASSES; tag++)
        MPI_Irecv(inbox[tag], LONGEST, MPI_BYTE, tag % 2 ? previous : MPI_ANY_SOURCE, tag, comm, &requests[tag]);
    MPI_Barrier(comm);
    for (int tag = 0; tag < MESSAGES; tag++) {
        struct piece ours = piece(rank, tag);
        (ours.length % 2 ? MPI_Isend : MPI_Issend)(ours.bytes, ours.length, MPI_BYTE, next, tag, comm, &requests[CLASSES + tag]);
    }
    for (int tag = MESSAGES - 1; tag >= CLASSES; tag--) {
        MPI_Message message;
        MPI_Mprobe(previous, tag, comm, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(inbox[tag], LONGEST, MPI_BYTE, &message, MPI_STATUS_IGNORE);
    }
    MPI_Waitall(CLASSES + MESSAGES, requests, statuses);
    for (int tag = 0; tag < MESSAGES; tag++) check_piece(inbox[tag], piece(previous, tag), "a receive");

    uint64_t sum = draw(rank, 0);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, WORD, MPI_SUM, comm);
    for (int other = 0; other < ranks; other++) sum -= draw(other, 0);
    check(sum == 0, "a reduction");
}

/* Gets from, adds to and puts into the next rank's window, in which `start` is the first byte. */
static void access_next(MPI_Win win, MPI_Aint start, int use) {
    static uint64_t addends[MOST_ADDS];
    struct piece shown = piece(next, use), ours = piece(rank, use + 1);
    uint64_t sum = sum_of_adds(rank), swapped = ~sum, found;
    MPI_Win_lock(use % 2 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, next, 0, win);
    MPI_Get(inbox[0], shown.length, MPI_BYTE, next, start + DATA, shown.length, MPI_BYTE, win);
    for (int add = 0; add < adds(rank); add++, operations++) {
        addends[add] = draw(rank, add);
        MPI_Accumulate(&addends[add], 1, WORD, next, start, 1, WORD, MPI_SUM, win);
    }
    MPI_Compare_and_swap(&swapped, &sum, &found, WORD, next, start, win);
    MPI_Win_flush(next, win);
    check_piece(inbox[0], shown, "a get");
    check(found == sum, "accumulates");

    MPI_Datatype type = bytes_type(ours.length);
    MPI_Request request;
    MPI_Rput(to_put(ours), ours.length, MPI_BYTE, next, start + DATA, 1, type, win, &request);
    MPI_Type_free(&type);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_unlock(next, win);
}

static void use_window(MPI_Comm comm, enum kind kind) {
    unsigned char *own = malloc(WINDOW), *base = own;
    MPI_Aint start = 0;
    MPI_Win win;
    if (kind == CREATED) MPI_Win_create(base, WINDOW, 1, MPI_INFO_NULL, comm, &win);
    if (kind == ALLOCATED) MPI_Win_allocate(WINDOW, 1, MPI_INFO_NULL, comm, &base, &win);
    if (kind == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &win);
        MPI_Win_attach(win, base, WINDOW);
        MPI_Get_address(base, &start);
    }
    int use = MESSAGES + (int)(draw(ranks, (int)kind) % CLASSES);
    struct piece shown = piece(rank, use);
    memset(base, 0, WINDOW);
    memcpy(base + DATA, shown.bytes, (size_t)shown.length);
    MPI_Sendrecv_replace(&start, 1, MPI_AINT, previous, 0, next, 0, comm, MPI_STATUS_IGNORE);
    access_next(win, start, use);
    MPI_Win_fence(0, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    check_piece(base + DATA, piece(previous, use + 1), "a put");
    check(*(uint64_t *)base == ~sum_of_adds(previous), "a compare-and-swap");
    if (kind == DYNAMIC) MPI_Win_detach(win, base);
    MPI_Win_free(&win);
    free(own);
}

static void notify_next(MPI_Comm comm) {
    int use = 2 * MESSAGES + (int)(draw(ranks, KINDS) % CLASSES), is_native;
    struct piece ours = piece(rank, use);
    unsigned char *base = calloc(1, LONGEST);
    MPIX_Notify_win win;
    MPIX_Win_create_notify(base, LONGEST, 1, 2, MPI_INFO_NULL, comm, &win);
    MPIX_Win_is_native(win, &is_native);
    check(is_native, "asking for the native notified RMA");
    MPIX_Put_notify(ours.bytes, ours.length, MPI_BYTE, next, 0, 0, win);
    MPIX_Notify_wait(win, 0, 1);
    check_piece(base, piece(previous, use), "a notified put");
    MPIX_Get_notify(inbox[0], ours.length, MPI_BYTE, next, 0, 1, win);
    check_piece(inbox[0], ours, "a notified get");
    MPIX_Notify_wait(win, 1, 1);
    MPIX_Win_free_notify(&win);
    free(base);
}

static void step(void) {
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    trade_messages(comm);
    for (enum kind kind = 0; kind < KINDS; kind++) use_window(comm, kind);
    notify_next(comm);
    MPI_Comm_free(&comm);
}

static void misbehave(void) {
    if (fault == HANG) MPI_Recv(inbox, 1, MPI_BYTE, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (fault == LEAK) {
        MPI_Win win;
        void *base;
        MPI_Win_allocate(LEAKED, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
        memset(base, 1, LEAKED);
    }
}

int main(int count, char **arguments) {
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    serve(arguments[1], step, misbehave);
    return MPI_Finalize() || report_leaving();
}
