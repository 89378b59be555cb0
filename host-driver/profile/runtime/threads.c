/* Numbers threads in the order of their creation, and orders them after it and before their joining.
 * The pthread definitions hide the C library's, so they also catch the calls of libstdc++ and OpenMP. */

#define NEXT(name) \
    ({ \
        static __typeof__(name) *_Atomic found; \
        if (!found) \
            found = (__typeof__(name) *)dlsym(RTLD_NEXT, #name); \
        (__typeof__(name) *)found; \
    })

/* Threads that can be joined and have not been, and whether one was joined since the last began. */
static atomic_long joinable;
static atomic_bool has_joined;

struct start {
    void *(*function)(void *), *argument;
    uint32_t ordinal;
};

static pthread_key_t ending;

static void end_thread(void *unused) {
    (void)unused;
    declare(RELEASE | LAST, CALLER, (uint64_t[FIELDS]){(uintptr_t)pthread_self()});
}

static void make_ending(void) { pthread_key_create(&ending, end_thread); }

static void *run_thread(void *argument) {
    struct start start = *(struct start *)argument;
    self.ordinal = start.ordinal;
    free(argument);
    static pthread_once_t made = PTHREAD_ONCE_INIT;
    __real_pthread_once(&made, make_ending);
    pthread_setspecific(ending, &ending);
    declare_stack();
    note(ACQUIRE | LAST, CALLER, token(THREAD, start.ordinal), 0);
    return start.function(start.argument);
}

static struct start *prepare(uintptr_t instruction, void *(*function)(void *), void *argument, bool can_be_joined) {
    struct start *start = __real_malloc(sizeof *start);
    if (!start)
        return NULL;
    *start = (struct start){function, argument, ++threads};
    if (can_be_joined && (joinable++ == 0 || has_joined)) {
        has_joined = false;
        meet(phases, instruction);
    }
    declare_frames();
    release(instruction, token(THREAD, start->ordinal));
    return start;
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*function)(void *), void *argument) {
    if (!recording)
        return NEXT(pthread_create)(thread, attributes, function, argument);
    int state = PTHREAD_CREATE_JOINABLE;
    if (attributes)
        pthread_attr_getdetachstate(attributes, &state);
    struct start *start = prepare(CALLER, function, argument, state == PTHREAD_CREATE_JOINABLE);
    int error = start ? NEXT(pthread_create)(thread, attributes, run_thread, start) : EAGAIN;
    if (error && start) {
        joinable -= state == PTHREAD_CREATE_JOINABLE;
        free(start);
    }
    return error;
}

static int joined(int error, uintptr_t instruction, pthread_t thread) {
    if (error)
        return error;
    note(ACQUIRE | LAST, instruction, (void *)thread, 0);
    has_joined = true;
    if (--joinable == 0)
        meet(phases, instruction);
    return 0;
}

int pthread_join(pthread_t thread, void **result) { return joined(NEXT(pthread_join)(thread, result), CALLER, thread); }

#define JOINS(name) WRAP(int, name, WORDS) { return joined(PASS(name), CALLER, (pthread_t)object); }

JOINS(pthread_tryjoin_np) JOINS(pthread_timedjoin_np) JOINS(thrd_join)

int pthread_detach(pthread_t thread) {
    int error = NEXT(pthread_detach)(thread);
    if (!error)
        --joinable;
    return error;
}

/* A C11 thread's result is an int, which comes back in the register of a pointer. */
WRAP(int, thrd_create, (void *thread, void *(*function)(void *), void *argument)) {
    struct start *start = recording ? prepare(CALLER, function, argument, true) : NULL;
    return start ? __real_thrd_create(thread, run_thread, start) : __real_thrd_create(thread, function, argument);
}
