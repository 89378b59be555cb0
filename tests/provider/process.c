/* The program's standard streams, its signals, its children and its exit. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

static void pass_message(struct side *from, fi_addr_t address, struct side *to) {
    char got[6];
    OK(fi_recv(to->ep, got, sizeof got, NULL, FI_ADDR_UNSPEC, NULL));
    POST(fi_inject(from->ep, "hello", sizeof got, address));
    CHECK(success(to).len == sizeof got && !strcmp(got, "hello"));
}

static void expect_success(pid_t child) {
    int status;
    EQUAL(waitpid(child, &status, 0), child);
    OK(status);
}

static void closed_standard_streams_stay_closed(struct side *a, struct side *b) {
    (void)a, (void)b;
    int saved[3], taken = 0;
    for (int stream = 0; stream < 3; stream++) saved[stream] = fcntl(stream, F_DUPFD_CLOEXEC, 3);
    for (int stream = 0; stream < 3; stream++) close(stream);
    struct side c = open_side((struct options){0}), d = open_side((struct options){0});
    pass_message(&c, acquaint(&c, &d), &d);
    for (int stream = 0; stream < 3; stream++) taken += fcntl(stream, F_GETFD) != -1;
    close_side(&c);
    close_side(&d);
    for (int stream = 0; stream < 3; stream++) dup2(saved[stream], stream), close(saved[stream]);
    EQUAL(taken, 0);
}

static void a_signal_that_is_blocked_later_waits_for_the_program(struct side *a, struct side *b) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    OK(pthread_sigmask(SIG_BLOCK, &signals, NULL));
    /* A thread that has only just been started takes no signal either way. */
    expect_nothing(a);
    OK(kill(getpid(), SIGUSR1));
    pass_message(a, 0, b);
    EQUAL(sigwaitinfo(&signals, NULL), SIGUSR1);
    OK(pthread_sigmask(SIG_UNBLOCK, &signals, NULL));
}

static void a_child_is_refused_its_parents_objects_and_may_close_them(struct side *a, struct side *b) {
    int got = 0;
    struct fid_mr *region;
    OK(fi_mr_reg(b->domain, &got, sizeof got, FI_REMOTE_WRITE, 0, 0, 0, &region, NULL));
    pass_message(a, 0, b);
    overhear();
    pid_t child = fork();
    if (child == 0) {
        alarm(PATIENCE_MS / 1000);
        struct fi_cq_tagged_entry entry;
        EQUAL(fi_inject(a->ep, "child", 6, 0), -FI_EOPBADSTATE);
        EQUAL(fi_inject_write(a->ep, &(int){1}, sizeof got, 0, 0, fi_mr_key(region)), -FI_EOPBADSTATE);
        EQUAL(fi_cq_sread(b->cq, &entry, 1, NULL, -1), -FI_EOPBADSTATE);
        EQUAL(fi_cntr_wait(b->counter, 100, -1), -FI_EOPBADSTATE);
        EQUAL(fi_endpoint(a->domain, a->info, &(struct fid_ep *){0}, NULL), -FI_EOPBADSTATE);
        EQUAL(fi_trywait(b->fabric, &(struct fid *){&b->cq->fid}, 1), -FI_EINVAL);
        CHECK(*fi_cq_strerror(b->cq, 0, NULL, NULL, 0));
        OK(fi_close(&region->fid));
        close_side(a);
        close_side(b);
        /* The parent has all of a card. */
        if (device() != CARD) {
            struct side c = open_side((struct options){0}), d = open_side((struct options){0});
            pass_message(&c, acquaint(&c, &d), &d);
        }
        exit(0);
    }
    expect_success(child);
    EQUAL(lines_with("forked child"), 1);
    pass_message(a, 0, b);
    pass_message(b, 0, a);
    EQUAL(got, 0);
    POST(fi_write(a->ep, &(int){2}, sizeof got, NULL, 0, 0, fi_mr_key(region), NULL));
    success(a);
    pass_message(a, 0, b);
    EQUAL(got, 2);
    OK(fi_close(&region->fid));
}

static void an_exit_with_open_endpoints_delivers_what_was_sent(struct side *a, struct side *b) {
    (void)a;
    enum { MESSAGES = 200, BYTES = 4 << 20 };
    unsigned char *bytes = pattern(BYTES, 1), *got = calloc(BYTES, 1);
    char name[FI_NAME_MAX];
    OK(fi_getname(&b->ep->fid, name, &(size_t){sizeof name}));
    OK(fi_trecv(b->ep, got, BYTES, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
    pid_t child = fork();
    if (child == 0) {
        struct side c = open_side((struct options){0});
        EQUAL(fi_av_insert(c.av, name, 1, NULL, 0, NULL), 1);
        POST(fi_tsend(c.ep, bytes, BYTES, NULL, 0, 1, NULL));
        for (int number = 0; number < MESSAGES; number++) POST(fi_inject(c.ep, &number, sizeof number, 0));
        exit(0);
    }
    expect_success(child);
    CHECK(success(b).len == BYTES && !memcmp(got, bytes, BYTES));
    for (int number = 0, received; number < MESSAGES; number++) {
        OK(fi_recv(b->ep, &received, sizeof received, NULL, FI_ADDR_UNSPEC, NULL));
        success(b);
        EQUAL(received, number);
    }
    free(bytes);
    free(got);
}

/* Each exits, perhaps after a close. Two have injects behind the cap, beside a send that is far longer. */
static void injects_outlast_an_exit_or_a_close_and_long_sends_fail(struct side *a, struct side *b) {
    (void)a, (void)b;
    enum { EXITS, CLOSES, ONLY_LONG, NEVER_RECEIVED, CHILDREN };
    enum { MESSAGES = 5000, BATCH = 100, BYTES = 1 << 20, VAST = 1 << 30, LONG_TAG = 8 };
    unsigned char *bytes = pattern(BYTES, 1), *got = calloc(BYTES, 1);
    OK(setenv("FERRULE_UNEXPECTED_MIB", "1", 1));
    struct side slow = open_side((struct options){0});
    OK(unsetenv("FERRULE_UNEXPECTED_MIB"));
    char name[FI_NAME_MAX];
    OK(fi_getname(&slow.ep->fid, name, &(size_t){sizeof name}));
    pid_t children[CHILDREN];
    for (int child = 0; child < CHILDREN; child++) {
        if ((children[child] = fork()) != 0) continue;
        alarm(2 * PATIENCE_MS / 1000);
        struct side c = open_side((struct options){0});
        EQUAL(fi_av_insert(c.av, name, 1, NULL, 0, NULL), 1);
        if (child == NEVER_RECEIVED) {
            struct side d = open_side((struct options){0}), e = open_side((struct options){0});
            struct side *pairs[][2] = {{&c, &d}, {&d, &e}, {&e, &d}, {&e, &e}};
            for (int at = 0; at < 4; at++)
                POST(fi_send(pairs[at][0]->ep, bytes, BYTES, NULL, introduce(pairs[at][0], pairs[at][1]->ep), NULL));
            exit(0);
        }
        bool has_injects = child != ONLY_LONG;
        POST(fi_tsend(c.ep, has_injects ? calloc(VAST, 1) : bytes, has_injects ? VAST : BYTES, NULL, 0, LONG_TAG + child, NULL));
        for (int words[32] = {0}; has_injects && words[0] < MESSAGES; words[0]++) {
            ssize_t posted;
            while ((posted = fi_tinject(c.ep, words, sizeof words, 0, child)) == -FI_EAGAIN) fi_cq_read(c.cq, NULL, 0);
            OK(posted);
        }
        if (child == CLOSES) close_side(&c);
        exit(0);
    }
    sleep(3);
    for (int first = 0, words[BATCH][32]; first < 2 * MESSAGES; first += BATCH) {
        for (int at = 0; at < BATCH; at++) POST(fi_trecv(slow.ep, words[at], sizeof *words, NULL, FI_ADDR_UNSPEC, at % 2, 0, NULL));
        for (int at = 0; at < BATCH; at++) success(&slow);
        for (int at = 0; at < BATCH; at++) EQUAL(words[at][0], (first + at) / 2);
    }
    for (int child = 0; child < CHILDREN; child++) expect_success(children[child]);
    for (int child = EXITS; child <= ONLY_LONG; child++) {
        OK(fi_trecv(slow.ep, got, BYTES, NULL, FI_ADDR_UNSPEC, LONG_TAG + child, 0, NULL));
        EQUAL(failure(&slow).err, FI_ECONNRESET);
    }
    close_side(&slow);
    free(bytes);
    free(got);
}

const struct test process_tests[] = {
    TEST_ON(SOFT | MODEL, closed_standard_streams_stay_closed),
    TEST(a_signal_that_is_blocked_later_waits_for_the_program),
    TEST(a_child_is_refused_its_parents_objects_and_may_close_them),
    TEST_ON(SOFT, an_exit_with_open_endpoints_delivers_what_was_sent),
    TEST_ON(SOFT, injects_outlast_an_exit_or_a_close_and_long_sends_fail),
    {0},
};
