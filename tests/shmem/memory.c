#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static long initialised = 41, zeroed[1 << 12];

static void check_pointer(long *word) {
    *word = me;
    shmem_barrier_all();
    long *theirs = shmem_ptr(word, next);
    int is_near = shmem_team_translate_pe(SHMEM_TEAM_WORLD, next, SHMEM_TEAM_SHARED) >= 0;
    CHECK(shmem_ptr(word, me) == word && !theirs == !is_near && shmem_addr_accessible(word, next));
    CHECK((theirs ? *theirs : shmem_long_g(word, next)) == next);
    shmem_barrier_all();
}

static void in_child(void) { initialised++; }
__attribute__((constructor)) static void prepare(void) { pthread_atfork(NULL, NULL, in_child); }

static void check_fork(void) {
    int status;
    pid_t child = fork();
    if (child == 0) _exit(initialised++ == 42 ? 0 : 1);
    CHECK(waitpid(child, &status, 0) == child && status == 0 && initialised == 41);
}

void test_memory(void) {
    long local;
    CHECK(shmem_long_g(&initialised, next) == 41 && shmem_long_g(zeroed + 4000, next) == 0);
    CHECK(!shmem_addr_accessible(&local, me) && !shmem_ptr(&local, me) && !shmem_pe_accessible(pes));
    check_pointer(zeroed + 1);
    check_fork();

    CHECK(!shmem_malloc(0) && !shmem_malloc((size_t)1 << 50) && !shmem_calloc(SIZE_MAX / 2, 4));
    long *block = shmem_malloc(800), *other = shmem_align(1 << 12, 8);
    CHECK(block && other && (uintptr_t)other % (1 << 12) == 0);
    check_pointer(other);
    memset(block, 0xff, 800);
    shmem_free(block);
    block = shmem_calloc(100, 8);
    CHECK(shmem_long_g(block + 99, next) == 0);
    shmem_barrier_all();

    /* It moves, into memory that the heap has to grow by. */
    size_t words = (17 << 20) / 8;
    block[99] = me;
    block = shmem_realloc(block, 8 * words);
    CHECK(block && shmem_long_g(block + 99, next) == next);
    check_pointer(block + words - 1);
    CHECK(shmem_realloc(block, 8) == block && !shmem_realloc(block, 0));
    shmem_free(other);
}
