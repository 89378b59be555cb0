/* Ferrule has no extensions to OpenSHMEM. */
#include "shmem.h"
