/* Every way to send reads the right bytes, and a persistent send reads them anew at each start. */
#include "check.h"

enum { LENGTH = 12, ROUNDS = 3, LONG = 20000 };
enum mode { SEND, BSEND, SSEND, ISEND, IBSEND, ISSEND, SEND_INIT, BSEND_INIT, SSEND_INIT, RSEND_INIT, MODES };

/* Sends `count` of a datatype that has three numbers, from `first` on and `stride` apart. */
static void sends(enum mode mode, int first, int stride, int count) {
    int out[LENGTH], in[LENGTH], places[3] = {first, first + stride, first + 2 * stride};
    MPI_Request send = MPI_REQUEST_NULL, receive;
    MPI_Datatype type;
    MPI_Type_create_indexed_block(3, 1, places, MPI_INT, &type);
    MPI_Type_commit(&type);
#define ENVELOPE out, count, type, next, 3, WORLD
    if (mode == SEND_INIT) MPI_Send_init(ENVELOPE, &send);
    if (mode == BSEND_INIT) MPI_Bsend_init(ENVELOPE, &send);
    if (mode == SSEND_INIT) MPI_Ssend_init(ENVELOPE, &send);
    if (mode == RSEND_INIT) MPI_Rsend_init(ENVELOPE, &send);
    if (mode >= SEND_INIT) MPI_Type_free(&type);
    for (int round = 0; round < ROUNDS; round++) {
        for (int place = 0; place < LENGTH; place++) out[place] = 100 * round + place;
        MPI_Irecv(in, 3 * count, MPI_INT, previous, 3, WORLD, &receive);
        MPI_Barrier(WORLD);
        if (mode == SEND) MPI_Send(ENVELOPE);
        if (mode == BSEND) MPI_Bsend(ENVELOPE);
        if (mode == SSEND) MPI_Ssend(ENVELOPE);
        if (mode == ISEND) MPI_Isend(ENVELOPE, &send);
        if (mode == IBSEND) MPI_Ibsend(ENVELOPE, &send);
        if (mode == ISSEND) MPI_Issend(ENVELOPE, &send);
        if (mode >= SEND_INIT) round % 2 ? MPI_Startall(1, &send) : MPI_Start(&send);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        MPI_Wait(&receive, MPI_STATUS_IGNORE);
        for (int place = 0; place < 3 * count; place++)
            CHECK(in[place] == 100 * round + places[place % 3] + place / 3 * (2 * stride + 1));
    }
    mode >= SEND_INIT ? MPI_Request_free(&send) : MPI_Type_free(&type);
}

/* These are too long to leave before their receives come. */
static void a_buffered_send_starts_again_at_once(void) {
    static int out[LONG], in[LONG];
    MPI_Request send;
    MPI_Bsend_init(out, LONG, MPI_INT, next, 4, WORLD, &send);
    for (int round = 0; round < ROUNDS; round++) {
        out[0] = out[LONG - 1] = round;
        MPI_Start(&send);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
    }
    MPI_Request_free(&send);
    MPI_Barrier(WORLD);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Recv(in, LONG, MPI_INT, previous, 4, WORLD, MPI_STATUS_IGNORE);
        CHECK(in[0] == round && in[LONG - 1] == round);
    }
}

/* The MPI may or may not cancel it. If it does not, the message arrives. */
static void a_send_may_be_cancelled(void) {
    int is_done, is_cancelled = 0, in = -1;
    MPI_Request send;
    MPI_Status status;
    MPI_Issend(&rank, 1, MPI_INT, rank, 5, WORLD, &send);
    MPI_Cancel(&send);
    MPI_Test(&send, &is_done, &status);
    if (is_done) MPI_Test_cancelled(&status, &is_cancelled);
    else MPI_Recv(&in, 1, MPI_INT, rank, 5, WORLD, MPI_STATUS_IGNORE), MPI_Wait(&send, MPI_STATUS_IGNORE);
    CHECK(is_cancelled || in == rank);
}

void check_send_modes(void) {
    static char buffer[1 << 20];
    void *detached;
    int size;
    MPI_Buffer_attach(buffer, sizeof buffer);
    for (int mode = 0; mode < MODES; mode++)
        for (int shape = 0; shape < 8; shape++) sends(mode, shape & 2, 1 + shape % 2, 1 + shape / 4);
    a_buffered_send_starts_again_at_once();
    a_send_may_be_cancelled();
    MPI_Buffer_detach(&detached, &size);
}
