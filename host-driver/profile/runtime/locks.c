/* Locks, conditions, semaphores and barriers. A release is recorded before it happens and an acquire
 * after, so the trace has them in their true order. */

/* An address for something that orders threads and is nowhere in memory. */
enum token { THREAD, EVEN_ROUND, ODD_ROUND, TEAM, TASK, CHILDREN, GROUP, ORDERED, WRITERS, READERS };

static const void *token(enum token kind, uintptr_t number) {
    return (const void *)((uintptr_t)(0x80 + kind) << 56 | number);
}

static void release(uintptr_t instruction, const void *object) { note(RELEASE, instruction, object, 0); }

static void acquire(uintptr_t instruction, const void *object) { note(ACQUIRE, instruction, object, 0); }

/* What is known of barriers and spin locks, by address. Callers hold the lock. */
enum { MARKS = 1 << 16, PROBES = 8 };

static struct mark {
    const volatile void *address;
    uint32_t rounds;
    bool is_lock;
} marks[MARKS + PROBES];

/* The mark of `address`, or else a free one, or else one to replace. */
static struct mark *mark_for(const volatile void *address) {
    struct mark *mark = &marks[mix(0, (uintptr_t)address) % MARKS], *last = mark + PROBES;
    while (mark < last && mark->address && mark->address != address)
        mark++;
    return mark;
}

static const struct mark *find_mark(const volatile void *address) {
    static const struct mark none;
    const struct mark *mark = mark_for(address);
    return mark->address == address ? mark : &none;
}

static struct mark *add_mark(const volatile void *address) {
    struct mark *mark = mark_for(address);
    if (mark->address != address)
        *mark = (struct mark){.address = address};
    return mark;
}

static void hold(const volatile void *lock, enum kind kind) {
    self.last_lock = lock;
    if (self.held < HOLDS)
        self.holds[self.held++] = (struct hold){lock, kind};
}

static struct hold *holds(const volatile void *lock) {
    for (size_t at = self.held; at--;)
        if (self.holds[at].lock == lock)
            return &self.holds[at];
    return NULL;
}

static void let_go(const volatile void *lock) {
    struct hold *found = holds(lock);
    if (found)
        *found = self.holds[--self.held];
}

/* Every kind of lock changes its first word. */
SHARED_CODE void locked(enum kind kind, uintptr_t instruction, const void *lock) {
    note(kind, instruction, lock, sizeof(int));
    hold(lock, kind);
}

SHARED_CODE void unlocking(uintptr_t instruction, const void *lock) {
    note(UNLOCK, instruction, lock, 0);
    let_go(lock);
}

/* These pass on up to four words, whatever the function takes: the object, a clock and a deadline. */
#define WORDS (void *object, void *second, void *third, void *fourth)
#define PASS(name) __real_##name(object, second, third, fourth)

#define TAKES(name, kind) \
    WRAP(int, name, WORDS) { \
        int error = PASS(name); \
        if (!error || error == EOWNERDEAD) \
            locked(kind, CALLER, object); \
        return error; \
    }

#define FREES(name) \
    WRAP(int, name, WORDS) { \
        unlocking(CALLER, object); \
        return PASS(name); \
    }

#define EACH_WAY(family, verb, kind) \
    TAKES(family##_##verb, kind) TAKES(family##_try##verb, kind) TAKES(family##_timed##verb, kind) TAKES(family##_clock##verb, kind)

EACH_WAY(pthread_mutex, lock, LOCK) FREES(pthread_mutex_unlock)
EACH_WAY(pthread_rwlock, wrlock, LOCK) EACH_WAY(pthread_rwlock, rdlock, LOCK | SHARED) FREES(pthread_rwlock_unlock)
TAKES(pthread_spin_lock, LOCK) TAKES(pthread_spin_trylock, LOCK) FREES(pthread_spin_unlock)
TAKES(mtx_lock, LOCK) TAKES(mtx_trylock, LOCK) TAKES(mtx_timedlock, LOCK) FREES(mtx_unlock)

SHARED_CODE void declare_monitor(uintptr_t instruction, const volatile void *mutex) {
    warn_in_library("conditions are", "`ferrule c++`");
    if (mutex != self.monitor)
        declare(MONITOR, instruction, (uint64_t[FIELDS]){(uintptr_t)(self.monitor = mutex)});
}

#define WAITS(name, mutex) \
    WRAP(int, name, WORDS) { \
        declare_monitor(CALLER, mutex); \
        unlocking(CALLER, mutex); \
        int error = PASS(name); \
        acquire(CALLER, object); \
        if (!holds(mutex)) \
            locked(LOCK, CALLER, mutex); \
        return error; \
    }

#define SIGNALS(name) \
    WRAP(int, name, WORDS) { \
        declare_monitor(CALLER, self.last_lock); \
        release(CALLER, object); \
        return PASS(name); \
    }

WAITS(pthread_cond_wait, second) WAITS(pthread_cond_timedwait, second) WAITS(pthread_cond_clockwait, second)
WAITS(cnd_wait, second) WAITS(cnd_timedwait, second)
SIGNALS(pthread_cond_signal) SIGNALS(pthread_cond_broadcast) SIGNALS(cnd_signal) SIGNALS(cnd_broadcast)

#ifdef FERRULE_CXX
/* What libstdc++ has outside its headers. A `unique_lock` starts with its mutex's address. */
WAITS(_ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE, *(void **)second)
SIGNALS(_ZNSt18condition_variable10notify_oneEv) SIGNALS(_ZNSt18condition_variable10notify_allEv)
#endif

#define ACQUIRES(name) \
    WRAP(int, name, WORDS) { \
        int error = PASS(name); \
        if (!error) \
            acquire(CALLER, object); \
        return error; \
    }

ACQUIRES(sem_wait) ACQUIRES(sem_trywait) ACQUIRES(sem_timedwait) ACQUIRES(sem_clockwait)

WRAP(int, sem_post, (sem_t *semaphore)) {
    release(CALLER, semaphore);
    return __real_sem_post(semaphore);
}

static _Thread_local struct once { void *control, (*function)(void); } once;

static void run_once(void) {
    struct once own = once;
    own.function();
    release(CALLER, own.control);
}

#define ONCE(name) \
    WRAP(int, name, (void *control, void (*function)(void))) { \
        once = (struct once){control, function}; \
        int error = __real_##name(control, run_once); \
        acquire(CALLER, control); \
        return error; \
    }

ONCE(pthread_once) ONCE(call_once)

static atomic_ulong phases;

/* Ends the phase whose balance is judged, unless another thread has since `phases` was `seen`. */
SHARED_CODE void meet(unsigned long seen, uintptr_t instruction) {
    if (atomic_compare_exchange_strong(&phases, &seen, seen + 1))
        note(MEETING, instruction, NULL, 0);
}

/* Rounds alternate between two objects, or a thread that wakes late would follow the next round's
 * early arrivals. The first to leave starts the next round. */
WRAP(int, pthread_barrier_wait, (pthread_barrier_t *barrier)) {
    uint32_t round = 0;
    unsigned long seen = phases;
    if (enter())
        round = add_mark(barrier)->rounds, leave();
    const void *object = token(EVEN_ROUND + round % 2, (uintptr_t)barrier);
    release(CALLER, object);
    int result = __real_pthread_barrier_wait(barrier);
    if (enter())
        add_mark(barrier)->rounds += find_mark(barrier)->rounds == round, leave();
    meet(seen, CALLER);
    acquire(CALLER, object);
    return result;
}
