/* Writes the format of the ferrule-trace crate. Callers hold the lock. */

enum kind {
    LOAD = 1, STORE, UPDATE, ON_DEMAND = 5, RELEASE, ACQUIRE, LOCK, UNLOCK, MONITOR, MEETING, RESUME, ALLOCATE, MAPPED, FRAME,
    /* An event's last flag, and what each kind means by it. */
    ATOMIC = 1 << 15, SHARED = ATOMIC, LAST = ATOMIC, STACK = ATOMIC,
};
enum field { ADDRESS, LENGTH, ACTOR, PEER, WINDOW, TIME, FIELDS };
enum tag { MODULE = 64, SITE, END, LIMIT };
enum { HISTORIES = 64, HEADER = 20, BLOCK_HEADER = 12, FULL_BLOCK = 1 << 15, MAX_BLOCK = 1 << 16 };
enum { MAX_ACTORS = 1 << 16, MAX_SITES = 1 << 20, MAX_ACCESS = 1 << 16 };

static atomic_bool recording;

/* The block that is being filled. In a shared mapping of a file, it outlives the process. */
struct tail {
    _Atomic uint64_t offset;
    _Atomic uint32_t length;
    uint32_t is_forked;
    uint8_t block[BLOCK_HEADER + MAX_BLOCK];
};

/* Until the trace has files, and on a file system that has no shared mappings. */
static struct tail private_tail;

static struct {
    char folder[PATH_MAX], path[PATH_MAX + 64], tail_path[PATH_MAX + 64];
    struct tail *tail;
    uint8_t *next;
    /* A block is written when its records are this long. */
    size_t full;
    bool has_files;
    uint64_t history[HISTORIES][FIELDS];
    uint32_t crc_table[256];
} trace;

void *__real_mmap(void *at, size_t bytes, int access, int flags, int file, off_t offset);

static void stop_recording(void) {
    int programs_errno = errno;
    recording = false;
    unlink(trace.tail_path);
    errno = programs_errno;
}

static void say(const char *what, const char *cause, const char *cure) {
    /* A write to a pipe with no reader would end the program. */
    struct pollfd stream = {.fd = STDERR_FILENO};
    if (syscall(SYS_ppoll, &stream, 1, &(struct timespec){0}, NULL, 0) <= 0)
        dprintf(STDERR_FILENO, "ferrule: %s: %s; %s\n", what, cause, cure);
}

static void give_up(const char *cause, const char *cure) {
    stop_recording();
    say("recording has stopped", cause, cure);
}

/* Says that the records so far are whole, and returns their length. */
static inline size_t commit(void) {
    size_t length = (size_t)(trace.next - trace.tail->block) - BLOCK_HEADER;
    atomic_store_explicit(&trace.tail->length, htole32((uint32_t)length), memory_order_release);
    return length;
}

static void start_block(uint64_t offset) {
    trace.next = trace.tail->block + BLOCK_HEADER;
    commit();
    trace.tail->offset = htole64(offset);
    memset(trace.history, 0, sizeof trace.history);
}

/* Opens a file. Meanwhile plugs hold the numbers of closed standard streams, so that another
 * thread's output cannot go into it. */
static long open_file(const char *path, int flags) {
    long plugs[STDERR_FILENO + 2], count = 0;
    do
        plugs[count] = syscall(SYS_openat, AT_FDCWD, "/", O_PATH | O_CLOEXEC);
    while ((unsigned long)plugs[count++] <= STDERR_FILENO && count <= STDERR_FILENO + 1);
    /* The last is no plug, and its number may be the only one that is free. */
    syscall(SYS_close, plugs[--count]);
    long file = syscall(SYS_openat, AT_FDCWD, path, O_CLOEXEC | flags, 0666);
    while (count)
        syscall(SYS_close, plugs[--count]);
    return file;
}

/* Opens the file each time, since the program may close any descriptor. These are raw system
 * calls, because the library's may cancel the thread while it holds the lock. */
static bool append(const uint8_t *bytes, size_t length, int flags) {
    long file = open_file(trace.path, O_WRONLY | O_APPEND | flags);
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

/* On a full disk a store raises SIGBUS if it needs room: in a hole, or for btrfs's copy. */
static struct tail *map_tail(void) {
    static struct tail empty;
    long file = open_file(trace.tail_path, O_RDWR | O_CREAT | O_EXCL);
    if (file < 0)
        return MAP_FAILED;
    int flags;
    if (!ioctl((int)file, FS_IOC_GETFLAGS, &flags))
        ioctl((int)file, FS_IOC_SETFLAGS, &(int){flags | FS_NOCOW_FL});
    void *mapping = MAP_FAILED;
    if (syscall(SYS_write, file, &empty, sizeof empty) == sizeof empty)
        mapping = __real_mmap(NULL, sizeof empty, PROT_READ | PROT_WRITE, MAP_SHARED, (int)file, 0);
    syscall(SYS_close, file);
    return mapping;
}

/* Moves the records so far into a tail that outlives the process, or else has each written at once. */
static void create_files(void) {
    static const uint8_t header[HEADER] = {'F', 'E', 'R', 'R', 'T', 'R', 'A', 'C', 2, 0, 0, 0, 1};
    int programs_errno = errno;
    trace.has_files = true;
    trace.full = FULL_BLOCK - BLOCK_HEADER;
    if (recording && !append(header, sizeof header, O_CREAT | O_EXCL))
        give_up(strerror(errno), "check the folder in FERRULE_PROFILE");
    struct tail *mapped = recording ? map_tail() : MAP_FAILED;
    if (mapped != MAP_FAILED) {
        size_t bytes = (size_t)(trace.next - private_tail.block);
        memcpy(mapped->block, private_tail.block, bytes);
        mapped->is_forked = private_tail.is_forked, mapped->offset = private_tail.offset;
        trace.tail = mapped, trace.next = mapped->block + bytes;
    } else if (recording) {
        say("recording is slow", "its folder has no shared mappings, so each event is written at once", "record to a local disk");
        trace.full = 0;
    }
    errno = programs_errno;
}

/* Also in a forked child, which has its parent's tail until then. Most children record nothing, so
 * theirs get files with their first record. */
static void start_trace(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
        trace.crc_table[byte] = crc;
    }
    bool is_forked = trace.tail != NULL;
    if (is_forked && trace.tail != &private_tail)
        munmap(trace.tail, sizeof private_tail);
    trace.tail = &private_tail;
    private_tail.is_forked = htole32(is_forked);
    trace.has_files = false, trace.full = 0;
    start_block(HEADER);

    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    char name[48];
    snprintf(name, sizeof name, "threads-%lld%09ld-%d", (long long)now.tv_sec, now.tv_nsec, (int)getpid());
    snprintf(trace.path, sizeof trace.path, "%s/%s.trace", trace.folder, name);
    snprintf(trace.tail_path, sizeof trace.tail_path, "%s/%s.tail", trace.folder, name);
    if (!is_forked)
        create_files();
}

/* Returns the offset of the next. */
static uint64_t write_block(void) {
    int programs_errno = errno;
    uint8_t *block = trace.tail->block;
    uint32_t length = (uint32_t)(trace.next - block) - BLOCK_HEADER, crc = ~0u;
    for (const uint8_t *at = block + BLOCK_HEADER, *end = trace.next; at < end; at++)
        crc = crc >> 8 ^ trace.crc_table[(uint8_t)crc ^ *at];
    uint32_t words[] = {length, ~length, ~crc};
    for (int at = 0; at < BLOCK_HEADER; at++)
        block[at] = (uint8_t)(words[at / 4] >> at % 4 * 8);
    if (recording && trace.has_files && length && !append(block, BLOCK_HEADER + length, 0))
        give_up(strerror(errno), "check the folder in FERRULE_PROFILE");
    errno = programs_errno;
    return le64toh(trace.tail->offset) + BLOCK_HEADER + length;
}

SHARED_CODE void flush(void) { start_block(write_block()); }

static inline void put_byte(uint8_t byte) { *trace.next++ = byte; }

static inline uint8_t *with_number(uint8_t *next, uint64_t number) {
    for (; number >= 0x80; number >>= 7)
        *next++ = (uint8_t)number | 0x80;
    *next++ = (uint8_t)number;
    return next;
}

static inline void put_number(uint64_t number) { trace.next = with_number(trace.next, number); }

static void put_text(const char *text) {
    put_number(strlen(text));
    while (*text)
        put_byte((uint8_t)*text++);
}

SHARED_CODE void save(void) {
    if (!trace.has_files)
        create_files();
    if (commit() >= trace.full)
        flush();
}

static inline void end_record(void) {
    if (commit() >= trace.full)
        save();
}

static inline void put_event(enum kind kind, uint32_t site, const uint64_t fields[FIELDS]) {
    uint64_t *before = trace.history[site % HISTORIES];
    uint8_t *start = trace.next, *next = with_number(start + 2, site), changed = (uint8_t)(kind >> 8);
    for (int field = 0; field < FIELDS; field++) {
        uint64_t difference = fields[field] - before[field];
        if (difference) {
            changed |= 1 << field;
            next = with_number(next, difference << 1 ^ -(difference >> 63));
            before[field] = fields[field];
        }
    }
    start[0] = (uint8_t)kind, start[1] = changed, trace.next = next;
    end_record();
}

static void end_trace(enum tag how) {
    put_byte(how);
    write_block();
    stop_recording();
}
