/* A matched receive does all that a plain one does: for every datatype, length and send mode. */
#include <malloc.h>

#include "check.h"

enum { UNTOUCHED = -1 };

static MPI_Message probe(int waits, int source, int tag, MPI_Comm comm) {
    MPI_Message message;
    if (waits) MPI_Mprobe(source, tag, comm, &message, MPI_STATUS_IGNORE);
    for (int found = waits; !found;) MPI_Improbe(source, tag, comm, &found, &message, MPI_STATUS_IGNORE);
    return message;
}

/* Room for `room` numbers in every other place takes `count`. The datatype is freed as early as it may be. */
static void numbers_spread(int count, int room, int waits, int is_synchronous) {
    int *out = (int *)pattern(rank, 4 * count), *expected = (int *)pattern(previous, 4 * count);
    int *in = memset(malloc(8 * room), UNTOUCHED, 8 * room), elements;
    MPI_Request send, receive;
    MPI_Status status;
    MPI_Datatype spread;
    MPI_Type_vector(room, 1, 2, MPI_INT, &spread);
    MPI_Type_commit(&spread);
    (is_synchronous ? MPI_Issend : MPI_Isend)(out, count, MPI_INT, next, 5, WORLD, &send);
    MPI_Message message = probe(waits, waits ? previous : MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD);
    if (waits) MPI_Mrecv(in, 1, spread, &message, &status);
    else MPI_Imrecv(in, 1, spread, &message, &receive);
    MPI_Type_free(&spread);
    CHECK(message == MPI_MESSAGE_NULL);
    if (!waits) MPI_Wait(&receive, &status);
    MPI_Get_count(&status, MPI_INT, &elements);
    CHECK(status.MPI_SOURCE == previous && status.MPI_TAG == 5 && elements == count);
    for (int place = 0; place < 2 * room; place++)
        CHECK(in[place] == (place % 2 || place / 2 >= count ? UNTOUCHED : expected[place / 2]));
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    free(out);
    free(expected);
    free(in);
}

/* Two messages with one envelope are probed, and a third is not. All are received in reverse. */
static void each_handle_has_its_own_message(void) {
    int out[3] = {10, 11, 12}, in[3], is_done;
    MPI_Request sends[3];
    MPI_Message messages[2];
    for (int place = 0; place < 3; place++) MPI_Issend(&out[place], 1, MPI_INT, next, place / 2, WORLD, &sends[place]);
    for (int place = 0; place < 2; place++) messages[place] = probe(place, previous, 0, WORLD);
    MPI_Recv(&in[2], 1, MPI_INT, previous, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&sends[2], MPI_STATUS_IGNORE);
    /* A probe is no receive. */
    MPI_Test(&sends[0], &is_done, MPI_STATUS_IGNORE);
    CHECK(!is_done);
    MPI_Barrier(WORLD);
    for (int place = 1; place >= 0; place--) MPI_Mrecv(&in[place], 1, MPI_INT, &messages[place], MPI_STATUS_IGNORE);
    MPI_Waitall(2, sends, (MPI_Status[2]){0});
    CHECK(!memcmp(in, out, sizeof in));
}

enum start { IMMEDIATE, PERSISTENT, TOGETHER, STARTS };

/* Two synchronous sends have one envelope. The later is received first, and it alone completes. */
static void each_send_has_its_own_answer(enum start start, int count, int probes) {
    int *out = (int *)pattern(rank, 8 * count), *in = malloc(8 * count + 1), is_done;
    MPI_Request sends[2];
    MPI_Message messages[2];
    for (int place = 0; place < 2; place++) {
        (start == IMMEDIATE ? MPI_Issend : MPI_Ssend_init)(out + place * count, count, MPI_INT, next, 6, WORLD, &sends[place]);
        if (start == PERSISTENT) MPI_Start(&sends[place]);
    }
    if (start == TOGETHER) MPI_Startall(2, sends);
    for (int place = 0; place < probes; place++) messages[place] = probe(1, previous, 6, WORLD);
    if (probes == 2) MPI_Mrecv(in + count, count, MPI_INT, &messages[1], MPI_STATUS_IGNORE);
    else MPI_Recv(in + count, count, MPI_INT, previous, 6, WORLD, MPI_STATUS_IGNORE);
    int index;
    MPI_Waitany(2, sends, &index, MPI_STATUS_IGNORE);
    MPI_Test(&sends[0], &is_done, MPI_STATUS_IGNORE);
    CHECK(index == 1 && !is_done);
    MPI_Barrier(WORLD);
    MPI_Mrecv(in, count, MPI_INT, &messages[0], MPI_STATUS_IGNORE);
    MPI_Wait(&sends[0], MPI_STATUS_IGNORE);
    CHECK(is_pattern(in, previous, 8 * count));
    for (int place = 0; start != IMMEDIATE && place < 2; place++) MPI_Request_free(&sends[place]);
    free(out);
    free(in);
}

/* The later send blocks, and the earlier is received only once that has returned. */
static void a_blocking_send_has_its_own_answer(void) {
    int first = 1, second = 2, is_done;
    MPI_Request send;
    MPI_Message message;
    if (rank == 0) {
        MPI_Issend(&first, 1, MPI_INT, 1, 6, WORLD, &send);
        MPI_Ssend(&second, 1, MPI_INT, 1, 6, WORLD);
        MPI_Test(&send, &is_done, MPI_STATUS_IGNORE);
        CHECK(!is_done);
    }
    if (rank == 1) message = probe(1, 0, 6, WORLD), MPI_Recv(&first, 1, MPI_INT, 0, 6, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    if (rank == 0) MPI_Wait(&send, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Mrecv(&second, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
    CHECK(rank != 1 || (first == 2 && second == 1));
}

static void a_long_message_is_truncated(int waits) {
    int out[4] = {1, 2, 3, 4}, in[3] = {0, 0, UNTOUCHED}, code, class;
    MPI_Request send, receive;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Isend(out, 4, MPI_INT, next, 7, WORLD, &send);
    MPI_Message message = probe(waits, previous, 7, WORLD);
    if (waits) code = MPI_Mrecv(in, 2, MPI_INT, &message, MPI_STATUS_IGNORE);
    else if (!(code = MPI_Imrecv(in, 2, MPI_INT, &message, &receive))) code = MPI_Wait(&receive, MPI_STATUS_IGNORE);
    MPI_Error_class(code, &class);
    CHECK(class == MPI_ERR_TRUNCATE && in[2] == UNTOUCHED);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
}

static void no_process_sends_nothing(int waits) {
    int in = UNTOUCHED, count;
    MPI_Request receive;
    MPI_Status status;
    MPI_Message message = probe(waits, MPI_PROC_NULL, 8, WORLD);
    CHECK(message == MPI_MESSAGE_NO_PROC);
    if (waits) MPI_Mrecv(&in, 1, MPI_INT, &message, &status);
    else MPI_Imrecv(&in, 1, MPI_INT, &message, &receive), MPI_Wait(&receive, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK(message == MPI_MESSAGE_NULL && status.MPI_SOURCE == MPI_PROC_NULL && count == 0 && in == UNTOUCHED);
}

static void a_message_outlives_its_communicator(void) {
    MPI_Comm comm;
    MPI_Request send;
    int in;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Isend(&rank, 1, MPI_INT, next, 9, comm, &send);
    MPI_Message message = probe(1, previous, 9, comm);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    MPI_Comm_free(&comm);
    MPI_Mrecv(&in, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
    CHECK(in == previous);
}

/* Open MPI by itself loses over 100 bytes with each. */
static void received_messages_take_no_memory(void) {
    enum { WARMING = 200, MESSAGES = 2000 };
    size_t before = 0;
    for (int out = -WARMING, in; out < MESSAGES; out++) {
        if (out == 0) before = mallinfo2().uordblks;
        MPI_Request send;
        MPI_Isend(&out, 1, MPI_INT, rank, 9, WORLD, &send);
        MPI_Message message = probe(out & 1, rank, 9, WORLD);
        MPI_Mrecv(&in, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        CHECK(in == out);
    }
    CHECK(mallinfo2().uordblks < before + 50 * MESSAGES);
}

void check_matched_receives(void) {
    static const int SHAPES[][2] = {{2, 2}, {0, 4}, {3, 5}, {3000, 3000}, {50000, 50001}};
    for (int waits = 0; waits < 2; waits++) {
        for (int choice = 0; choice < 2 * COUNT(SHAPES); choice++)
            numbers_spread(SHAPES[choice / 2][0], SHAPES[choice / 2][1], waits, choice % 2);
        a_long_message_is_truncated(waits);
        no_process_sends_nothing(waits);
    }
    each_handle_has_its_own_message();
    a_message_outlives_its_communicator();
    received_messages_take_no_memory();
}

/* More are unanswered than the NIC's queue holds. */
static void many_sends_have_their_answers(void) {
    enum { SENDS = 5000 };
    static MPI_Request sends[SENDS];
    static MPI_Status statuses[SENDS];
    static int out[SENDS];
    for (int place = 0; place < SENDS; place++) out[place] = place, MPI_Issend(&out[place], 1, MPI_INT, next, 6, WORLD, &sends[place]);
    for (int place = 0, in; place < SENDS; place++) {
        MPI_Recv(&in, 1, MPI_INT, previous, 6, WORLD, MPI_STATUS_IGNORE);
        CHECK(in == place);
    }
    MPI_Waitall(SENDS, sends, statuses);
}

void check_answers(void) {
    static const int COUNTS[] = {0, 1, 3000, 100000};
    for (int start = 0; start < STARTS; start++)
        for (int choice = 0; choice < 2 * COUNT(COUNTS); choice++)
            each_send_has_its_own_answer(start, COUNTS[choice / 2], 1 + choice % 2);
    a_blocking_send_has_its_own_answer();
    many_sends_have_their_answers();
}
