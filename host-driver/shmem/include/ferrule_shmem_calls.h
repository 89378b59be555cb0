/* The calls of OpenSHMEM 1.6. <shmem.h> and <pshmem.h> each include this, with their own FERRULE_NAME.
 * T is a type, N its name, and V a verb. */

#ifdef __cplusplus
extern "C" {
#endif

#define FERRULE_CALL(RESULT, NAME, ...) __extension__ RESULT FERRULE_NAME(shmem_##NAME)(__VA_ARGS__);
/* With a context, and without. */
#define FERRULE_CALLS(RESULT, NAME, ...) \
    __extension__ RESULT FERRULE_NAME(shmem_##NAME)(__VA_ARGS__); \
    __extension__ RESULT FERRULE_NAME(shmem_ctx_##NAME)(shmem_ctx_t ctx, __VA_ARGS__);

/* The library */
FERRULE_CALL(void, init, void)
FERRULE_CALL(int, init_thread, int requested, int *provided)
FERRULE_CALL(void, finalize, void)
FERRULE_CALL(__attribute__((noreturn)) void, global_exit, int status)
FERRULE_CALL(void, query_initialized, int *initialized)
FERRULE_CALL(void, query_thread, int *provided)
FERRULE_CALL(int, my_pe, void)
FERRULE_CALL(int, n_pes, void)
FERRULE_CALL(int, pe_accessible, int pe)
FERRULE_CALL(void, info_get_version, int *major, int *minor)
FERRULE_CALL(void, info_get_name, char *name)
FERRULE_CALL(void, pcontrol, int level, ...)

/* Memory */
FERRULE_CALL(void *, malloc, size_t size)
FERRULE_CALL(void *, malloc_with_hints, size_t size, long hints)
FERRULE_CALL(void *, calloc, size_t count, size_t size)
FERRULE_CALL(void *, align, size_t alignment, size_t size)
FERRULE_CALL(void *, realloc, void *ptr, size_t size)
FERRULE_CALL(void, free, void *ptr)
FERRULE_CALL(int, addr_accessible, const void *addr, int pe)
FERRULE_CALL(void *, ptr, const void *dest, int pe)
FERRULE_CALL(void *, team_ptr, shmem_team_t team, const void *dest, int pe)

/* Teams and contexts */
FERRULE_CALL(int, team_my_pe, shmem_team_t team)
FERRULE_CALL(int, team_n_pes, shmem_team_t team)
FERRULE_CALL(int, team_get_config, shmem_team_t team, long config_mask, shmem_team_config_t *config)
FERRULE_CALL(int, team_translate_pe, shmem_team_t src_team, int src_pe, shmem_team_t dest_team)
FERRULE_CALL(int, team_split_strided, shmem_team_t parent_team, int start, int stride, int size,
             const shmem_team_config_t *config, long config_mask, shmem_team_t *new_team)
FERRULE_CALL(int, team_split_2d, shmem_team_t parent_team, int xrange,
             const shmem_team_config_t *xaxis_config, long xaxis_mask, shmem_team_t *xaxis_team,
             const shmem_team_config_t *yaxis_config, long yaxis_mask, shmem_team_t *yaxis_team)
FERRULE_CALL(void, team_destroy, shmem_team_t team)
FERRULE_CALL(int, team_create_ctx, shmem_team_t team, long options, shmem_ctx_t *ctx)
FERRULE_CALL(int, ctx_create, long options, shmem_ctx_t *ctx)
FERRULE_CALL(void, ctx_destroy, shmem_ctx_t ctx)
FERRULE_CALL(int, ctx_get_team, shmem_ctx_t ctx, shmem_team_t *team)
FERRULE_CALL(void, ctx_session_start, shmem_ctx_t ctx, long options,
             const shmem_ctx_session_config_t *config, long config_mask)
FERRULE_CALL(void, ctx_session_stop, shmem_ctx_t ctx)

/* Puts and gets. A name is P, the verb and S. */
#define FERRULE_ARRAYS(T) T *dest, const T *source
#define FERRULE_TRANSFERS(T, P, S, MODE) \
    FERRULE_CALLS(void, P##put##S##MODE, FERRULE_ARRAYS(T), size_t nelems, int pe) \
    FERRULE_CALLS(void, P##get##S##MODE, FERRULE_ARRAYS(T), size_t nelems, int pe) \
    FERRULE_CALLS(void, P##put##S##_signal##MODE, FERRULE_ARRAYS(T), size_t nelems, \
                  uint64_t *sig_addr, uint64_t signal, int sig_op, int pe)
#define FERRULE_STRIDED(T, P, S, V) \
    FERRULE_CALLS(void, P##i##V##S, FERRULE_ARRAYS(T), ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe) \
    FERRULE_CALLS(void, P##ib##V##S, FERRULE_ARRAYS(T), ptrdiff_t dst, ptrdiff_t sst, size_t bsize, \
                  size_t nblocks, int pe)
#define FERRULE_SIZED(T, P, S) \
    FERRULE_TRANSFERS(T, P, S, ) FERRULE_TRANSFERS(T, P, S, _nbi) \
    FERRULE_STRIDED(T, P, S, put) FERRULE_STRIDED(T, P, S, get)
#define FERRULE_TYPED(T, N, A) \
    FERRULE_SIZED(T, N##_, ) \
    FERRULE_CALLS(void, N##_p, T *dest, T value, int pe) \
    FERRULE_CALLS(T, N##_g, const T *source, int pe)
FERRULE_RMA_TYPES(FERRULE_TYPED, )
FERRULE_SIZED(void, , 8)
FERRULE_SIZED(void, , 16)
FERRULE_SIZED(void, , 32)
FERRULE_SIZED(void, , 64)
FERRULE_SIZED(void, , 128)
FERRULE_TRANSFERS(void, , mem, )
FERRULE_TRANSFERS(void, , mem, _nbi)

/* Atomics */
#define FERRULE_FETCHING(T, NAME, ...) \
    FERRULE_CALLS(T, NAME, __VA_ARGS__, int pe) \
    FERRULE_CALLS(void, NAME##_nbi, T *fetch, __VA_ARGS__, int pe)
#define FERRULE_UPDATES(T, N, V) \
    FERRULE_CALLS(void, N##_atomic##V, T *dest, T value, int pe) \
    FERRULE_FETCHING(T, N##_atomic_fetch##V, T *dest, T value)
#define FERRULE_MOVES(T, N, A) \
    FERRULE_FETCHING(T, N##_atomic_fetch, const T *source) \
    FERRULE_FETCHING(T, N##_atomic_swap, T *dest, T value) \
    FERRULE_CALLS(void, N##_atomic_set, T *dest, T value, int pe)
#define FERRULE_COUNTS(T, N, A) \
    FERRULE_CALLS(void, N##_atomic_inc, T *dest, int pe) \
    FERRULE_FETCHING(T, N##_atomic_fetch_inc, T *dest) \
    FERRULE_FETCHING(T, N##_atomic_compare_swap, T *dest, T cond, T value)
FERRULE_EXTENDED_TYPES(FERRULE_MOVES, )
FERRULE_ATOMIC_TYPES(FERRULE_COUNTS, )
FERRULE_ATOMIC_TYPES(FERRULE_UPDATES, _add)
FERRULE_BITWISE_TYPES(FERRULE_UPDATES, _and)
FERRULE_BITWISE_TYPES(FERRULE_UPDATES, _or)
FERRULE_BITWISE_TYPES(FERRULE_UPDATES, _xor)

/* Signals, ordering and locks */
FERRULE_CALLS(void, signal_set, uint64_t *sig_addr, uint64_t signal, int pe)
FERRULE_CALLS(void, signal_add, uint64_t *sig_addr, uint64_t signal, int pe)
FERRULE_CALL(uint64_t, signal_fetch, const uint64_t *sig_addr)
FERRULE_CALL(uint64_t, signal_wait_until, uint64_t *sig_addr, int cmp, uint64_t cmp_value)
FERRULE_CALL(void, fence, void)
FERRULE_CALL(void, ctx_fence, shmem_ctx_t ctx)
FERRULE_CALL(void, quiet, void)
FERRULE_CALL(void, ctx_quiet, shmem_ctx_t ctx)
FERRULE_CALLS(void, pe_quiet, const int *target_pes, size_t npes)
FERRULE_CALL(void, set_lock, long *lock)
FERRULE_CALL(int, test_lock, long *lock)
FERRULE_CALL(void, clear_lock, long *lock)

/* Waits and tests */
#define FERRULE_SET(T, VERDICT, NAME, FORM, VALUE) \
    FERRULE_CALL(VERDICT, NAME##_all##FORM, T *ivars, size_t nelems, const int *status, int cmp, VALUE) \
    FERRULE_CALL(size_t, NAME##_any##FORM, T *ivars, size_t nelems, const int *status, int cmp, VALUE) \
    FERRULE_CALL(size_t, NAME##_some##FORM, T *ivars, size_t nelems, size_t *indices, \
                 const int *status, int cmp, VALUE)
#define FERRULE_SETS(T, N, A) \
    FERRULE_SET(T, void, N##_wait_until, , T cmp_value) \
    FERRULE_SET(T, void, N##_wait_until, _vector, const T *cmp_values) \
    FERRULE_SET(T, int, N##_test, , T cmp_value) \
    FERRULE_SET(T, int, N##_test, _vector, const T *cmp_values)
#define FERRULE_WAITS(T, N, A) \
    FERRULE_CALL(void, N##_wait_until, T *ivar, int cmp, T cmp_value) \
    FERRULE_CALL(int, N##_test, T *ivar, int cmp, T cmp_value) \
    FERRULE_CALL(void, N##_wait, T *ivar, T cmp_value)
FERRULE_WAIT_TYPES(FERRULE_SETS, )
FERRULE_WAIT_TYPES(FERRULE_WAITS, )

/* Collectives */
FERRULE_CALL(void, barrier_all, void)
FERRULE_CALL(void, sync_all, void)
FERRULE_CALL(int, team_sync, shmem_team_t team)
#define FERRULE_ON_TEAM(T, NAME, ...) FERRULE_CALL(int, NAME, shmem_team_t team, FERRULE_ARRAYS(T), __VA_ARGS__)
#define FERRULE_MOVING(ON, T, P, S) \
    ON(T, P##broadcast##S, size_t nelems, int PE_root) \
    ON(T, P##collect##S, size_t nelems) \
    ON(T, P##fcollect##S, size_t nelems) \
    ON(T, P##alltoall##S, size_t nelems) \
    ON(T, P##alltoalls##S, ptrdiff_t dst, ptrdiff_t sst, size_t nelems)
#define FERRULE_TYPED_MOVING(T, N, A) FERRULE_MOVING(FERRULE_ON_TEAM, T, N##_, )
#define FERRULE_REDUCING(T, N, V) FERRULE_ON_TEAM(T, N##V, size_t nelems)
FERRULE_RMA_TYPES(FERRULE_TYPED_MOVING, )
FERRULE_MOVING(FERRULE_ON_TEAM, void, , mem)
FERRULE_LOGIC_TYPES(FERRULE_REDUCING, _and_reduce)
FERRULE_LOGIC_TYPES(FERRULE_REDUCING, _or_reduce)
FERRULE_LOGIC_TYPES(FERRULE_REDUCING, _xor_reduce)
FERRULE_RMA_TYPES(FERRULE_REDUCING, _max_reduce)
FERRULE_RMA_TYPES(FERRULE_REDUCING, _min_reduce)
FERRULE_SUM_TYPES(FERRULE_REDUCING, _sum_reduce)
FERRULE_SUM_TYPES(FERRULE_REDUCING, _prod_reduce)
FERRULE_SUM_TYPES(FERRULE_REDUCING, _sum_inscan)
FERRULE_SUM_TYPES(FERRULE_REDUCING, _sum_exscan)

/* Deprecated */
void FERRULE_NAME(start_pes)(int npes);
int FERRULE_NAME(_my_pe)(void);
int FERRULE_NAME(_num_pes)(void);
void *FERRULE_NAME(shmalloc)(size_t size);
void *FERRULE_NAME(shmemalign)(size_t alignment, size_t size);
void *FERRULE_NAME(shrealloc)(void *ptr, size_t size);
void FERRULE_NAME(shfree)(void *ptr);
void FERRULE_NAME(shmem_wait)(long *ivar, long cmp_value);
void FERRULE_NAME(shmem_wait_until)(long *ivar, int cmp, long cmp_value);
#define FERRULE_ACTIVE_SET int PE_start, int logPE_stride, int PE_size
void FERRULE_NAME(shmem_sync)(FERRULE_ACTIVE_SET, long *pSync);
FERRULE_CALL(void, barrier, FERRULE_ACTIVE_SET, long *pSync)

#define FERRULE_OLD_MOVES(T, N, A) \
    FERRULE_CALL(T, N##_fetch, const T *source, int pe) \
    FERRULE_CALL(T, N##_swap, T *dest, T value, int pe) \
    FERRULE_CALL(void, N##_set, T *dest, T value, int pe)
#define FERRULE_OLD_COUNTS(T, N, A) \
    FERRULE_OLD_MOVES(T, N, A) \
    FERRULE_CALL(T, N##_cswap, T *dest, T cond, T value, int pe) \
    FERRULE_CALL(T, N##_fadd, T *dest, T value, int pe) \
    FERRULE_CALL(void, N##_add, T *dest, T value, int pe) \
    FERRULE_CALL(T, N##_finc, T *dest, int pe) \
    FERRULE_CALL(void, N##_inc, T *dest, int pe)
FERRULE_FLOAT_TYPES(FERRULE_OLD_MOVES, )
FERRULE_ATOMIC_TYPES(FERRULE_OLD_COUNTS, )

#define FERRULE_ON_SET(T, NAME, ...) \
    FERRULE_CALL(void, NAME, FERRULE_ARRAYS(T), __VA_ARGS__, FERRULE_ACTIVE_SET, long *pSync)
FERRULE_MOVING(FERRULE_ON_SET, void, , 32)
FERRULE_MOVING(FERRULE_ON_SET, void, , 64)
#define FERRULE_TO_ALL(T, NAME) \
    FERRULE_CALL(void, NAME##_to_all, FERRULE_ARRAYS(T), int nreduce, FERRULE_ACTIVE_SET, T *pWrk, long *pSync)
#define FERRULE_SUMS_TO_ALL(T, N, A) FERRULE_TO_ALL(T, N##_sum) FERRULE_TO_ALL(T, N##_prod)
#define FERRULE_REALS_TO_ALL(T, N, A) \
    FERRULE_SUMS_TO_ALL(T, N, A) FERRULE_TO_ALL(T, N##_max) FERRULE_TO_ALL(T, N##_min)
#define FERRULE_INTEGERS_TO_ALL(T, N, A) \
    FERRULE_REALS_TO_ALL(T, N, A) FERRULE_TO_ALL(T, N##_and) FERRULE_TO_ALL(T, N##_or) \
    FERRULE_TO_ALL(T, N##_xor)
FERRULE_COMPLEX_TYPES(FERRULE_SUMS_TO_ALL, )
FERRULE_FLOAT_TYPES(FERRULE_REALS_TO_ALL, )
FERRULE_REALS_TO_ALL(long double, longdouble, )
FERRULE_INTEGERS_TO_ALL(short, short, )
FERRULE_OLD_ATOMIC_TYPES(FERRULE_INTEGERS_TO_ALL, )

#ifdef __cplusplus
}
#endif
