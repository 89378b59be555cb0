/* Writes the format of the ferrule-trace crate. Callers hold the lock. */

enum kind {
    LOAD = 1, STORE, UPDATE, ON_DEMAND = 5, RELEASE, ACQUIRE, LOCK, UNLOCK, MONITOR, MEETING, RESUME, ALLOCATE, MAPPED, FRAME,
    /* An event's last flag, and what each kind means by it. */
    ATOMIC = 1 << 15, SHARED = ATOMIC, LAST = ATOMIC, STACK = ATOMIC,
};
enum field { ADDRESS, LENGTH, ACTOR, PEER, WINDOW, TIME, FIELDS };
enum tag { MODULE = 64, SITE, END, LIMIT };
enum { HISTORIES = 64, BLOCK_HEADER = 12, FULL_BLOCK = 1 << 15, MAX_BLOCK = 1 << 16 };
enum { MAX_ACTORS = 1 << 16, MAX_SITES = 1 << 20, MAX_ACCESS = 1 << 16 };

static atomic_bool recording;

static struct {
    char folder[PATH_MAX];
    /* Empty until the first block, so that a child that only calls exec leaves no file. */
    char path[PATH_MAX + 64];
    uint8_t block[BLOCK_HEADER + MAX_BLOCK];
    size_t used;
    uint64_t history[HISTORIES][FIELDS];
    uint32_t crc_table[256];
} trace;

static void give_up(const char *cause, const char *cure) {
    recording = false;
    /* A write to a pipe with no reader would end the program. */
    struct pollfd stream = {.fd = STDERR_FILENO};
    if (syscall(SYS_ppoll, &stream, 1, &(struct timespec){0}, NULL, 0) <= 0)
        dprintf(STDERR_FILENO, "ferrule: recording has stopped: %s; %s\n", cause, cure);
}

static void start_block(void) {
    trace.used = BLOCK_HEADER;
    memset(trace.history, 0, sizeof trace.history);
}

static void start_trace(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
        trace.crc_table[byte] = crc;
    }
    trace.path[0] = 0;
    start_block();
}

/* Opens the trace. Meanwhile plugs hold the numbers of closed standard streams, so that another
 * thread's output cannot go into it. */
static long open_trace(int flags) {
    long plugs[STDERR_FILENO + 2], count = 0;
    do
        plugs[count] = syscall(SYS_openat, AT_FDCWD, "/", O_PATH | O_CLOEXEC);
    while ((unsigned long)plugs[count++] <= STDERR_FILENO && count <= STDERR_FILENO + 1);
    /* The last is no plug, and its number may be the only one that is free. */
    syscall(SYS_close, plugs[--count]);
    long file = syscall(SYS_openat, AT_FDCWD, trace.path, O_WRONLY | O_APPEND | O_CLOEXEC | flags, 0666);
    while (count)
        syscall(SYS_close, plugs[--count]);
    return file;
}

/* Opens the file each time, since the program may close any descriptor. These are raw system
 * calls, because the library's may cancel the thread while it holds the lock. */
static bool append(const uint8_t *bytes, size_t length, int flags) {
    long file = open_trace(flags);
    if (file < 0)
        return false;
    while (length) {
        long written = syscall(SYS_write, file, bytes, length);
        if (written > 0)
            bytes += written, length -= (size_t)written;
        else if (errno != EINTR)
            break;
    }
    syscall(SYS_close, file);
    return length == 0;
}

static bool create_file(void) {
    static const uint8_t header[20] = {'F', 'E', 'R', 'R', 'T', 'R', 'A', 'C', 2, 0, 0, 0, 1};
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    snprintf(trace.path, sizeof trace.path, "%s/threads-%lld%09ld-%d.trace", trace.folder,
             (long long)now.tv_sec, now.tv_nsec, (int)getpid());
    return append(header, sizeof header, O_CREAT | O_EXCL);
}

static void flush(void) {
    int programs_errno = errno;
    uint32_t length = (uint32_t)(trace.used - BLOCK_HEADER), crc = ~0u;
    for (size_t at = BLOCK_HEADER; at < trace.used; at++)
        crc = crc >> 8 ^ trace.crc_table[(uint8_t)crc ^ trace.block[at]];
    uint32_t words[] = {length, ~length, ~crc};
    for (int at = 0; at < BLOCK_HEADER; at++)
        trace.block[at] = (uint8_t)(words[at / 4] >> at % 4 * 8);
    if (recording && !((trace.path[0] || create_file()) && append(trace.block, trace.used, 0)))
        give_up(strerror(errno), "check the folder in FERRULE_PROFILE");
    start_block();
    errno = programs_errno;
}

static inline void put_byte(uint8_t byte) { trace.block[trace.used++] = byte; }

static inline void put_number(uint64_t number) {
    for (; number >= 0x80; number >>= 7)
        put_byte((uint8_t)number | 0x80);
    put_byte((uint8_t)number);
}

static void put_text(const char *text) {
    put_number(strlen(text));
    while (*text)
        put_byte((uint8_t)*text++);
}

static inline void end_record(void) {
    if (trace.used >= FULL_BLOCK)
        flush();
}

static inline void put_event(enum kind kind, uint32_t site, const uint64_t fields[FIELDS]) {
    uint64_t *before = trace.history[site % HISTORIES];
    put_byte((uint8_t)kind);
    uint8_t *changed = &trace.block[trace.used];
    put_byte((uint8_t)(kind >> 8));
    put_number(site);
    for (int field = 0; field < FIELDS; field++) {
        uint64_t difference = fields[field] - before[field];
        if (difference) {
            *changed |= 1 << field;
            put_number(difference << 1 ^ -(difference >> 63));
            before[field] = fields[field];
        }
    }
    end_record();
}

static void end_trace(enum tag how) {
    put_byte(how);
    flush();
    recording = false;
}
