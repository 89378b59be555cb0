/* OpenSHMEM 1.6 on Ferrule. Compile with `ferrule oshcc`. */
#ifndef FERRULE_SHMEM_H
#define FERRULE_SHMEM_H

#include <stddef.h>
#include <stdint.h>

#define SHMEM_MAJOR_VERSION 1
#define SHMEM_MINOR_VERSION 6
#define SHMEM_MAX_NAME_LEN 256
#define SHMEM_VENDOR_STRING "Ferrule"

#define SHMEM_THREAD_SINGLE 0
#define SHMEM_THREAD_FUNNELED 1
#define SHMEM_THREAD_SERIALIZED 2
#define SHMEM_THREAD_MULTIPLE 3

#define SHMEM_CMP_LT 1
#define SHMEM_CMP_EQ 2
#define SHMEM_CMP_LE 3
#define SHMEM_CMP_GT 4
#define SHMEM_CMP_NE 5
#define SHMEM_CMP_GE 6

#define SHMEM_SIGNAL_SET 0
#define SHMEM_SIGNAL_ADD 1

#define SHMEM_MALLOC_ATOMICS_REMOTE 1L
#define SHMEM_MALLOC_SIGNAL_REMOTE 2L

typedef struct ferrule_shmem_team *shmem_team_t;
typedef struct { int num_contexts; } shmem_team_config_t;
#define SHMEM_TEAM_INVALID ((shmem_team_t)0)
#define SHMEM_TEAM_WORLD ((shmem_team_t)1)
#define SHMEM_TEAM_SHARED ((shmem_team_t)2)
#define SHMEM_TEAM_NUM_CONTEXTS 1L

typedef struct ferrule_shmem_context *shmem_ctx_t;
typedef struct { size_t total_ops; } shmem_ctx_session_config_t;
#define SHMEM_CTX_INVALID ((shmem_ctx_t)0)
#define SHMEM_CTX_DEFAULT ((shmem_ctx_t)1)
#define SHMEM_CTX_SERIALIZED 1L
#define SHMEM_CTX_PRIVATE 2L
#define SHMEM_CTX_NOSTORE 4L
#define SHMEM_CTX_SESSION_BATCH 1L
#define SHMEM_CTX_SESSION_TOTAL_OPS 1L

/* Deprecated. The library touches no work array. */
#define SHMEM_SYNC_VALUE 0L
#define SHMEM_SYNC_SIZE 8
#define SHMEM_BARRIER_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_BCAST_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_COLLECT_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_REDUCE_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_ALLTOALL_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_ALLTOALLS_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_REDUCE_MIN_WRKDATA_SIZE 8
#define _SHMEM_MAJOR_VERSION SHMEM_MAJOR_VERSION
#define _SHMEM_MINOR_VERSION SHMEM_MINOR_VERSION
#define _SHMEM_MAX_NAME_LEN SHMEM_MAX_NAME_LEN
#define _SHMEM_VENDOR_STRING SHMEM_VENDOR_STRING
#define _SHMEM_SYNC_VALUE SHMEM_SYNC_VALUE
#define _SHMEM_BARRIER_SYNC_SIZE SHMEM_BARRIER_SYNC_SIZE
#define _SHMEM_BCAST_SYNC_SIZE SHMEM_BCAST_SYNC_SIZE
#define _SHMEM_COLLECT_SYNC_SIZE SHMEM_COLLECT_SYNC_SIZE
#define _SHMEM_REDUCE_SYNC_SIZE SHMEM_REDUCE_SYNC_SIZE
#define _SHMEM_REDUCE_MIN_WRKDATA_SIZE SHMEM_REDUCE_MIN_WRKDATA_SIZE
#define _SHMEM_CMP_LT SHMEM_CMP_LT
#define _SHMEM_CMP_EQ SHMEM_CMP_EQ
#define _SHMEM_CMP_LE SHMEM_CMP_LE
#define _SHMEM_CMP_GT SHMEM_CMP_GT
#define _SHMEM_CMP_NE SHMEM_CMP_NE
#define _SHMEM_CMP_GE SHMEM_CMP_GE

/* The specification's tables of types. Each calls X(TYPE, TYPENAME, A). The first of each pair has
 * only types that C tells apart. */
#define FERRULE_BITWISE_BASES(X, A) \
    X(unsigned int, uint, A) X(unsigned long, ulong, A) X(unsigned long long, ulonglong, A) \
    X(int32_t, int32, A) X(int64_t, int64, A)
#define FERRULE_BITWISE_TYPES(X, A) \
    FERRULE_BITWISE_BASES(X, A) X(uint32_t, uint32, A) X(uint64_t, uint64, A)

#define FERRULE_OLD_ATOMIC_TYPES(X, A) X(int, int, A) X(long, long, A) X(long long, longlong, A)
#define FERRULE_ATOMIC_BASES(X, A) \
    FERRULE_OLD_ATOMIC_TYPES(X, A) X(unsigned int, uint, A) X(unsigned long, ulong, A) \
    X(unsigned long long, ulonglong, A)
#define FERRULE_ATOMIC_TYPES(X, A) \
    FERRULE_OLD_ATOMIC_TYPES(X, A) FERRULE_BITWISE_TYPES(X, A) X(size_t, size, A) \
    X(ptrdiff_t, ptrdiff, A)

#define FERRULE_FLOAT_TYPES(X, A) X(float, float, A) X(double, double, A)
#define FERRULE_EXTENDED_BASES(X, A) FERRULE_ATOMIC_BASES(X, A) FERRULE_FLOAT_TYPES(X, A)
#define FERRULE_EXTENDED_TYPES(X, A) FERRULE_ATOMIC_TYPES(X, A) FERRULE_FLOAT_TYPES(X, A)

#define FERRULE_SHORT_TYPES(X, A) X(short, short, A) X(unsigned short, ushort, A)
#define FERRULE_WAIT_BASES(X, A) FERRULE_ATOMIC_BASES(X, A) FERRULE_SHORT_TYPES(X, A)
#define FERRULE_WAIT_TYPES(X, A) FERRULE_ATOMIC_TYPES(X, A) FERRULE_SHORT_TYPES(X, A)

#define FERRULE_OTHER_TYPES(X, A) \
    FERRULE_SHORT_TYPES(X, A) X(char, char, A) X(signed char, schar, A) X(unsigned char, uchar, A) \
    X(long double, longdouble, A)
#define FERRULE_RMA_BASES(X, A) FERRULE_EXTENDED_BASES(X, A) FERRULE_OTHER_TYPES(X, A)
#define FERRULE_RMA_TYPES(X, A) \
    FERRULE_EXTENDED_TYPES(X, A) FERRULE_OTHER_TYPES(X, A) X(int8_t, int8, A) X(int16_t, int16, A) \
    X(uint8_t, uint8, A) X(uint16_t, uint16, A)

#define FERRULE_NARROW_LOGIC_TYPES(X, A) \
    X(unsigned char, uchar, A) X(unsigned short, ushort, A) X(int8_t, int8, A) X(int16_t, int16, A)
#define FERRULE_LOGIC_BASES(X, A) FERRULE_BITWISE_BASES(X, A) FERRULE_NARROW_LOGIC_TYPES(X, A)
#define FERRULE_LOGIC_TYPES(X, A) \
    FERRULE_BITWISE_TYPES(X, A) FERRULE_NARROW_LOGIC_TYPES(X, A) X(uint8_t, uint8, A) \
    X(uint16_t, uint16, A) X(size_t, size, A)

#define FERRULE_COMPLEX_TYPES(X, A) X(float _Complex, complexf, A) X(double _Complex, complexd, A)
#define FERRULE_SUM_BASES(X, A) FERRULE_RMA_BASES(X, A) FERRULE_COMPLEX_TYPES(X, A)
#define FERRULE_SUM_TYPES(X, A) FERRULE_RMA_TYPES(X, A) FERRULE_COMPLEX_TYPES(X, A)

#define FERRULE_NAME(name) name
#include "ferrule_shmem_calls.h"
#include "ferrule_shmem_generic.h"

#endif
