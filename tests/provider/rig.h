/* What the provider's tests share. They use it through libfabric alone, as any program does. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#define VERSION fi_version()
#define EVERYTHING (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_MULTI_RECV)
#define PATIENCE_MS 30000
#define CONTEXT(number) ((void *)(uintptr_t)(number))

#define EQUAL(found, wanted) check_equal((long long)(found), (long long)(wanted), #found, __FILE__, __LINE__)
#define CHECK(condition) EQUAL(!!(condition), 1)
#define OK(call) EQUAL(call, 0)
/* Posts an operation, for which the work queue may have no room yet. */
#define POST(call) \
    do { \
        ssize_t posted; \
        while ((posted = (call)) == -FI_EAGAIN) {} \
        check_equal(posted, 0, #call, __FILE__, __LINE__); \
    } while (0)

/* An endpoint in a domain of its own, with one queue and one counter for everything. */
struct side {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_cntr *counter;
    struct fid_ep *ep;
};

/* Zero is a default everywhere. */
struct options {
    uint64_t caps, bind_flags;
    enum fi_cq_format format;
    enum fi_av_type av_type;
    bool chooses_keys;
};

void check_equal(long long found, long long wanted, const char *what, const char *file, int line);
struct fi_info *hints_for(uint64_t caps);
struct side open_side(struct options options);
/* Another endpoint on the side's vector and queue. */
struct fid_ep *open_endpoint(struct side *side, uint64_t bind_flags);
/* Its endpoint is null if that is closed already. */
void close_side(struct side *side);
/* Inserts an endpoint's address, and returns the side's name for it. */
fi_addr_t introduce(struct side *side, struct fid_ep *other);
/* The same, and on a card, which hears no stranger, also the other way round. */
fi_addr_t acquaint(struct side *side, struct side *other);
struct fi_cq_tagged_entry success(struct side *side);
struct fi_cq_err_entry failure(struct side *side);
void expect_nothing(struct side *side);
/* Keeps what goes to standard error for the rest of the test, and counts its lines that have `text`. */
void overhear(void);
int lines_with(const char *text);
/* Memory whose bytes depend on their place and on `seed`. */
unsigned char *pattern(size_t length, unsigned seed);

enum device { SOFT = 1, MODEL = 2, CARD = 4 };
/* The one that FERRULE_DEVICE names. */
enum device device(void);

/* A test gets two sides that have the address 0 for each other. */
struct test {
    const char *name;
    void (*run)(struct side *a, struct side *b);
    int devices;
};
#define TEST_ON(devices, function) {#function, function, devices}
#define TEST(function) TEST_ON(SOFT | MODEL | CARD, function)
extern const struct test departure_tests[], device_tests[], level_tests[], process_tests[], named_tests[], runtime_tests[];
extern const struct test message_tests[], access_tests[], object_tests[], peer_tests[], thread_tests[];
