/* Linked into a program, it stands for a file system that has no shared mappings. */

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((no_sanitize_thread)) void *mmap(void *at, size_t bytes, int access, int flags, int file, off_t offset) {
    if (flags & MAP_SHARED)
        return errno = ENODEV, MAP_FAILED;
    return (void *)syscall(SYS_mmap, at, bytes, access, flags, file, offset);
}
