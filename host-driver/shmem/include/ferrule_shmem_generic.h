/* The calls that take any type: generic selections, in C11. */

#if !defined(__cplusplus) && defined(__STDC_VERSION__) && __STDC_VERSION__ >= 201112L

#define FERRULE_CHOICE(T, N, V) , T: shmem_##N##V
#define FERRULE_CTX_CHOICE(T, N, V) , T: shmem_ctx_##N##V
#define FERRULE_BY_FIRST(TYPES, V, FIRST, ...) \
    _Generic(*(FIRST) TYPES(FERRULE_CHOICE, V))(FIRST, __VA_ARGS__)
#define FERRULE_AFTER_CTX(TYPES, V, CTX, FIRST, ...) \
    _Generic(*(FIRST) TYPES(FERRULE_CTX_CHOICE, V))(CTX, FIRST, __VA_ARGS__)
#define FERRULE_AFTER_TEAM(TYPES, V, TEAM, FIRST, ...) \
    _Generic(*(FIRST) TYPES(FERRULE_CHOICE, V))(TEAM, FIRST, __VA_ARGS__)

/* A call with a context has one argument more than the N that it has without. */
#define FERRULE_PICK_7(A, ...) FERRULE_PICK_6(__VA_ARGS__)
#define FERRULE_PICK_6(A, ...) FERRULE_PICK_5(__VA_ARGS__)
#define FERRULE_PICK_5(A, ...) FERRULE_PICK_4(__VA_ARGS__)
#define FERRULE_PICK_4(A, ...) FERRULE_PICK_3(__VA_ARGS__)
#define FERRULE_PICK_3(A, ...) FERRULE_PICK_2(__VA_ARGS__)
#define FERRULE_PICK_2(A, B, C, PICKED, ...) PICKED
#define FERRULE_EITHER(N, TYPES, V, ...) \
    FERRULE_PICK_##N(__VA_ARGS__, FERRULE_AFTER_CTX, FERRULE_BY_FIRST, ~)(TYPES, V, __VA_ARGS__)

#define shmem_put(...) FERRULE_EITHER(4, FERRULE_RMA_BASES, _put, __VA_ARGS__)
#define shmem_get(...) FERRULE_EITHER(4, FERRULE_RMA_BASES, _get, __VA_ARGS__)
#define shmem_put_nbi(...) FERRULE_EITHER(4, FERRULE_RMA_BASES, _put_nbi, __VA_ARGS__)
#define shmem_get_nbi(...) FERRULE_EITHER(4, FERRULE_RMA_BASES, _get_nbi, __VA_ARGS__)
#define shmem_p(...) FERRULE_EITHER(3, FERRULE_RMA_BASES, _p, __VA_ARGS__)
#define shmem_g(...) FERRULE_EITHER(2, FERRULE_RMA_BASES, _g, __VA_ARGS__)
#define shmem_iput(...) FERRULE_EITHER(6, FERRULE_RMA_BASES, _iput, __VA_ARGS__)
#define shmem_iget(...) FERRULE_EITHER(6, FERRULE_RMA_BASES, _iget, __VA_ARGS__)
#define shmem_ibput(...) FERRULE_EITHER(7, FERRULE_RMA_BASES, _ibput, __VA_ARGS__)
#define shmem_ibget(...) FERRULE_EITHER(7, FERRULE_RMA_BASES, _ibget, __VA_ARGS__)
#define shmem_put_signal(...) FERRULE_EITHER(7, FERRULE_RMA_BASES, _put_signal, __VA_ARGS__)
#define shmem_put_signal_nbi(...) FERRULE_EITHER(7, FERRULE_RMA_BASES, _put_signal_nbi, __VA_ARGS__)
#define shmem_atomic_fetch(...) FERRULE_EITHER(2, FERRULE_EXTENDED_BASES, _atomic_fetch, __VA_ARGS__)
#define shmem_atomic_fetch_nbi(...) FERRULE_EITHER(3, FERRULE_EXTENDED_BASES, _atomic_fetch_nbi, __VA_ARGS__)
#define shmem_atomic_set(...) FERRULE_EITHER(3, FERRULE_EXTENDED_BASES, _atomic_set, __VA_ARGS__)
#define shmem_atomic_swap(...) FERRULE_EITHER(3, FERRULE_EXTENDED_BASES, _atomic_swap, __VA_ARGS__)
#define shmem_atomic_swap_nbi(...) FERRULE_EITHER(4, FERRULE_EXTENDED_BASES, _atomic_swap_nbi, __VA_ARGS__)
#define shmem_atomic_compare_swap(...) FERRULE_EITHER(4, FERRULE_ATOMIC_BASES, _atomic_compare_swap, __VA_ARGS__)
#define shmem_atomic_compare_swap_nbi(...) FERRULE_EITHER(5, FERRULE_ATOMIC_BASES, _atomic_compare_swap_nbi, __VA_ARGS__)
#define shmem_atomic_inc(...) FERRULE_EITHER(2, FERRULE_ATOMIC_BASES, _atomic_inc, __VA_ARGS__)
#define shmem_atomic_fetch_inc(...) FERRULE_EITHER(2, FERRULE_ATOMIC_BASES, _atomic_fetch_inc, __VA_ARGS__)
#define shmem_atomic_fetch_inc_nbi(...) FERRULE_EITHER(3, FERRULE_ATOMIC_BASES, _atomic_fetch_inc_nbi, __VA_ARGS__)
#define shmem_atomic_add(...) FERRULE_EITHER(3, FERRULE_ATOMIC_BASES, _atomic_add, __VA_ARGS__)
#define shmem_atomic_fetch_add(...) FERRULE_EITHER(3, FERRULE_ATOMIC_BASES, _atomic_fetch_add, __VA_ARGS__)
#define shmem_atomic_fetch_add_nbi(...) FERRULE_EITHER(4, FERRULE_ATOMIC_BASES, _atomic_fetch_add_nbi, __VA_ARGS__)
#define shmem_atomic_and(...) FERRULE_EITHER(3, FERRULE_BITWISE_BASES, _atomic_and, __VA_ARGS__)
#define shmem_atomic_fetch_and(...) FERRULE_EITHER(3, FERRULE_BITWISE_BASES, _atomic_fetch_and, __VA_ARGS__)
#define shmem_atomic_fetch_and_nbi(...) FERRULE_EITHER(4, FERRULE_BITWISE_BASES, _atomic_fetch_and_nbi, __VA_ARGS__)
#define shmem_atomic_or(...) FERRULE_EITHER(3, FERRULE_BITWISE_BASES, _atomic_or, __VA_ARGS__)
#define shmem_atomic_fetch_or(...) FERRULE_EITHER(3, FERRULE_BITWISE_BASES, _atomic_fetch_or, __VA_ARGS__)
#define shmem_atomic_fetch_or_nbi(...) FERRULE_EITHER(4, FERRULE_BITWISE_BASES, _atomic_fetch_or_nbi, __VA_ARGS__)
#define shmem_atomic_xor(...) FERRULE_EITHER(3, FERRULE_BITWISE_BASES, _atomic_xor, __VA_ARGS__)
#define shmem_atomic_fetch_xor(...) FERRULE_EITHER(3, FERRULE_BITWISE_BASES, _atomic_fetch_xor, __VA_ARGS__)
#define shmem_atomic_fetch_xor_nbi(...) FERRULE_EITHER(4, FERRULE_BITWISE_BASES, _atomic_fetch_xor_nbi, __VA_ARGS__)

#define shmem_signal_set(...) FERRULE_PICK_3(__VA_ARGS__, shmem_ctx_signal_set, shmem_signal_set, ~)(__VA_ARGS__)
#define shmem_signal_add(...) FERRULE_PICK_3(__VA_ARGS__, shmem_ctx_signal_add, shmem_signal_add, ~)(__VA_ARGS__)
#define shmem_sync(...) FERRULE_PICK_3(__VA_ARGS__, shmem_sync, ~, ~, shmem_team_sync, ~)(__VA_ARGS__)

#define shmem_wait_until(...) FERRULE_BY_FIRST(FERRULE_WAIT_BASES, _wait_until, __VA_ARGS__)
#define shmem_wait_until_all(...) FERRULE_BY_FIRST(FERRULE_WAIT_BASES, _wait_until_all, __VA_ARGS__)
#define shmem_wait_until_all_vector(...) FERRULE_BY_FIRST(FERRULE_WAIT_BASES, _wait_until_all_vector, __VA_ARGS__)
#define shmem_wait_until_any(...) FERRULE_BY_FIRST(FERRULE_WAIT_BASES, _wait_until_any, __VA_ARGS__)
#define shmem_wait_until_any_vector(...) FERRULE_BY_FIRST(FERRULE_WAIT_BASES, _wait_until_any_vector, __VA_ARGS__)
#define shmem_wait_until_some(...) FERRULE_BY_FIRST(FERRULE_WAIT_BASES, _wait_until_some, __VA_ARGS__)
#define shmem_wait_until_some_vector(...) FERRULE_BY_FIRST(FERRULE_WAIT_BASES, _wait_until_some_vector, __VA_ARGS__)
#define shmem_test(...) FERRULE_BY_FIRST(FERRULE_WAIT_BASES, _test, __VA_ARGS__)
#define shmem_test_all(...) FERRULE_BY_FIRST(FERRULE_WAIT_BASES, _test_all, __VA_ARGS__)
#define shmem_test_all_vector(...) FERRULE_BY_FIRST(FERRULE_WAIT_BASES, _test_all_vector, __VA_ARGS__)
#define shmem_test_any(...) FERRULE_BY_FIRST(FERRULE_WAIT_BASES, _test_any, __VA_ARGS__)
#define shmem_test_any_vector(...) FERRULE_BY_FIRST(FERRULE_WAIT_BASES, _test_any_vector, __VA_ARGS__)
#define shmem_test_some(...) FERRULE_BY_FIRST(FERRULE_WAIT_BASES, _test_some, __VA_ARGS__)
#define shmem_test_some_vector(...) FERRULE_BY_FIRST(FERRULE_WAIT_BASES, _test_some_vector, __VA_ARGS__)

#define shmem_broadcast(...) FERRULE_AFTER_TEAM(FERRULE_RMA_BASES, _broadcast, __VA_ARGS__)
#define shmem_collect(...) FERRULE_AFTER_TEAM(FERRULE_RMA_BASES, _collect, __VA_ARGS__)
#define shmem_fcollect(...) FERRULE_AFTER_TEAM(FERRULE_RMA_BASES, _fcollect, __VA_ARGS__)
#define shmem_alltoall(...) FERRULE_AFTER_TEAM(FERRULE_RMA_BASES, _alltoall, __VA_ARGS__)
#define shmem_alltoalls(...) FERRULE_AFTER_TEAM(FERRULE_RMA_BASES, _alltoalls, __VA_ARGS__)
#define shmem_max_reduce(...) FERRULE_AFTER_TEAM(FERRULE_RMA_BASES, _max_reduce, __VA_ARGS__)
#define shmem_min_reduce(...) FERRULE_AFTER_TEAM(FERRULE_RMA_BASES, _min_reduce, __VA_ARGS__)
#define shmem_and_reduce(...) FERRULE_AFTER_TEAM(FERRULE_LOGIC_BASES, _and_reduce, __VA_ARGS__)
#define shmem_or_reduce(...) FERRULE_AFTER_TEAM(FERRULE_LOGIC_BASES, _or_reduce, __VA_ARGS__)
#define shmem_xor_reduce(...) FERRULE_AFTER_TEAM(FERRULE_LOGIC_BASES, _xor_reduce, __VA_ARGS__)
#define shmem_sum_reduce(...) FERRULE_AFTER_TEAM(FERRULE_SUM_BASES, _sum_reduce, __VA_ARGS__)
#define shmem_prod_reduce(...) FERRULE_AFTER_TEAM(FERRULE_SUM_BASES, _prod_reduce, __VA_ARGS__)
#define shmem_sum_inscan(...) FERRULE_AFTER_TEAM(FERRULE_SUM_BASES, _sum_inscan, __VA_ARGS__)
#define shmem_sum_exscan(...) FERRULE_AFTER_TEAM(FERRULE_SUM_BASES, _sum_exscan, __VA_ARGS__)

/* Deprecated */
#define shmem_fetch(...) shmem_atomic_fetch(__VA_ARGS__)
#define shmem_set(...) shmem_atomic_set(__VA_ARGS__)
#define shmem_swap(...) shmem_atomic_swap(__VA_ARGS__)
#define shmem_cswap(...) shmem_atomic_compare_swap(__VA_ARGS__)
#define shmem_finc(...) shmem_atomic_fetch_inc(__VA_ARGS__)
#define shmem_inc(...) shmem_atomic_inc(__VA_ARGS__)
#define shmem_fadd(...) shmem_atomic_fetch_add(__VA_ARGS__)
#define shmem_add(...) shmem_atomic_add(__VA_ARGS__)

#endif
