/* The profiling interface: every call of <shmem.h> again, under its name with a `p` before it. */
#ifndef FERRULE_PSHMEM_H
#define FERRULE_PSHMEM_H

#include "shmem.h"

#undef FERRULE_NAME
#define FERRULE_NAME(name) p##name
#include "ferrule_shmem_calls.h"

#endif
