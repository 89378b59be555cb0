// C++ that starts in the deprecated way, with a profiling tool in front of one call.
#include <mpp/shmem.h>
#include <pshmem.h>

#include <cstdio>

static int calls;

extern "C" void shmem_long_add(long *dest, long value, int pe) {
    calls++;
    pshmem_long_add(dest, value, pe);
}

int main() {
    start_pes(0);
    static long total;
    shmem_long_add(&total, 1, 0);
    shmem_barrier_all();
    if (calls != 1 || shmem_long_fetch(&total, 0) != _num_pes()) return 1;
    if (_my_pe() == 0) std::printf("passed on %d PEs\n", _num_pes());
}
