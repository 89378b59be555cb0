/* Completion levels and fences, against a peer whose whole process can be stopped. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

enum { RECEIVED = 1, UNEXPECTED = 2, ROOM = 40000 };

/* A child that has posted one receive into `bytes`, opened those for reading, and calls no more. */
struct remote {
    char name[FI_NAME_MAX];
    uint64_t key;
    pid_t process;
    fi_addr_t address;
    /* What it is woken with SIGUSR1 to count. */
    _Atomic int writes;
    unsigned char bytes[ROOM];
};

static void stop(struct remote *remote) {
    OK(kill(remote->process, SIGSTOP));
    EQUAL(waitpid(remote->process, NULL, WUNTRACED), remote->process);
}

static struct remote *start_stopped(struct side *side) {
    struct remote *remote = mmap(NULL, sizeof *remote, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    OK(fi_getname(&side->ep->fid, remote->name, &(size_t){FI_NAME_MAX}));
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        sigset_t wake;
        OK(sigemptyset(&wake) || sigaddset(&wake, SIGUSR1) || sigprocmask(SIG_BLOCK, &wake, NULL));
        struct side c = open_side((struct options){0});
        struct fid_mr *region;
        alarm(PATIENCE_MS / 1000);
        EQUAL(fi_av_insert(c.av, remote->name, 1, NULL, 0, NULL), 1);
        OK(fi_getname(&c.ep->fid, remote->name, &(size_t){FI_NAME_MAX}));
        OK(fi_mr_reg(c.domain, remote->bytes, ROOM, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0, 0, &region, NULL));
        remote->key = fi_mr_key(region);
        OK(fi_trecv(c.ep, remote->bytes, ROOM, NULL, FI_ADDR_UNSPEC, RECEIVED, 0, NULL));
        OK(fi_inject(c.ep, NULL, 0, 0));
        OK(sigwait(&wake, &(int){0}));
        for (;;) remote->writes += !!(success(&c).flags & FI_REMOTE_WRITE);
    }
    OK(fi_recv(side->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
    success(side);
    remote->process = child;
    EQUAL(fi_av_insert(side->av, remote->name, 1, &remote->address, 0, NULL), 1);
    stop(remote);
    return remote;
}

static void end(struct remote *remote) {
    OK(kill(remote->process, SIGKILL));
    EQUAL(waitpid(remote->process, NULL, 0), remote->process);
    OK(munmap(remote, sizeof *remote));
}

static ssize_t send_at(struct side *side, struct remote *to, uint64_t tag, void *bytes, size_t length, uint64_t level) {
    struct iovec piece = {bytes, length};
    struct fi_msg_tagged message = {.msg_iov = &piece, .iov_count = 1, .addr = to->address, .tag = tag, .context = CONTEXT(tag)};
    return fi_tsendmsg(side->ep, &message, level);
}

static void a_send_completes_at_its_level(struct side *a, struct side *b) {
    (void)b;
    const uint64_t levels[] = {FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE};
    for (unsigned round = 0; round < 2; round++) {
        size_t length = round ? ROOM : 8;
        unsigned char *sent = pattern(length, round);
        struct remote *remote = start_stopped(a);
        OK(send_at(a, remote, UNEXPECTED, sent, 8, FI_INJECT_COMPLETE));
        success(a);
        OK(send_at(a, remote, RECEIVED, sent, length, levels[round]));
        OK(send_at(a, remote, UNEXPECTED, sent, length, levels[round]));
        expect_nothing(a);
        OK(kill(remote->process, SIGCONT));
        EQUAL(success(a).op_context, RECEIVED);
        CHECK(!memcmp(remote->bytes, sent, length));
        EQUAL(success(a).op_context, UNEXPECTED);
        end(remote);
        free(sent);
    }
}

static void the_default_level_is_stated_and_can_be_raised(struct side *a, struct side *b) {
    (void)b;
    struct remote *remote = start_stopped(a);
    EQUAL(a->info->tx_attr->op_flags, FI_INJECT_COMPLETE);
    OK(fi_send(a->ep, NULL, 0, NULL, remote->address, NULL));
    success(a);
    OK(fi_control(&a->ep->fid, FI_SETOPSFLAG, &(uint64_t){FI_TRANSMIT | FI_DELIVERY_COMPLETE}));
    OK(fi_send(a->ep, NULL, 0, NULL, remote->address, CONTEXT(7)));
    /* An inject waits for nothing, so it has no failure to report either. */
    OK(fi_inject(a->ep, NULL, 0, remote->address));
    expect_nothing(a);
    end(remote);
    struct fi_cq_err_entry error = failure(a);
    CHECK(error.op_context == CONTEXT(7) && error.err == FI_ECONNRESET);
    expect_nothing(a);
}

static void a_fenced_read_sees_an_earlier_message(struct side *a, struct side *b) {
    (void)b;
    struct remote *remote = start_stopped(a);
    uint64_t sent = 0x0123456789abcdef, got = 0;
    struct fi_msg_rma read = {.msg_iov = &(struct iovec){&got, 8}, .iov_count = 1, .addr = remote->address,
                              .rma_iov = &(struct fi_rma_iov){0, 8, remote->key}, .rma_iov_count = 1};
    OK(fi_tinject(a->ep, &sent, sizeof sent, remote->address, RECEIVED));
    /* A NIC that wakes to find both serves the read first. */
    ssize_t early = fi_readmsg(a->ep, &read, FI_FENCE);
    OK(kill(remote->process, SIGCONT));
    if (early == -FI_EAGAIN) POST(fi_readmsg(a->ep, &read, FI_FENCE));
    EQUAL(success(a).flags, FI_RMA | FI_READ);
    EQUAL(got, sent);

    stop(remote);
    OK(fi_tinject(a->ep, NULL, 0, remote->address, UNEXPECTED));
    EQUAL(fi_readmsg(a->ep, &read, FI_FENCE), -FI_EAGAIN);
    end(remote);
    POST(fi_readmsg(a->ep, &read, FI_FENCE));
    struct fi_cq_err_entry error = failure(a);
    CHECK(error.err == FI_EHOSTUNREACH && error.flags == (FI_RMA | FI_READ));
    expect_nothing(a);
}

static void a_delivered_write_has_delivered_its_data_too(struct side *a, struct side *b) {
    char bytes[100] = {0};
    struct fid_mr *region;
    OK(fi_mr_reg(b->domain, bytes, sizeof bytes, FI_REMOTE_WRITE, 0, 0, 0, &region, NULL));
    struct fi_rma_iov place = {0, 50, fi_mr_key(region)};
    struct fi_msg_rma write = {.msg_iov = &(struct iovec){bytes + 50, 50}, .iov_count = 1, .rma_iov = &place, .rma_iov_count = 1};
    const uint64_t flags = FI_INJECT | FI_REMOTE_CQ_DATA | FI_DELIVERY_COMPLETE;
    for (write.data = 0; write.data < 20; write.data++) {
        struct fi_cq_tagged_entry entry;
        OK(fi_writemsg(a->ep, &write, flags));
        CHECK(success(a).flags == (FI_RMA | FI_WRITE));
        CHECK(fi_cq_read(b->cq, &entry, 1) == 1 && entry.data == write.data);
    }
    place.addr = sizeof bytes;
    OK(fi_writemsg(a->ep, &write, flags));
    EQUAL(failure(a).err, FI_EACCES);
    expect_nothing(a);
    OK(fi_close(&region->fid));
}

/* A write with data takes two places in the work queue, and in one of the rounds only one is left. */
static void data_follows_the_write_that_fills_the_queue(struct side *a, struct side *b) {
    (void)b;
    struct remote *remote = start_stopped(a);
    int posted = 0;
    for (int has_odd_place = 0; has_odd_place < 2; has_odd_place++) {
        if (has_odd_place) stop(remote);
        OK(fi_inject_writedata(a->ep, "d", 1, 0, remote->address, 0, remote->key));
        if (has_odd_place) OK(fi_inject_write(a->ep, "w", 1, remote->address, 0, remote->key));
        for (posted++; fi_inject_writedata(a->ep, "d", 1, 0, remote->address, 0, remote->key) == 0;) posted++;
        OK(kill(remote->process, SIGCONT) || kill(remote->process, SIGUSR1));
        for (int waited = 0; remote->writes != posted && waited < PATIENCE_MS / 2; waited++) usleep(1000);
        EQUAL(remote->writes, posted);
    }
    end(remote);
}

/* The target never polls, so on a card nothing would copy the message out of a buffer of the driver's. */
static void a_delivered_message_is_in_the_region_that_received_it(struct side *a, struct side *b) {
    uint64_t words[2] = {0}, sent = 0x0123456789abcdef, got = 0;
    struct fid_mr *region;
    OK(fi_mr_reg(b->domain, words, sizeof words, FI_REMOTE_READ, 0, 0, 0, &region, NULL));
    OK(fi_recv(b->ep, &words[1], sizeof sent, NULL, FI_ADDR_UNSPEC, NULL));
    expect_nothing(b);
    OK(fi_sendmsg(a->ep, &(struct fi_msg){.msg_iov = &(struct iovec){&sent, 8}, .iov_count = 1}, FI_DELIVERY_COMPLETE));
    success(a);
    OK(fi_read(a->ep, &got, sizeof got, NULL, 0, sizeof got, fi_mr_key(region), NULL));
    success(a);
    EQUAL(got, sent);
    success(b);
    OK(fi_close(&region->fid));
}

static void a_delivered_message_is_in_a_receive_that_is_never_polled(struct side *a, struct side *b) {
    const size_t lengths[] = {8, 300, ROOM};
    for (unsigned round = 0; round < 3; round++) {
        size_t length = lengths[round];
        unsigned char *sent = pattern(length, round), *got = calloc(1, length);
        OK(fi_recv(b->ep, got, length, NULL, FI_ADDR_UNSPEC, NULL));
        expect_nothing(b);
        OK(fi_sendmsg(a->ep, &(struct fi_msg){.msg_iov = &(struct iovec){sent, length}, .iov_count = 1}, FI_DELIVERY_COMPLETE));
        success(a);
        CHECK(!memcmp(got, sent, length));
        success(b);
        free(sent);
        free(got);
    }
}

static void a_fenced_write_sends_what_an_earlier_read_brought(struct side *a, struct side *b) {
    uint64_t words[2] = {0x0123456789abcdef, 0}, carried = 0;
    struct fid_mr *region;
    OK(fi_mr_reg(b->domain, words, sizeof words, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0, 0, &region, NULL));
    struct fi_rma_iov place = {0, 8, fi_mr_key(region)};
    struct fi_msg_rma access = {.msg_iov = &(struct iovec){&carried, 8}, .iov_count = 1, .rma_iov = &place, .rma_iov_count = 1};
    OK(fi_readmsg(a->ep, &access, FI_MORE));
    place.addr = 8;
    POST(fi_writemsg(a->ep, &access, FI_FENCE));
    EQUAL(success(a).flags, FI_RMA | FI_READ);
    EQUAL(success(a).flags, FI_RMA | FI_WRITE);
    EQUAL(words[1], words[0]);
    OK(fi_close(&region->fid));
}

const struct test level_tests[] = {
    TEST_ON(SOFT, a_send_completes_at_its_level),
    TEST_ON(SOFT, the_default_level_is_stated_and_can_be_raised),
    TEST_ON(SOFT, a_fenced_read_sees_an_earlier_message),
    TEST_ON(SOFT, data_follows_the_write_that_fills_the_queue),
    TEST(a_delivered_write_has_delivered_its_data_too),
    TEST(a_delivered_message_is_in_the_region_that_received_it),
    TEST(a_delivered_message_is_in_a_receive_that_is_never_polled),
    TEST(a_fenced_write_sends_what_an_earlier_read_brought),
    {0},
};
