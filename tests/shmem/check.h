/* Each test runs on any number of PEs, and checks what it gets against plain arithmetic. */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "%s:%d: PE %d: %s\n", __FILE__, __LINE__, me, #condition); \
            shmem_global_exit(1); \
        } \
    } while (0)

/* Types of each width and sign. */
#define BITWISE_TYPES(X) X(unsigned, uint) X(int32_t, int32) X(int64_t, int64) X(unsigned long long, ulonglong)
#define ATOMIC_TYPES(X) BITWISE_TYPES(X) X(long, long) X(size_t, size)
#define RMA_TYPES(X) \
    ATOMIC_TYPES(X) X(char, char) X(uint8_t, uint8) X(short, short) X(float, float) X(double, double) \
    X(long double, longdouble)

/* This PE, how many there are, and its neighbours in a ring. */
extern int me, pes, next, previous;

void test_memory(void), test_transfers(void), test_atomics(void), test_loops(void), test_waits(void);
void test_teams(void), test_collectives(void), test_threads(void);
/* Returns whether `counted.c` has that name. */
int run_counted(const char *name);
void make_mistake(const char *name);
