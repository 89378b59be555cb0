/* Where the program's memory comes from, so that a report can name it. A block needs no end: the next
 * one in its place replaces it. */

SHARED_CODE void *allocated(enum kind kind, uintptr_t instruction, void *block, size_t bytes) {
    if (block && block != MAP_FAILED)
        declare(kind, instruction, (uint64_t[FIELDS]){(uintptr_t)block, [WINDOW] = bytes});
    return block;
}

#define ALLOCATOR(name, parameters, arguments, bytes) \
    WRAP(void *, name, parameters) { return allocated(ALLOCATE, CALLER, __real_##name arguments, bytes); }

#define SIZED(name) ALLOCATOR(name, (size_t bytes), (bytes), bytes)
#define SIZED_FIRST(name) ALLOCATOR(name, (size_t bytes, size_t how), (bytes, how), bytes)
#define SIZED_LAST(name) ALLOCATOR(name, (size_t how, size_t bytes), (how, bytes), bytes)
#define MAPPER(name) \
    ALLOCATOR(name, (void *at, size_t bytes, int access, int flags, int file, off_t offset), (at, bytes, access, flags, file, offset), bytes)

SIZED(malloc) SIZED(valloc) SIZED_LAST(aligned_alloc) SIZED_LAST(memalign) MAPPER(mmap) MAPPER(mmap64)
ALLOCATOR(calloc, (size_t count, size_t bytes), (count, bytes), count * bytes)

WRAP(void *, realloc, (void *old, size_t bytes)) {
    void *block = __real_realloc(old, bytes);
    if (block)
        declare(ALLOCATE, CALLER, (uint64_t[FIELDS]){(uintptr_t)block, [PEER] = block == old, [WINDOW] = bytes});
    return block;
}

WRAP(int, posix_memalign, (void **block, size_t alignment, size_t bytes)) {
    int error = __real_posix_memalign(block, alignment, bytes);
    if (!error)
        allocated(ALLOCATE, CALLER, *block, bytes);
    return error;
}

#ifdef FERRULE_CXX
/* `new` and `new[]`: plain, aligned, and without exceptions. */
SIZED(_Znwm) SIZED_FIRST(_ZnwmSt11align_val_t) SIZED_FIRST(_ZnwmRKSt9nothrow_t)
SIZED(_Znam) SIZED_FIRST(_ZnamSt11align_val_t) SIZED_FIRST(_ZnamRKSt9nothrow_t)
#endif

static void declare_stack(void) {
    pthread_attr_t attributes;
    void *stack;
    size_t bytes;
    if (pthread_getattr_np(pthread_self(), &attributes))
        return;
    if (!pthread_attr_getstack(&attributes, &stack, &bytes))
        allocated(ALLOCATE | STACK, CALLER, stack, bytes);
    pthread_attr_destroy(&attributes);
}

#ifdef __aarch64__
enum { FRAME_POINTER = 29 };
#else
enum { FRAME_POINTER = 6 };
#endif

struct walk {
    size_t frames;
    uintptr_t instruction, stack_pointer, frame_pointer;
};

/* A frame ends where its caller's stack pointer is, so each is declared one step late. */
static _Unwind_Reason_Code declare_frame(struct _Unwind_Context *context, void *argument) {
    struct walk *walk = argument;
    uintptr_t end = _Unwind_GetCFA(context), start = walk->stack_pointer;
    if (walk->frames && end > start)
        declare(FRAME, walk->instruction, (uint64_t[FIELDS]){start, [WINDOW] = end - start, [TIME] = walk->frame_pointer});
    *walk = (struct walk){walk->frames + 1, _Unwind_GetIP(context), end, 0};
    if (!walk->instruction || walk->frames > CALLERS)
        return _URC_END_OF_STACK;
    walk->frame_pointer = _Unwind_GetGR(context, FRAME_POINTER);
    return _URC_NO_REASON;
}

/* A thread that starts others may share its local variables with them. */
static void declare_frames(void) {
    if (recording && !gap.is_open)
        _Unwind_Backtrace(declare_frame, &(struct walk){0});
}
