/* usage: PROGRAM [TEST...]. Runs those tests, or all but `named_tests`, and stops at the first failure. */
#include <unistd.h>

#include "rig.h"

static FILE *overheard;
static int standard_error;

void overhear(void) {
    CHECK(overheard = tmpfile());
    standard_error = dup(STDERR_FILENO);
    EQUAL(dup2(fileno(overheard), STDERR_FILENO), STDERR_FILENO);
}

static char *overheard_text(void) {
    static char text[1 << 16];
    ssize_t length = pread(fileno(overheard), text, sizeof text - 1, 0);
    text[length < 0 ? 0 : length] = 0;
    return text;
}

int lines_with(const char *text) {
    int lines = 0;
    for (char *line = strtok(overheard_text(), "\n"); line; line = strtok(NULL, "\n")) lines += !!strstr(line, text);
    return lines;
}

static void stop_overhearing(void) {
    if (!overheard) return;
    dup2(standard_error, STDERR_FILENO);
    close(standard_error);
    fputs(overheard_text(), stderr);
    fclose(overheard);
    overheard = NULL;
}

void check_equal(long long found, long long wanted, const char *what, const char *file, int line) {
    if (found == wanted) return;
    stop_overhearing();
    fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", file, line, what, found, wanted);
    _Exit(1);
}

struct fi_info *hints_for(uint64_t caps) {
    struct fi_info *hints = fi_allocinfo();
    hints->caps = caps;
    hints->fabric_attr->prov_name = strdup("ferrule");
    hints->domain_attr->mr_mode = FI_MR_PROV_KEY;
    return hints;
}

struct fid_ep *open_endpoint(struct side *side, uint64_t bind_flags) {
    struct fid_ep *ep;
    OK(fi_endpoint(side->domain, side->info, &ep, NULL));
    OK(fi_ep_bind(ep, &side->av->fid, 0));
    OK(fi_ep_bind(ep, &side->cq->fid, FI_SEND | FI_RECV | bind_flags));
    if (bind_flags) OK(fi_ep_bind(ep, &side->counter->fid, FI_SEND | FI_RECV | FI_READ | FI_WRITE));
    OK(fi_enable(ep));
    return ep;
}

struct side open_side(struct options options) {
    struct side side;
    struct fi_info *hints = hints_for(options.caps ? options.caps : EVERYTHING);
    if (options.chooses_keys) hints->domain_attr->mr_mode = 0;
    OK(fi_getinfo(VERSION, NULL, NULL, 0, hints, &side.info));
    fi_freeinfo(hints);
    struct fi_cq_attr cq = {.format = options.format ? options.format : FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD};
    OK(fi_fabric(side.info->fabric_attr, &side.fabric, NULL));
    OK(fi_domain(side.fabric, side.info, &side.domain, NULL));
    OK(fi_av_open(side.domain, &(struct fi_av_attr){.type = options.av_type}, &side.av, NULL));
    OK(fi_cq_open(side.domain, &cq, &side.cq, NULL));
    OK(fi_cntr_open(side.domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_UNSPEC}, &side.counter, NULL));
    side.ep = open_endpoint(&side, options.bind_flags);
    return side;
}

void close_side(struct side *side) {
    struct fid *all[] = {&side->counter->fid, &side->cq->fid, &side->av->fid, &side->domain->fid, &side->fabric->fid};
    if (side->ep) OK(fi_close(&side->ep->fid));
    for (size_t at = 0; at < sizeof all / sizeof *all; at++) OK(fi_close(all[at]));
    fi_freeinfo(side->info);
}

fi_addr_t introduce(struct side *side, struct fid_ep *other) {
    char name[FI_NAME_MAX];
    fi_addr_t address;
    OK(fi_getname(&other->fid, name, &(size_t){sizeof name}));
    EQUAL(fi_av_insert(side->av, name, 1, &address, 0, NULL), 1);
    return address;
}

enum device device(void) {
    const char *name = getenv("FERRULE_DEVICE");
    return !name ? SOFT : !strcmp(name, "model") ? MODEL : !strncmp(name, "vfio:", 5) ? CARD : SOFT;
}

fi_addr_t acquaint(struct side *side, struct side *other) {
    if (device() == CARD) introduce(other, side->ep);
    return introduce(side, other->ep);
}

struct fi_cq_tagged_entry success(struct side *side) {
    struct fi_cq_tagged_entry entry;
    ssize_t read = fi_cq_sread(side->cq, &entry, 1, NULL, PATIENCE_MS);
    if (read == -FI_EAVAIL) OK(failure(side).err);
    EQUAL(read, 1);
    return entry;
}

struct fi_cq_err_entry failure(struct side *side) {
    struct fi_cq_err_entry entry = {0};
    EQUAL(fi_cq_sread(side->cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, PATIENCE_MS), -FI_EAVAIL);
    EQUAL(fi_cq_readerr(side->cq, &entry, 0), 1);
    return entry;
}

void expect_nothing(struct side *side) {
    EQUAL(fi_cq_sread(side->cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, 10), -FI_EAGAIN);
}

unsigned char *pattern(size_t length, unsigned seed) {
    unsigned char *bytes = malloc(length + 1);
    for (size_t at = 0; at <= length; at++) bytes[at] = (unsigned char)(at * 7 + at / 251 + seed * 37);
    return bytes;
}

int main(int count, char **names) {
    const struct test *groups[] = {object_tests, message_tests, access_tests, peer_tests, thread_tests, runtime_tests,
                                   level_tests, departure_tests, named_tests, process_tests, device_tests};
    int passed = 0;
    for (size_t group = 0; group < sizeof groups / sizeof *groups; group++) {
        for (const struct test *test = groups[group]; test->name; test++) {
            bool is_chosen = count == 1 && groups[group] != named_tests;
            for (int at = 1; at < count; at++) is_chosen |= !strcmp(names[at], test->name);
            if (!is_chosen || !(test->devices & device())) continue;
            fprintf(stderr, "%s\n", test->name);
            struct side a = open_side((struct options){.av_type = FI_AV_MAP});
            struct side b = open_side((struct options){.av_type = FI_AV_TABLE});
            OK(introduce(&a, b.ep));
            OK(introduce(&b, a.ep));
            test->run(&a, &b);
            stop_overhearing();
            close_side(&a);
            close_side(&b);
            passed++;
        }
    }
    printf("%d tests passed on libfabric %d.%d\n", passed, FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
    return passed == 0;
}
