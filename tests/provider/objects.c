/* Discovery, refusals, entry formats and waits. */
#include <poll.h>
#include <pthread.h>

#include <rdma/fi_collective.h>

#include "rig.h"

/* Whether the provider itself takes the hints. It frees them. */
static bool is_offered(struct fi_info *hints) {
    struct fi_info *all = NULL;
    bool found = false;
    fi_getinfo(VERSION, NULL, NULL, 0, hints, &all);
    for (struct fi_info *info = all; info; info = info->next) found |= !strcmp(info->fabric_attr->prov_name, "ferrule");
    fi_freeinfo(all);
    fi_freeinfo(hints);
    return found;
}

#define OFFERED_WITH(change) ({ struct fi_info *hints = hints_for(EVERYTHING); hints->change; is_offered(hints); })

static void only_hints_that_can_be_met_get_an_offer(struct side *a, struct side *b) {
    (void)b;
    CHECK(is_offered(NULL) && is_offered(fi_allocinfo()) && is_offered(fi_dupinfo(a->info)));
    CHECK(OFFERED_WITH(domain_attr->threading = FI_THREAD_DOMAIN));
    CHECK(OFFERED_WITH(caps |= FI_RMA_EVENT) && !OFFERED_WITH(caps |= FI_SOURCE));
    CHECK(!OFFERED_WITH(ep_attr->type = FI_EP_MSG) && !OFFERED_WITH(addr_format = FI_SOCKADDR_IN));
    CHECK(!OFFERED_WITH(domain_attr->mr_mode = 1 /* FI_MR_BASIC */) && !OFFERED_WITH(domain_attr->cq_data_size = 8));
    CHECK(!OFFERED_WITH(tx_attr->msg_order = FI_ORDER_SAW) && !OFFERED_WITH(tx_attr->op_flags = FI_MATCH_COMPLETE));
    CHECK(!OFFERED_WITH(tx_attr->inject_size = a->info->tx_attr->inject_size + 1));
}

static void only_a_program_that_names_the_provider_gets_an_offer(struct side *a, struct side *b) {
    (void)a, (void)b;
    OK(unsetenv("FI_PROVIDER"));
    CHECK(!is_offered(NULL) && !OFFERED_WITH(fabric_attr->prov_name[0] = '^') && is_offered(hints_for(EVERYTHING)));
    OK(setenv("FI_PROVIDER", "^tcp,ferrule", 1));
    CHECK(!is_offered(NULL));
    OK(setenv("FI_PROVIDER", "tcp,ferrule", 1));
    CHECK(is_offered(NULL));
    OK(setenv("FI_PROVIDER", "ferrule", 1));
}

static void misuse_gets_libfabrics_errors(struct side *a, struct side *b) {
    struct fid_ep *ep;
    char name[FI_NAME_MAX] = "no address";
    fi_addr_t address;
    size_t length = 1;
    EQUAL(fi_scalable_ep(a->domain, a->info, &ep, NULL), -FI_ENOSYS);
    EQUAL(fi_barrier(a->ep, 0, NULL), -FI_ENOSYS);
    EQUAL(fi_av_insert(a->av, name, 1, &address, 0, NULL), 0);
    EQUAL(address, FI_ADDR_NOTAVAIL);
    CHECK(fi_getname(&a->ep->fid, name, &length) == -FI_ETOOSMALL && length == FI_NAME_MAX);
    EQUAL(fi_send(a->ep, name, 1, NULL, 1, NULL), -FI_EINVAL);
    EQUAL(fi_send(a->ep, name, 1, NULL, FI_ADDR_UNSPEC, NULL), -FI_EINVAL);
    EQUAL(fi_send(a->ep, NULL, 1, NULL, 0, NULL), -FI_EINVAL);
    EQUAL(fi_sendv(a->ep, (struct iovec[64]){0}, NULL, a->info->tx_attr->iov_limit + 1, 0, NULL), -FI_EINVAL);
    EQUAL(fi_sendmsg(a->ep, &(struct fi_msg){0}, FI_TRIGGER), -FI_EBADFLAGS);
    struct fid *used[] = {&a->cq->fid, &a->av->fid, &a->domain->fid, &a->fabric->fid};
    for (int at = 0; at < 4; at++) EQUAL(fi_close(used[at]), -FI_EBUSY);

    OK(fi_endpoint(a->domain, a->info, &ep, NULL));
    EQUAL(fi_send(ep, name, 1, NULL, 0, NULL), -FI_EOPBADSTATE);
    EQUAL(fi_enable(ep), -FI_ENOAV);
    EQUAL(fi_ep_bind(ep, &b->av->fid, 0), -FI_EDOMAIN);
    OK(fi_ep_bind(ep, &a->av->fid, 0));
    EQUAL(fi_enable(ep), -FI_ENOCQ);
    OK(fi_close(&ep->fid));

    struct side c = open_side((struct options){.caps = FI_TAGGED});
    EQUAL(fi_send(c.ep, name, 1, NULL, introduce(&c, b->ep), NULL), -FI_EOPNOTSUPP);
    close_side(&c);
}

static void each_format_has_its_own_size(struct side *a, struct side *b) {
    (void)b;
    const size_t sizes[] = {[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry), sizeof(struct fi_cq_msg_entry),
                            sizeof(struct fi_cq_data_entry), sizeof(struct fi_cq_tagged_entry)};
    for (int format = FI_CQ_FORMAT_CONTEXT; format <= FI_CQ_FORMAT_TAGGED; format++) {
        struct side c = open_side((struct options){.format = format, .bind_flags = FI_SEND});
        uintptr_t words[32] = {0};
        size_t stride = sizes[format] / sizeof *words;
        words[2 * stride] = 99;
        fi_addr_t to = acquaint(&c, a);
        for (int at = 1; at <= 3; at++) OK(fi_send(c.ep, NULL, 0, NULL, to, CONTEXT(at)));
        OK(fi_cntr_wait(c.counter, 3, PATIENCE_MS));
        EQUAL(fi_cq_sread(c.cq, words, 2, NULL, PATIENCE_MS), 2);
        CHECK(words[0] == 1 && words[stride] == 2 && words[2 * stride] == 99);
        close_side(&c);
    }
}

static void *signal_queue(void *side) {
    OK(fi_cq_signal(((struct side *)side)->cq));
    return NULL;
}

static void a_sleeper_wakes_for_a_message_or_a_signal(struct side *a, struct side *b) {
    struct pollfd readable = {.events = POLLIN};
    struct fid *queue = &b->cq->fid;
    struct fi_cq_tagged_entry entry;
    OK(fi_control(queue, FI_GETWAIT, &readable.fd));
    OK(fi_recv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
    OK(fi_trywait(b->fabric, &queue, 1));
    /* A card or a standby thread takes the receive in its own time, and may interrupt for that. */
    for (int wakes = 0; device() != CARD && poll(&readable, 1, 0) != 0; wakes++) {
        CHECK(wakes < 3);
        OK(fi_trywait(b->fabric, &queue, 1));
    }
    OK(fi_inject(a->ep, NULL, 0, 0));
    do EQUAL(poll(&readable, 1, PATIENCE_MS), 1);
    while (fi_trywait(b->fabric, &queue, 1) == 0);
    EQUAL(fi_cq_read(b->cq, &entry, 1), 1);

    pthread_t thread;
    OK(pthread_create(&thread, NULL, signal_queue, b));
    EQUAL(fi_cq_sread(b->cq, &entry, 1, NULL, -1), -FI_EAGAIN);
    OK(pthread_join(thread, NULL));
}

const struct test object_tests[] = {
    TEST(only_hints_that_can_be_met_get_an_offer),
    TEST(only_a_program_that_names_the_provider_gets_an_offer),
    TEST(misuse_gets_libfabrics_errors),
    TEST(each_format_has_its_own_size),
    TEST(a_sleeper_wakes_for_a_message_or_a_signal),
    {0},
};
