/* What OpenMP's teams, tasks and locks order, whichever library runs them. */

/* Numbers are used again after this many, so that the analysis needs a bounded number of objects.
 * That can only order more. */
enum { NUMBERS = 1 << 14 };

struct team {
    uint32_t number, level;
};

/* An implicit task or an explicit one. */
struct task {
    struct team team;
    uint32_t number, parent;
    /* The task whose taskgroup waits for it, and how many of its own are open. */
    uint32_t group, open_groups;
    /* How many of the team's barriers came before it, and the phase in which it reached the last. */
    uint32_t barriers;
    unsigned long phase;
    size_t dependence_count;
};

/* These follow a task in memory: addresses, doubled, and odd for those that it writes. */
static uintptr_t *dependences(const struct task *task) { return (uintptr_t *)(task + 1); }

static uint32_t next_number(void) {
    static atomic_uint numbers;
    return 1 + numbers++ % NUMBERS;
}

static const void *round_of(struct team team, uint32_t barriers) { return token(EVEN_ROUND + barriers % 2, team.number); }

/* How many threads of each team have started work that is handed out on demand. */
static atomic_uint takers[NUMBERS + 1];

SHARED_CODE struct team fork_team(const struct task *parent, uintptr_t instruction) {
    struct team team = {next_number(), parent->team.level + 1};
    warn_in_library("OpenMP is", "-fopenmp");
    takers[team.number] = 0;
    if (team.level == 1)
        meet(phases, instruction);
    declare_frames();
    release(instruction, token(TEAM, team.number));
    return team;
}

static struct task enter_team(struct team team) {
    acquire(CALLER, token(TEAM, team.number));
    return (struct task){.team = team, .number = next_number()};
}

SHARED_CODE void join_team(struct team team, uintptr_t instruction) {
    acquire(instruction, round_of(team, 0));
    acquire(instruction, round_of(team, 1));
    if (team.level == 1)
        meet(phases, instruction);
}

static void reach_barrier(struct task *task, uintptr_t instruction) {
    task->phase = phases;
    release(instruction, round_of(task->team, task->barriers));
}

SHARED_CODE void leave_barrier(struct task *task, uintptr_t instruction) {
    if (task->team.level <= 1)
        meet(task->phase, instruction);
    acquire(instruction, round_of(task->team, task->barriers++));
}

SHARED_CODE void mark_on_demand(uintptr_t instruction) {
    static atomic_ulong marked = ULONG_MAX;
    if (marked == phases)
        return;
    marked = phases;
    note(ON_DEMAND, instruction, NULL, 0);
}

int omp_get_num_threads(void);
double omp_get_wtime(void);

/* On a busy machine one thread could take all the work, which would hide its sharing. So the first to
 * take some waits for a second, for half a second at most, until that has been in vain three times. */
SHARED_CODE void await_company(struct team team) {
    static atomic_uint waits_in_vain;
    static _Thread_local uint32_t last_team;
    if (!recording || gap.is_open || last_team == team.number)
        return;
    last_team = team.number;
    if (takers[team.number]++ || waits_in_vain >= 3 || omp_get_num_threads() == 1)
        return;
    for (double end = omp_get_wtime() + 0.5; takers[team.number] == 1 && omp_get_wtime() < end;)
        usleep(150);
    waits_in_vain += takers[team.number] == 1;
}

static struct task spawn_task(const struct task *parent, uintptr_t instruction) {
    struct task task = {.team = parent->team, .number = next_number(), .parent = parent->number, .barriers = parent->barriers};
    task.group = parent->open_groups ? parent->number : parent->group;
    mark_on_demand(instruction);
    release(instruction, token(TASK, task.number));
    return task;
}

static void await_dependence(uintptr_t dependence) {
    acquire(CALLER, token(WRITERS, dependence / 2));
    if (dependence % 2)
        acquire(CALLER, token(READERS, dependence / 2));
}

static void begin_task(const struct task *task) {
    await_company(task->team);
    acquire(CALLER, token(TASK, task->number));
    for (size_t at = 0; at < task->dependence_count; at++)
        await_dependence(dependences(task)[at]);
}

static void end_task(const struct task *task) {
    for (size_t at = 0; at < task->dependence_count; at++)
        release(CALLER, token(dependences(task)[at] % 2 ? WRITERS : READERS, dependences(task)[at] / 2));
    release(CALLER, token(CHILDREN, task->parent));
    if (task->group)
        release(CALLER, token(GROUP, task->group));
    release(CALLER, round_of(task->team, task->barriers));
}

static void end_group(struct task *task, uintptr_t instruction) {
    task->open_groups--;
    acquire(instruction, token(GROUP, task->number));
}

#define SETS(name, lock) \
    WRAP(void, name, WORDS) { \
        PASS(name); \
        locked(LOCK, CALLER, lock); \
    }

#define UNSETS(name, lock) \
    WRAP(void, name, WORDS) { \
        unlocking(CALLER, lock); \
        PASS(name); \
    }

#define OPENMP_LOCK(kind) \
    SETS(omp_set_##kind, object) \
    UNSETS(omp_unset_##kind, object) \
    WRAP(int, omp_test_##kind, (void *lock)) { \
        int depth = __real_omp_test_##kind(lock); \
        if (depth) \
            locked(LOCK, CALLER, lock); \
        return depth; \
    }

/* Fortran's names end in an underscore. */
OPENMP_LOCK(lock) OPENMP_LOCK(nest_lock) OPENMP_LOCK(lock_) OPENMP_LOCK(nest_lock_)

#define ORDERS(start, end, team) \
    WRAP(void, start, WORDS) { \
        PASS(start); \
        acquire(CALLER, token(ORDERED, team)); \
    } \
    WRAP(void, end, WORDS) { \
        release(CALLER, token(ORDERED, team)); \
        PASS(end); \
    }

/* Whichever thread comes first runs these. */
#define FIRST_COMER(name, type) \
    WRAP(type, name, WORDS) { \
        mark_on_demand(CALLER); \
        return PASS(name); \
    }
