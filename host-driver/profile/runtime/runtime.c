/* What a program compiled with -fsanitize=thread is linked with in place of the sanitizer.
 *
 * With FERRULE_PROFILE=DIR it leaves a trace of its accesses there. One lock puts all threads'
 * events in one order, which agrees with the program's own synchronisation: an access is recorded
 * just before it happens, and an atomic happens under the lock.
 *
 * The parts are one translation unit, so that only the entry points have names outside it. */

#define _GNU_SOURCE
#include <ctype.h>
#include <dlfcn.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <linux/fs.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include <unwind.h>

#define CALLER ((uintptr_t)__builtin_return_address(0))
/* The runtime is compiled at every link, and copies in each of its entry points would make that slow. */
#define SHARED_CODE static __attribute__((noinline))

/* `ferrule cc` has the linker send the program's calls to each `__wrap_` function that is defined here. */
#define WRAP(type, name, parameters) \
    type __real_##name parameters; \
    __attribute__((weak)) type __wrap_##name parameters

#include "writer.c"
#include "sites.c"
#include "variables.c"
#include "recorder.c"
#include "accesses.c"
#include "memory.c"
#include "locks.c"
#include "atomics.c"
#include "threads.c"
#ifdef FERRULE_OPENMP
#include "openmp.c"
#ifdef __clang__
#include "libomp.c"
#else
#include "libgomp.c"
#endif
#endif
