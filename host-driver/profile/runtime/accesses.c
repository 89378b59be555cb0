/* What the compiler calls for loads and stores, and what the linker puts before copies. */

SHARED_CODE void touch_range(enum kind kind, uintptr_t instruction, const char *address, size_t length) {
    while (length && recording) {
        /* Pieces end on boundaries, so that no line is in two. */
        size_t room = MAX_ACCESS - (uintptr_t)address % MAX_ACCESS, piece = length < room ? length : room;
        note(kind, instruction, address, piece);
        address += piece, length -= piece;
    }
}

#define ACCESSES(bytes) \
    void __tsan_read##bytes(void *address) { note(LOAD, CALLER, address, bytes); } \
    void __tsan_write##bytes(void *address) { note(STORE, CALLER, address, bytes); } \
    void __tsan_unaligned_read##bytes(void *address) { note(LOAD, CALLER, address, bytes); } \
    void __tsan_unaligned_write##bytes(void *address) { note(STORE, CALLER, address, bytes); }

ACCESSES(1) ACCESSES(2) ACCESSES(4) ACCESSES(8) ACCESSES(16)

void __tsan_read_range(void *address, size_t length) { touch_range(LOAD, CALLER, address, length); }

void __tsan_write_range(void *address, size_t length) { touch_range(STORE, CALLER, address, length); }

void __tsan_vptr_update(void **address, void *table) { note(STORE, CALLER, address, sizeof table); }

void __tsan_vptr_read(void **address) { note(LOAD, CALLER, address, sizeof *address); }

/* Clang puts these round code whose races it excuses. Its accesses cost as much as any. */
void __tsan_ignore_thread_begin(void) {}

void __tsan_ignore_thread_end(void) {}

#define COPY(name) \
    WRAP(void *, name, (void *to, const void *from, size_t length)) { \
        touch_range(LOAD, CALLER, from, length); \
        touch_range(STORE, CALLER, to, length); \
        return __real_##name(to, from, length); \
    } \
    void *__tsan_##name(void *, const void *, size_t) __attribute__((alias("__wrap_" #name)));

COPY(memcpy) COPY(memmove)

WRAP(void *, memset, (void *to, int byte, size_t length)) {
    touch_range(STORE, CALLER, to, length);
    return __real_memset(to, byte, length);
}
void *__tsan_memset(void *, int, size_t) __attribute__((alias("__wrap_memset")));
