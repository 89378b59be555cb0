/* The ways of handing over that POSIX and C11 have. */

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <threads.h>

#include "turns.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t barrier;
static sem_t semaphore;
static int tokens, arrivals;
static atomic_int flag, countdown = 2;

#define LOCKED(code) do { pthread_mutex_lock(&mutex); code; pthread_mutex_unlock(&mutex); } while (0)

static void give_condition(void) { LOCKED(tokens++; pthread_cond_signal(&condition)); }
static void take_condition(void) { LOCKED(while (!tokens) pthread_cond_wait(&condition, &mutex); tokens--); }
static void give_polled(void) { LOCKED(tokens = 1); }
static void take_polled(void) { for (int found = 0; !found; usleep(1000)) LOCKED(found = tokens; tokens = 0); }
static void give_semaphore(void) { sem_post(&semaphore); }
static void take_semaphore(void) { sem_wait(&semaphore); }
static void give_flag(void) { flag = 1; }
static void take_flag(void) { while (!flag) usleep(1000); }
static void give_fence(void) { atomic_thread_fence(memory_order_release), atomic_store_explicit(&flag, 1, memory_order_relaxed); }
static void take_fence(void) { while (!atomic_exchange_explicit(&flag, 0, memory_order_relaxed)) usleep(1000); }
static void give_countdown(void) { countdown--; }
static void take_countdown(void) { if (--countdown) while (countdown) usleep(1000); }
static void meet_barrier(void) { pthread_barrier_wait(&barrier); }

static void meet_broadcast(void) {
    LOCKED(if (++arrivals % 2) pthread_cond_wait(&condition, &mutex); else pthread_cond_broadcast(&condition));
}

static void (*give)(void), (*take)(void);

static int run(void *own) {
    take_turn(own != NULL, give, take, give == take);
    return 0;
}

static int work_alone(void *own) {
    work(own != NULL);
    return 0;
}

int main(int argc, char **argv) {
    assert(argc == 3);
    start_turns(argv[2]);
    pthread_barrier_init(&barrier, NULL, 2);
    sem_init(&semaphore, 0, 0);
#define WAY(way, giving, taking) if (IS(way)) give = giving##_##way, take = taking##_##way;
    WAY(condition, give, take) WAY(polled, give, take) WAY(semaphore, give, take) WAY(flag, give, take)
    WAY(fence, give, take) WAY(countdown, give, take) WAY(barrier, meet, meet) WAY(broadcast, meet, meet)
    assert(give || IS(join));
    int joins_each = !give && when != 'b';
    thrd_t threads[2];
    for (long own = 0; own < 2; own++) {
        assert(thrd_create(&threads[own], give ? run : work_alone, (void *)own) == thrd_success);
        if (joins_each)
            thrd_join(threads[own], NULL);
    }
    for (int own = 0; own < 2 && !joins_each; own++)
        thrd_join(threads[own], NULL);
}
