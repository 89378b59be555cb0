/* Clang's OpenMP, seen through the standard's interface for tools, and through the compiler's calls
 * where that says too little. */

#include <omp-tools.h>

static _Thread_local struct team own_team;

/* A task that found no memory counts as one outside any team. */
static struct task *task_in(const ompt_data_t *data) {
    static _Thread_local struct task outside_teams;
    return data && data->ptr ? data->ptr : &outside_teams;
}

static void keep(ompt_data_t *data, struct task task) {
    if ((data->ptr = __real_malloc(sizeof task)))
        *task_in(data) = task;
}

static void discard(ompt_data_t *data) {
    free(data->ptr);
    data->ptr = NULL;
}

static struct team team_in(const ompt_data_t *data) {
    return data ? (struct team){(uint32_t)data->value, (uint32_t)(data->value >> 32)} : (struct team){0, 0};
}

static void on_fork(ompt_data_t *parent, const void *frame, ompt_data_t *parallel, unsigned size, int flags, const void *code) {
    (void)frame, (void)size, (void)flags;
    struct team team = fork_team(task_in(parent), (uintptr_t)code);
    parallel->value = (uint64_t)team.level << 32 | team.number;
}

static void on_join(ompt_data_t *parallel, ompt_data_t *parent, int flags, const void *code) {
    (void)flags;
    join_team(team_in(parallel), (uintptr_t)code);
    own_team = task_in(parent)->team;
}

static void on_member(ompt_scope_endpoint_t point, ompt_data_t *parallel, ompt_data_t *task) {
    if (point == ompt_scope_begin)
        keep(task, enter_team(own_team = team_in(parallel)));
    else
        discard(task);
}

static void on_wait(ompt_sync_region_t kind, ompt_scope_endpoint_t point, ompt_data_t *parallel, ompt_data_t *data, const void *code) {
    (void)parallel;
    struct task *task = task_in(data);
    bool begins = point == ompt_scope_begin;
    if (kind == ompt_sync_region_taskgroup)
        begins ? (void)task->open_groups++ : end_group(task, (uintptr_t)code);
    else if (kind != ompt_sync_region_taskwait)
        (begins ? reach_barrier : leave_barrier)(task, (uintptr_t)code);
    else if (!begins)
        acquire((uintptr_t)code, token(CHILDREN, task->number));
}

static void on_spawn(ompt_data_t *parent, const void *frame, ompt_data_t *task, int flags, int has_dependences, const void *code) {
    (void)frame, (void)flags, (void)has_dependences;
    keep(task, spawn_task(task_in(parent), (uintptr_t)code));
}

static void on_dependences(ompt_data_t *data, const ompt_dependence_t *list, int count) {
    struct task *task = data->ptr ? __real_realloc(data->ptr, sizeof *task + (size_t)count * sizeof(uintptr_t)) : NULL;
    if (!task)
        return;
    data->ptr = task;
    for (task->dependence_count = 0; count--; list++)
        dependences(task)[task->dependence_count++] = 2 * (uintptr_t)list->variable.ptr + (list->dependence_type != ompt_dependence_type_in);
}

static void on_switch(ompt_data_t *prior, ompt_task_status_t status, ompt_data_t *next) {
    if (status == ompt_task_switch || status == ompt_task_yield) {
        if (task_in(next)->parent)
            begin_task(task_in(next));
    } else if (status != ompt_task_early_fulfill && status != ompt_task_late_fulfill) {
        /* A `taskwait` with dependences is reported as a task that ends and never began. */
        if (!next)
            begin_task(task_in(prior));
        end_task(task_in(prior));
        discard(prior);
    }
}

static int start_tool(ompt_function_lookup_t find, int device, ompt_data_t *data) {
    (void)device, (void)data;
    ompt_set_callback_t set = (ompt_set_callback_t)find("ompt_set_callback");
    set(ompt_callback_parallel_begin, (ompt_callback_t)on_fork);
    set(ompt_callback_parallel_end, (ompt_callback_t)on_join);
    set(ompt_callback_implicit_task, (ompt_callback_t)on_member);
    set(ompt_callback_sync_region, (ompt_callback_t)on_wait);
    set(ompt_callback_task_create, (ompt_callback_t)on_spawn);
    set(ompt_callback_dependences, (ompt_callback_t)on_dependences);
    set(ompt_callback_task_schedule, (ompt_callback_t)on_switch);
    return 1;
}

static void end_tool(ompt_data_t *data) { (void)data; }

ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *library) {
    (void)version, (void)library;
    static ompt_start_tool_result_t tool = {start_tool, end_tool, {0}};
    warn_in_library("OpenMP is", "-fopenmp");
    return recording ? &tool : NULL;
}

#define NEXT_CHUNK(name) \
    WRAP(int, name, (void *place, int thread, void *is_last, void *from, void *to, void *step)) { \
        mark_on_demand(CALLER); \
        int has_chunk = __real_##name(place, thread, is_last, from, to, step); \
        await_company(own_team); \
        return has_chunk; \
    }

NEXT_CHUNK(__kmpc_dispatch_next_4) NEXT_CHUNK(__kmpc_dispatch_next_4u) NEXT_CHUNK(__kmpc_dispatch_next_8) NEXT_CHUNK(__kmpc_dispatch_next_8u)
FIRST_COMER(__kmpc_single, int)
ORDERS(__kmpc_ordered, __kmpc_end_ordered, own_team.number)
SETS(__kmpc_critical, third) SETS(__kmpc_critical_with_hint, third) UNSETS(__kmpc_end_critical, third)

/* A task's data is followed by the addresses of what it shares, whose own address comes first. */
WRAP(void **, __kmpc_omp_task_alloc, (void *place, int thread, int flags, size_t bytes, size_t shared_bytes, void *run)) {
    void **task = allocated(ALLOCATE, CALLER, __real___kmpc_omp_task_alloc(place, thread, flags, bytes, shared_bytes, run), bytes);
    allocated(ALLOCATE, CALLER, task[0], shared_bytes);
    return task;
}
