/* Four pthreads pass blocks around a ring, by loads, by memcpy and by atomics. The first argument
 * names the region of the loads. A second makes it `crash`, `kill` itself or `fork` at its end. */

#include <assert.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

void ferrule_region_begin(const char *name), ferrule_region_end(void);

enum { THREADS = 4, ROUNDS = 5, WORDS = 256, LONG = 100000 };

static struct {
    _Alignas(64) uint64_t words[WORDS];
    char bytes[LONG];
    _Atomic uint16_t round;
    _Atomic unsigned __int128 wide;
} blocks[THREADS];
static pthread_barrier_t barrier;

static void pass(const char *name, int own, int from, int round) {
    for (int at = 0; at < WORDS; at++)
        blocks[own].words[at] = own + round;
    memset(blocks[own].bytes, own + round, LONG);
    assert(atomic_fetch_add(&blocks[own].round, 1) == round);
    unsigned __int128 expected = round;
    assert(atomic_compare_exchange_strong(&blocks[own].wide, &expected, round + 1));
    pthread_barrier_wait(&barrier);

    ferrule_region_begin(name);
    for (int at = 0; at < 3 * WORDS; at++)
        assert(blocks[from].words[at % WORDS] == (uint64_t)(from + round));
    ferrule_region_begin("atomics");
    assert(blocks[from].round == round + 1 && blocks[from].wide == (unsigned)round + 1);
    ferrule_region_end();
    ferrule_region_end();
    static _Thread_local char copy[LONG];
    memcpy(copy, blocks[from].bytes, LONG); /* The copy. */
    assert(copy[LONG - 1] == from + round);
    pthread_barrier_wait(&barrier);
}

struct worker {
    pthread_t thread;
    int number;
    const char *name;
};

static void *work(void *argument) {
    struct worker worker = {.number = ((struct worker *)argument)->number, .name = ((struct worker *)argument)->name};
    for (int round = 0; round < ROUNDS; round++)
        pass(worker.name, worker.number, (worker.number + THREADS - 1) % THREADS, round);
    return NULL;
}

int main(int argc, char **argv) {
    struct worker workers[THREADS];
    pthread_barrier_init(&barrier, NULL, THREADS);
    for (int number = 0; number < THREADS; number++) {
        workers[number].number = number, workers[number].name = argv[1];
        assert(!pthread_create(&workers[number].thread, NULL, work, &workers[number]));
    }
    for (int number = 0; number < THREADS; number++)
        pthread_join(workers[number].thread, NULL);
    if (argc > 2 && !strcmp(argv[2], "crash"))
        abort();
    if (argc > 2 && !strcmp(argv[2], "kill"))
        raise(SIGKILL);
    pid_t child = argc > 2 && !strcmp(argv[2], "fork") ? fork() : -1;
    /* The second child records nothing. */
    if (child > 0 && fork() == 0)
        _exit(0);
    while (wait(NULL) > 0) {}
    blocks[0].round = 0;
    if (child == 0)
        _exit(0);
}
