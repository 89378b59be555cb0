/* What PGAS runtimes ask for: keys of their own, counts at the target, and many contexts. */
#include <dirent.h>

#include "rig.h"

#define ACCESS (FI_RMA | FI_ATOMIC)
#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)

static struct fid_cntr *open_counter(struct side *side) {
    struct fid_cntr *counter;
    OK(fi_cntr_open(side->domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_UNSPEC}, &counter, NULL));
    return counter;
}

static int try_key(struct side *side, uint64_t *word, uint64_t access, uint64_t key, struct fid_mr **region) {
    return fi_mr_reg(side->domain, word, sizeof *word, access, 0, key, 0, region, NULL);
}

static void a_program_can_choose_its_keys(struct side *a, struct side *b) {
    const uint64_t keys[] = {0, 1, 32767, 0xC0DE};
    uint64_t words[4] = {0}, got;
    struct fid_mr *regions[4], *other;
    struct side c = open_side((struct options){.caps = ACCESS, .chooses_keys = true});
    CHECK(!(c.info->domain_attr->mr_mode & FI_MR_PROV_KEY) && c.info->domain_attr->mr_key_size == 2);
    fi_addr_t to = acquaint(a, &c);
    for (int at = 0; at < 4; at++) {
        OK(try_key(&c, words + at, REMOTE, keys[at], regions + at));
        EQUAL(fi_mr_key(regions[at]), keys[at]);
        OK(fi_inject_write(a->ep, &(uint64_t){at + 10}, 8, to, 0, keys[at]));
    }
    for (int at = 0; at < 4; at++) {
        OK(fi_read(a->ep, &got, 8, NULL, to, 0, keys[at], NULL));
        success(a);
        CHECK(got == at + 10u && words[at] == got);
    }
    OK(fi_writedata(a->ep, &got, 8, NULL, 77, to, 0, 1, NULL));
    success(a);
    CHECK(success(&c).data == 77 && words[1] == got);

    EQUAL(try_key(&c, &got, REMOTE, 1, &other), -FI_ENOKEY);
    overhear();
    EQUAL(try_key(&c, &got, REMOTE, 32769, &other), -FI_ENOKEY);
    EQUAL(lines_with("the keys 32769 and 1 cannot both be open"), 1);
    EQUAL(try_key(&c, &got, REMOTE, 65536, &other), -FI_EKEYREJECTED);
    OK(try_key(&c, &got, FI_READ | FI_WRITE, 1, &other));
    OK(fi_close(&other->fid));
    OK(fi_close(&regions[0]->fid));
    const uint64_t wrong[] = {0, 2, 32769};
    for (int at = 0; at < 3; at++) {
        OK(fi_read(a->ep, &got, 8, NULL, to, 0, wrong[at], NULL));
        EQUAL(failure(a).err, FI_EKEYREJECTED);
    }
    OK(try_key(&c, words, REMOTE, 0, regions));
    for (int at = 0; at < 4; at++) OK(fi_close(&regions[at]->fid));
    close_side(&c);

    /* A program that takes the provider's keys gets secret ones, whatever it asks for. */
    OK(try_key(b, words, REMOTE, 1, &other));
    CHECK(fi_mr_key(other) > 65535);
    OK(fi_read(a->ep, &got, 8, NULL, 0, 0, 1, NULL));
    EQUAL(failure(a).err, FI_EKEYREJECTED);
    OK(fi_close(&other->fid));
}

static void expect_count(struct fid_cntr *counter, uint64_t count) {
    OK(fi_cntr_wait(counter, count, PATIENCE_MS));
    EQUAL(fi_cntr_read(counter), count);
}

static void a_target_counts_what_is_done_to_it(struct side *a, struct side *b) {
    (void)b;
    enum { LONG = 100000 };
    unsigned char *sent = pattern(LONG, 1), *window = calloc(LONG, 1);
    uint64_t word = 0, one = 1, old;
    struct side c = open_side((struct options){.caps = ACCESS | FI_RMA_EVENT});
    struct fid_cntr *changes = open_counter(&c), *writes = open_counter(&c);
    struct fid_mr *counted, *plain;
    OK(fi_mr_reg(c.domain, window, LONG, REMOTE, 0, 0, FI_RMA_EVENT, &counted, NULL));
    OK(try_key(&c, &word, REMOTE, 0, &plain));
    uint64_t key = fi_mr_key(counted);
    fi_addr_t to = acquaint(a, &c);
    OK(fi_write(a->ep, &one, 8, NULL, to, 0, key, NULL));
    success(a);

    OK(fi_mr_bind(counted, &changes->fid, FI_REMOTE_WRITE));
    EQUAL(fi_mr_bind(counted, &writes->fid, FI_REMOTE_WRITE), -FI_EINVAL);
    OK(fi_ep_bind(c.ep, &writes->fid, FI_REMOTE_WRITE));
    OK(fi_ep_bind(c.ep, &c.counter->fid, FI_REMOTE_READ));
    EQUAL(fi_cntr_wait(changes, 1, 10), -FI_ETIMEDOUT);

    /* A count comes after all of its data, and once. */
    OK(fi_write(a->ep, sent, LONG, NULL, to, 0, key, NULL));
    expect_count(changes, 1);
    CHECK(!memcmp(window, sent, LONG));
    OK(fi_atomic(a->ep, &one, 1, NULL, to, 0, key, FI_UINT64, FI_SUM, NULL));
    OK(fi_fetch_atomic(a->ep, &one, 1, NULL, &old, NULL, to, 0, key, FI_UINT64, FI_SUM, NULL));
    OK(fi_fetch_atomic(a->ep, NULL, 1, NULL, &old, NULL, to, 0, key, FI_UINT64, FI_ATOMIC_READ, NULL));
    OK(fi_read(a->ep, &old, 8, NULL, to, 0, key, NULL));
    OK(fi_write(a->ep, &one, 8, NULL, to, 0, fi_mr_key(plain), NULL));
    for (int done = 0; done < 6; done++) success(a);
    OK(fi_write(a->ep, &one, 8, NULL, to, LONG, key, NULL));
    EQUAL(failure(a).err, FI_EACCES);
    expect_count(changes, 3);
    expect_count(writes, 3);
    expect_count(c.counter, 3);

    for (int at = 0; at < 1000; at++) POST(fi_inject_write(a->ep, &one, 8, to, 8 * at, key));
    expect_count(changes, 1003);
    OK(fi_close(&changes->fid));
    OK(fi_close(&counted->fid));
    OK(fi_close(&plain->fid));
    expect_count(writes, 1003);
    EQUAL(fi_close(&writes->fid), -FI_EBUSY);
    OK(fi_close(&c.ep->fid));
    OK(fi_close(&writes->fid));
    c.ep = NULL;
    close_side(&c);
    free(sent);
    free(window);
}

static void a_counter_can_be_bound_to_an_enabled_endpoint(struct side *a, struct side *b) {
    uint64_t word = 0, got;
    struct fid_mr *region;
    OK(try_key(b, &word, REMOTE, 0, &region));
    OK(fi_ep_bind(a->ep, &a->counter->fid, FI_WRITE));
    EQUAL(fi_ep_bind(a->ep, &a->counter->fid, FI_WRITE), -FI_EINVAL);
    OK(fi_read(a->ep, &got, 8, NULL, 0, 0, fi_mr_key(region), NULL));
    OK(fi_inject_write(a->ep, &(uint64_t){5}, 8, 0, 0, fi_mr_key(region)));
    success(a);
    expect_count(a->counter, 1);
    EQUAL(word, 5);
    OK(fi_close(&region->fid));
}

static int threads(void) {
    DIR *all = opendir("/proc/self/task");
    int count = 0;
    for (struct dirent *entry; (entry = readdir(all));) count += entry->d_name[0] != '.';
    closedir(all);
    return count;
}

/* More are open at once than a peer has places for in shared memory. */
static void hundreds_of_contexts_come_and_go(struct side *a, struct side *b) {
    enum { CONTEXTS = 270, ROUNDS = 2 };
    uint64_t word = 0, one = 1, old;
    struct fid_ep *contexts[CONTEXTS];
    struct fid_mr *region, *own;
    struct side c = open_side((struct options){.caps = ACCESS | FI_RMA_EVENT});
    fi_addr_t to = introduce(&c, b->ep), back = introduce(a, c.ep);
    OK(try_key(&c, &old, REMOTE, 0, &own));
    OK(fi_mr_bind(own, &c.counter->fid, FI_REMOTE_WRITE));
    OK(try_key(b, &word, REMOTE, 0, &region));
    c.info->caps = c.info->tx_attr->caps = ACCESS | FI_READ | FI_WRITE;
    c.info->rx_attr->caps = 0;
    int before = threads(), threads_per_nic = getenv("FERRULE_STATS") ? 2 : 1;
    for (uint64_t round = 0; round < ROUNDS; round++) {
        for (int at = 0; at < CONTEXTS; at++) {
            contexts[at] = open_endpoint(&c, 0);
            OK(fi_fetch_atomic(contexts[at], &one, 1, NULL, &old, NULL, to, 0, fi_mr_key(region), FI_UINT64, FI_SUM, CONTEXT(at)));
            CHECK(success(&c).op_context == CONTEXT(at) && old == round * CONTEXTS + at);
        }
        CHECK(threads() <= before + CONTEXTS / 15 * threads_per_nic);
        OK(fi_write(a->ep, &one, 8, NULL, back, 0, fi_mr_key(own), NULL));
        success(a);
        expect_count(c.counter, round + 1);
        /* Those that ride on a NIC outlive the one that opened it, but its windows do not. */
        if (round == ROUNDS - 1) {
            OK(fi_close(&c.ep->fid));
            OK(fi_write(a->ep, &one, 8, NULL, back, 0, fi_mr_key(own), NULL));
            EQUAL(failure(a).err, FI_EKEYREJECTED);
            OK(fi_writedata(a->ep, &one, 8, NULL, 5, back, 0, fi_mr_key(own), NULL));
            EQUAL(failure(a).err, FI_EKEYREJECTED);
        }
        OK(fi_writedata(contexts[0], &word, 0, NULL, round, to, 0, fi_mr_key(region), NULL));
        success(&c);
        EQUAL(success(b).data, round);
        for (int at = 0; at < CONTEXTS; at++) OK(fi_close(&contexts[at]->fid));
    }
    c.ep = NULL;
    OK(fi_close(&own->fid));
    close_side(&c);
    OK(fi_close(&region->fid));
}

const struct test runtime_tests[] = {
    TEST(a_program_can_choose_its_keys),
    TEST(a_target_counts_what_is_done_to_it),
    TEST(a_counter_can_be_bound_to_an_enabled_endpoint),
    TEST_ON(SOFT, hundreds_of_contexts_come_and_go),
    {0},
};
