// The ways of handing over that C++ has.

#include <atomic>
#include <barrier>
#include <condition_variable>
#include <future>
#include <latch>
#include <semaphore>
#include <thread>

#include "turns.h"

static std::barrier<> barrier(2);
static std::latch latch(1);
static std::counting_semaphore<9> semaphore(0);
static std::promise<void> promise;
static std::future<void> future = promise.get_future();
static std::atomic<int> word;
static std::mutex mutex;
static std::condition_variable condition;
static int tokens;

static void run(void (*give)(), void (*take)()) {
    std::jthread first(take_turn, 0, give, take, give == take), second(take_turn, 1, give, take, give == take);
}

static void meet() { barrier.arrive_and_wait(); }

static void give_token() {
    std::lock_guard{mutex}, tokens++;
    condition.notify_one();
}

static void take_token() {
    std::unique_lock held(mutex);
    condition.wait(held, [] { return tokens; });
    tokens--;
}

int main(int argc, char **argv) {
    assert(argc == 3);
    start_turns(argv[2]);
    if (IS(barrier))
        run(meet, meet);
    else if (IS(latch))
        run([] { latch.count_down(); }, [] { latch.wait(); });
    else if (IS(semaphore))
        run([] { semaphore.release(2); }, [] { semaphore.acquire(); });
    else if (IS(future))
        run([] { promise.set_value(); }, [] { future.get(); });
    else if (IS(wait))
        run([] { word = 1, word.notify_one(); }, [] { word.wait(0); });
    else if (IS(condition))
        run(give_token, take_token);
    else
        return 1;
}
