/* What the compiler calls for atomics. Each is as strong as any order asked for, and all are built on
 * two steps for each width. */

#define STEPS(bits) \
    typedef uint##bits##_t word##bits; \
    static word##bits load##bits(const volatile word##bits *at) { return __atomic_load_n(at, __ATOMIC_SEQ_CST); } \
    static bool swap##bits(volatile word##bits *at, word##bits *old, word##bits new) { \
        return __atomic_compare_exchange_n(at, old, new, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST); \
    }

STEPS(8) STEPS(16) STEPS(32) STEPS(64)

/* A lock serves for these, so that programs need no libatomic. */
typedef unsigned __int128 word128;
static atomic_flag wide_lock = ATOMIC_FLAG_INIT;

static word128 load128(const volatile word128 *at) {
    take(&wide_lock);
    word128 found = *at;
    atomic_flag_clear(&wide_lock);
    return found;
}

static bool swap128(volatile word128 *at, word128 *old, word128 new) {
    take(&wide_lock);
    word128 found = *at;
    bool equal = found == *old;
    if (equal)
        *at = new;
    atomic_flag_clear(&wide_lock);
    *old = found;
    return equal;
}

/* Where libstdc++ counts the waiters of all atomics, which orders nothing of the program's. */
extern char waiter_pool[16 * 128] __asm__("_ZZNSt8__detail18__waiter_pool_base6_S_forEPKvE3__w") __attribute__((weak));

enum step { READ, WRITE, SWAP, ARITHMETIC };

/* A word is a spin lock once a thread has swapped it from zero and then cleared it itself. Says
 * whether this step was one on such a lock. */
static bool spin(enum step step, uintptr_t instruction, const volatile void *at, size_t length, bool was_set, bool is_set) {
    bool takes = step == SWAP && !was_set && is_set, clears = was_set && !is_set;
    if (!find_mark(at)->is_lock) {
        if (clears && step != ARITHMETIC && self.claimed == at)
            add_mark(at)->is_lock = true, record(RELEASE, instruction, at, 0);
        if (takes || (self.claimed == at && step != READ))
            self.claimed = takes ? at : NULL;
        return false;
    }
    if (takes) {
        record(LOCK, instruction, at, length);
        let_go(at), hold(at, LOCK);
    } else if (clears && holds(at)) {
        record(UNLOCK, instruction, at, 0), let_go(at);
    } else if (was_set != is_set || step == ARITHMETIC) {
        /* It is no lock after all, so nobody holds it. */
        record(UNLOCK | LAST, instruction, at, 0), let_go(at);
        return add_mark(at)->is_lock = false;
    }
    return true;
}

SHARED_CODE bool begin_atomic(uintptr_t instruction) { return attend(instruction); }

SHARED_CODE void end_atomic(bool entered, enum step step, uintptr_t instruction, const volatile void *at, size_t length, word128 old, word128 new) {
    if (!entered) {
        if (old && !new)
            let_go(at);
        return;
    }
    if ((uintptr_t)at - (uintptr_t)waiter_pool >= sizeof waiter_pool && !spin(step, instruction, at, length, old, new)) {
        /* A swap that changes nothing is a look at a flag. */
        bool reads = step == READ || (step == SWAP && old == new);
        record(reads ? LOAD | ATOMIC : step == WRITE ? STORE | ATOMIC : UPDATE, instruction, at, length);
        /* The end of a countdown, or the taking of a semaphore. */
        if (!reads && step != WRITE && old && (!new || (step == SWAP && new == old - 1)))
            record(ACQUIRE, instruction, at, 0);
    }
    leave();
}

#define CHANGE(bits, name, step, new) \
    word##bits __tsan_atomic##bits##_##name(volatile word##bits *at, word##bits operand) { \
        bool entered = begin_atomic(CALLER); \
        word##bits old = load##bits(at); \
        while (!swap##bits(at, &old, (word##bits)(new))) {} \
        end_atomic(entered, step, CALLER, at, sizeof old, old, (word##bits)(new)); \
        return old; \
    }

#define COMPARE(bits, name, result, old, returned) \
    result __tsan_atomic##bits##_##name(volatile word##bits *at, word##bits old, word##bits new) { \
        bool entered = begin_atomic(CALLER), swapped = swap##bits(at, &old, new); \
        end_atomic(entered, swapped ? SWAP : READ, CALLER, at, sizeof new, old, swapped ? new : old); \
        return returned; \
    }

#define ATOMICS(bits) \
    word##bits __tsan_atomic##bits##_load(const volatile word##bits *at) { \
        bool entered = begin_atomic(CALLER); \
        word##bits found = load##bits(at); \
        end_atomic(entered, READ, CALLER, at, sizeof found, found, found); \
        return found; \
    } \
    CHANGE(bits, store, WRITE, operand) \
    CHANGE(bits, exchange, SWAP, operand) \
    CHANGE(bits, fetch_add, ARITHMETIC, old + operand) \
    CHANGE(bits, fetch_sub, ARITHMETIC, old - operand) \
    CHANGE(bits, fetch_and, ARITHMETIC, old & operand) \
    CHANGE(bits, fetch_or, ARITHMETIC, old | operand) \
    CHANGE(bits, fetch_xor, ARITHMETIC, old ^ operand) \
    CHANGE(bits, fetch_nand, ARITHMETIC, ~(old & operand)) \
    COMPARE(bits, compare_exchange_strong, bool, *old, swapped) \
    COMPARE(bits, compare_exchange_weak, bool, *old, swapped) \
    COMPARE(bits, compare_exchange_val, word##bits, old, old)

ATOMICS(8) ATOMICS(16) ATOMICS(32) ATOMICS(64) ATOMICS(128)

void __tsan_atomic_thread_fence(void) { atomic_thread_fence(memory_order_seq_cst); }

void __tsan_atomic_signal_fence(void) {}
