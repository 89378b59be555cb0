/* GCC's OpenMP, seen through the calls that the compiler makes to its library. */

typedef void (*body)(void *);
typedef void (*copier)(void *, void *);

static _Thread_local struct task *running, outside_teams;

static struct task *current(void) { return running ? running : &outside_teams; }

struct parallel {
    /* libgomp looks for a team's task reductions in the first word of its data. */
    void *reductions;
    body run;
    void *data;
    struct team team;
};

static void run_member(void *argument) {
    struct parallel *parallel = argument;
    struct task *outer = running, task = enter_team(parallel->team);
    running = &task;
    parallel->run(parallel->data);
    reach_barrier(&task, CALLER);
    running = outer;
}

#define UNWRAP(...) __VA_ARGS__

#define PARALLEL(name, first_word, parameters, arguments) \
    WRAP(unsigned, name, (body run, void *data, UNWRAP parameters)) { \
        struct parallel parallel = {first_word, run, data, fork_team(current(), CALLER)}; \
        unsigned size = __real_##name(run_member, &parallel, UNWRAP arguments); \
        join_team(parallel.team, CALLER); \
        return size; \
    }

#define CHUNKED_TEAM(schedule) \
    PARALLEL(GOMP_parallel_loop_##schedule, NULL, (unsigned threads, long from, long to, long step, long chunk, unsigned flags), \
             (threads, from, to, step, chunk, flags))

#define RUNTIME_TEAM(schedule) \
    PARALLEL(GOMP_parallel_loop_##schedule, NULL, (unsigned threads, long from, long to, long step, unsigned flags), \
             (threads, from, to, step, flags))

PARALLEL(GOMP_parallel, NULL, (unsigned threads, unsigned flags), (threads, flags))
PARALLEL(GOMP_parallel_reductions, *(void **)data, (unsigned threads, unsigned flags), (threads, flags))
PARALLEL(GOMP_parallel_sections, NULL, (unsigned threads, unsigned count, unsigned flags), (threads, count, flags))
CHUNKED_TEAM(dynamic) CHUNKED_TEAM(guided) CHUNKED_TEAM(nonmonotonic_dynamic) CHUNKED_TEAM(nonmonotonic_guided)
RUNTIME_TEAM(runtime) RUNTIME_TEAM(nonmonotonic_runtime) RUNTIME_TEAM(maybe_nonmonotonic_runtime)

/* Those that can be cancelled say whether they were. */
#define BARRIER(name) \
    WRAP(uintptr_t, name, (void)) { \
        reach_barrier(current(), CALLER); \
        uintptr_t result = __real_##name(); \
        leave_barrier(current(), CALLER); \
        return result; \
    }

BARRIER(GOMP_barrier) BARRIER(GOMP_loop_end) BARRIER(GOMP_sections_end)
BARRIER(GOMP_barrier_cancel) BARRIER(GOMP_loop_end_cancel) BARRIER(GOMP_sections_end_cancel)

#define NEXT_PIECE(name, type) \
    WRAP(type, name, (void *from, void *to)) { \
        mark_on_demand(CALLER); \
        type piece = __real_##name(from, to); \
        await_company(current()->team); \
        return piece; \
    }

#define NEXT_CHUNK(schedule) NEXT_PIECE(GOMP_loop_##schedule##_next, bool) NEXT_PIECE(GOMP_loop_ull_##schedule##_next, bool)

NEXT_CHUNK(dynamic) NEXT_CHUNK(guided) NEXT_CHUNK(nonmonotonic_dynamic) NEXT_CHUNK(nonmonotonic_guided)
NEXT_CHUNK(maybe_nonmonotonic_runtime)
NEXT_PIECE(GOMP_sections_start, unsigned) NEXT_PIECE(GOMP_sections_next, unsigned)
FIRST_COMER(GOMP_single_start, bool)
ORDERS(GOMP_ordered_start, GOMP_ordered_end, current()->team.number)

/* These stand for two locks inside libgomp, and a report shows their names. */
static _Alignas(64) char omp_critical[64], omp_atomic[64];

SETS(GOMP_critical_start, omp_critical) UNSETS(GOMP_critical_end, omp_critical)
SETS(GOMP_atomic_start, omp_atomic) UNSETS(GOMP_atomic_end, omp_atomic)
SETS(GOMP_critical_name_start, object) UNSETS(GOMP_critical_name_end, object)

/* What libgomp is given as a task's data. The program's own follows it, at `offset`. */
struct parcel {
    /* The first words of the program's data, of which libgomp sets some: a loop's range or an event. */
    uintptr_t words[3];
    size_t words_set, offset, bytes;
    body run;
    copier copy;
    void *data, **depend;
    struct task task;
};

/* A list starts with its length and its count of writers. Or it starts with zero, its length, and the
 * counts of writers, exclusive writers and readers; the rest are depend objects. */
static size_t dependence_count(void **depend) { return depend ? (uintptr_t)depend[!depend[0]] : 0; }

static uintptr_t dependence(void **depend, size_t at) {
    const uintptr_t *words = (const uintptr_t *)depend;
    if (words[0])
        return 2 * words[2 + at] + (at < words[1]);
    if (at < words[2] + words[3] + words[4])
        return 2 * words[5 + at] + (at < words[2] + words[3]);
    return 2 * *(const uintptr_t *)words[5 + at] + 1;
}

static void copy_parcel(void *to, void *from) {
    struct parcel *parcel = __real_memcpy(to, from, sizeof *parcel);
    if (parcel->copy)
        parcel->copy(allocated(ALLOCATE, CALLER, (char *)to + parcel->offset, parcel->bytes), parcel->data);
    else
        __real_memcpy((char *)to + parcel->offset, parcel->data, parcel->bytes);
    parcel->task = spawn_task(current(), CALLER);
    for (size_t at = 0; at < dependence_count(parcel->depend); at++)
        dependences(&parcel->task)[parcel->task.dependence_count++] = dependence(parcel->depend, at);
}

static void run_parcel(void *argument) {
    struct parcel *parcel = argument;
    struct task *outer = running;
    void *data = (char *)argument + parcel->offset;
    if (!parcel->copy)
        allocated(ALLOCATE, CALLER, data, parcel->bytes);
    __real_memcpy(data, parcel->words, parcel->words_set * sizeof *parcel->words);
    begin_task(running = &parcel->task);
    parcel->run(data);
    end_task(&parcel->task);
    running = outer;
}

static void pack(struct parcel *parcel, long *bytes, long *alignment) {
    *alignment = *alignment < 16 ? 16 : *alignment;
    size_t header = sizeof *parcel + dependence_count(parcel->depend) * sizeof(uintptr_t);
    parcel->offset = (header + (size_t)*alignment - 1) & -(size_t)*alignment;
    parcel->bytes = (size_t)*bytes;
    *bytes += (long)parcel->offset;
}

enum { HAS_DEPEND = 1 << 3, NO_GROUP = 1 << 11, REDUCES = 1 << 12, DETACHES = 1 << 13 };

WRAP(void, GOMP_task, (body run, void *data, copier copy, long bytes, long alignment, bool defers, unsigned flags, void **depend, int priority, void *event)) {
    struct parcel parcel = {.words_set = flags & DETACHES && data, .run = run, .copy = copy, .data = data, .depend = flags & HAS_DEPEND ? depend : NULL};
    pack(&parcel, &bytes, &alignment);
    __real_GOMP_task(run_parcel, &parcel, copy_parcel, bytes, alignment, defers, flags, depend, priority, event);
}

/* Given a function that copies, libgomp may put all of a loop's tasks on the stack. So unless the
 * program has one itself, the tasks are plain copies of one. */
#define TASK_LOOP(name) \
    WRAP(void, name, (body run, void *data, copier copy, long bytes, long alignment, unsigned flags, long tasks, int priority, long from, long to, long step)) { \
        struct parcel parcel = {{0, 0, flags & REDUCES ? ((uintptr_t *)data)[2] : 0}, 2, .run = run, .copy = copy, .data = data}; \
        pack(&parcel, &bytes, &alignment); \
        current()->open_groups += !(flags & NO_GROUP); \
        char room[copy ? 1 : bytes + alignment]; \
        void *whole = copy ? (void *)&parcel : room + -(uintptr_t)room % (uintptr_t)alignment; \
        if (!copy) \
            copy_parcel(whole, &parcel); \
        __real_##name(run_parcel, whole, copy ? copy_parcel : NULL, bytes, alignment, flags, tasks, priority, from, to, step); \
        if (!(flags & NO_GROUP)) \
            end_group(current(), CALLER); \
    }

TASK_LOOP(GOMP_taskloop) TASK_LOOP(GOMP_taskloop_ull)

WRAP(void, GOMP_taskwait, (void)) {
    __real_GOMP_taskwait();
    acquire(CALLER, token(CHILDREN, current()->number));
}

WRAP(void, GOMP_taskwait_depend, (void **depend)) {
    __real_GOMP_taskwait_depend(depend);
    for (size_t at = 0; at < dependence_count(depend); at++)
        await_dependence(dependence(depend, at));
}

WRAP(void, GOMP_taskgroup_start, (void)) {
    current()->open_groups++;
    __real_GOMP_taskgroup_start();
}

WRAP(void, GOMP_taskgroup_end, (void)) {
    __real_GOMP_taskgroup_end();
    end_group(current(), CALLER);
}
