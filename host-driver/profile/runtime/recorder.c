/* The lock, and the trace's life from the program's start to its exit or crash. */

static atomic_flag lock = ATOMIC_FLAG_INIT;
static atomic_uint threads;
static uint64_t event_limit = 500000000, events;

static inline void take(atomic_flag *flag) {
    /* Yielding lets the holder record many events in a row, and run at all on a shared core. */
    while (atomic_flag_test_and_set_explicit(flag, memory_order_acquire))
        sched_yield();
}

static inline void leave(void) {
    atomic_flag_clear_explicit(&lock, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst);
    self.busy = false;
}

/* Takes the lock, unless there is nothing to record. */
static inline bool enter(void) {
    if (!atomic_load_explicit(&recording, memory_order_relaxed) || self.busy)
        return false;
    self.busy = true;
    atomic_signal_fence(memory_order_seq_cst);
    take(&lock);
    if (recording)
        return true;
    leave();
    return false;
}

/* A sample is bursts of this many events. In the gaps, threads count theirs in batches. */
enum { BURST = 1 << 21, BATCH = 1 << 12 };

static struct {
    atomic_bool is_open, is_stopped;
    atomic_llong events_left;
    uint64_t one_in, burst_events;
    uint32_t bursts;
} gap = {.one_in = 1};

static void put(enum kind kind, uintptr_t instruction, uint64_t fields[FIELDS]) {
    if (!self.ordinal)
        self.ordinal = ++threads;
    if (self.ordinal > MAX_ACTORS) {
        flush();
        give_up("a trace holds at most 65536 threads", "use a smaller input");
        return;
    }
    fields[ACTOR] = self.ordinal - 1;
    put_event(kind, site_of(instruction), fields);
    if (++events == event_limit)
        end_trace(LIMIT);
}

/* Begins or ends a gap, if one is due. The phase that it cuts says nothing of balance. */
SHARED_CODE void update_gap(uintptr_t instruction) {
    bool is_open = gap.is_stopped || gap.events_left > 0;
    if (atomic_exchange(&gap.is_open, is_open) == is_open)
        return;
    gap.bursts += !is_open;
    put(is_open ? ON_DEMAND | LAST : RESUME, instruction, (uint64_t[FIELDS]){0});
}

static void record(enum kind kind, uintptr_t instruction, const volatile void *address, size_t length) {
    if (self.burst != gap.bursts) {
        self.burst = gap.bursts;
        for (size_t at = 0; at < self.held; at++)
            put(self.holds[at].kind, instruction, (uint64_t[FIELDS]){(uintptr_t)self.holds[at].lock});
    }
    put(kind, instruction, (uint64_t[FIELDS]){(uintptr_t)address, length});
    if (gap.one_in > 1 && ++gap.burst_events % BURST == 0) {
        gap.events_left = (long long)(gap.one_in - 1) * BURST;
        update_gap(instruction);
    }
}

static void set_stopped(bool is_stopped, uintptr_t instruction) {
    if (!enter())
        return;
    gap.is_stopped = is_stopped;
    update_gap(instruction);
    leave();
}

void ferrule_profile_start(void) { set_stopped(false, CALLER); }

void ferrule_profile_stop(void) { set_stopped(true, CALLER); }

/* As `enter`, for an event that a gap leaves out. */
static inline bool attend(uintptr_t instruction) {
    if (!atomic_load_explicit(&gap.is_open, memory_order_relaxed))
        return enter();
    if (++self.skipped % BATCH == 0 && gap.events_left > 0 && atomic_fetch_sub(&gap.events_left, BATCH) <= BATCH && enter()) {
        update_gap(instruction);
        leave();
    }
    return false;
}

SHARED_CODE void note(enum kind kind, uintptr_t instruction, const volatile void *address, size_t length) {
    if (!attend(instruction))
        return;
    record(kind, instruction, address, length);
    leave();
}

/* Records even in a gap, what later events depend on. */
SHARED_CODE void declare(enum kind kind, uintptr_t instruction, uint64_t fields[FIELDS]) {
    if (!enter())
        return;
    put(kind, instruction, fields);
    leave();
}

static struct regions *own_regions(void) { return self.ordinal == 1 ? &first_regions : &self.regions; }

void ferrule_region_begin(const char *name) {
    if (!enter())
        return;
    struct regions *regions = own_regions();
    if (regions->depth++ < REGIONS) {
        struct region *region = &regions->nested[regions->depth - 1];
        snprintf(region->name, NAME_BYTES, "%s", name ? name : "");
        region->hash = hash_text(region->name);
    }
    leave();
}

void ferrule_region_end(void) {
    if (!enter())
        return;
    own_regions()->depth -= own_regions()->depth != 0;
    leave();
}

static void finish(void) {
    if (!enter())
        return;
    end_trace(END);
    leave();
}

/* Moves the last events out of the tail, and dies as the program would have. The trace has no end record. */
static void crash(int signal_number) {
    if (enter()) {
        flush();
        stop_recording();
        leave();
    }
    raise(signal_number);
}

/* Also in a forked child, which gets a trace of its own. */
static void restart(void) {
    int programs_errno = errno;
    atomic_flag_clear(&lock);
    if (self.ordinal != 1)
        first_regions = self.regions, self.regions.depth = 0;
    threads = self.ordinal = 1;
    self.monitor = NULL;
    events = 0;
    start_trace();
    if (!start_sites())
        give_up(strerror(errno), "free some memory");
    else if (gap.is_open)
        put(ON_DEMAND | LAST, CALLER, (uint64_t[FIELDS]){0});
    errno = programs_errno;
}

static bool read_settings(void) {
    uint64_t paused = 0;
    if (!variable("FERRULE_PROFILE") ||
        !read_count("FERRULE_PROFILE_EVENTS", 1, UINT64_MAX, "set it to a count above 0", &event_limit) ||
        !read_count("FERRULE_PROFILE_SAMPLE", 1, 1000000, "set it to a count from 1 to 1000000", &gap.one_in) ||
        !read_count("FERRULE_PROFILE_PAUSED", 0, 1, "set it to 0 or 1", &paused))
        return false;
    gap.is_open = gap.is_stopped = paused;
    const char *folder = variable("FERRULE_PROFILE");
    mkdir(folder, 0777);
    if (!realpath(folder, trace.folder)) {
        give_up(strerror(errno), "check the folder in FERRULE_PROFILE");
        return false;
    }
    return true;
}

static atomic_flag started = ATOMIC_FLAG_INIT;

/* A library has a copy of the runtime too, which never starts. It is called only for a part that the
 * program's copy lacks. */
static void warn_in_library(const char *what, const char *cure) {
    if (!recording && !atomic_flag_test_and_set(&started) && variable("FERRULE_PROFILE"))
        dprintf(STDERR_FILENO, "ferrule: a library's %s not recorded, so its sharing is overstated; link the program with %s\n", what, cure);
}

/* Every instrumented file calls this before its own constructors. */
void __tsan_init(void) {
    static const int fatal[] = {SIGABRT, SIGBUS, SIGFPE, SIGHUP, SIGILL, SIGINT, SIGPIPE, SIGSEGV, SIGTERM};
    int programs_errno = errno;
    if (!atomic_flag_test_and_set(&started) && read_settings()) {
        self.busy = true, recording = true;
        restart();
        atexit(finish);
        pthread_atfork(NULL, NULL, restart);
        for (size_t at = 0; at < sizeof fatal / sizeof *fatal; at++) {
            struct sigaction before, ours = {.sa_handler = crash, .sa_flags = SA_RESETHAND};
            if (!sigaction(fatal[at], NULL, &before) && before.sa_handler == SIG_DFL)
                sigaction(fatal[at], &ours, NULL);
        }
        self.busy = false;
    }
    errno = programs_errno;
}
