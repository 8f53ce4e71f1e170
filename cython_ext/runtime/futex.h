/* Sequentially consistent atomics, anonymous memory files, and sleeping on a shared word. */
#ifndef CORTEX_FUTEX_H
#define CORTEX_FUTEX_H
#include <stdint.h>
#include <time.h>

#define cx_load(address) __atomic_load_n(address, __ATOMIC_SEQ_CST)
#define cx_store(address, value) __atomic_store_n(address, value, __ATOMIC_SEQ_CST)

#if defined(__linux__)
#include <linux/futex.h>
#include <linux/memfd.h>
#include <sys/syscall.h>
#include <unistd.h>

static inline void cx_futex_wait(uint32_t *word, uint32_t expected, double seconds) {
    struct timespec timeout = {(time_t)seconds, (long)((seconds - (time_t)seconds) * 1e9)};
    syscall(SYS_futex, word, FUTEX_WAIT, expected, &timeout, NULL, 0);
}
static inline void cx_futex_wake(uint32_t *word) {
    syscall(SYS_futex, word, FUTEX_WAKE, 1, NULL, NULL, 0);
}
/* Python has os.memfd_create only if it was built against a recent C library. */
#define cx_memfd_create(name) ((int)syscall(SYS_memfd_create, name, MFD_CLOEXEC))
#else /* other systems never create a ring */
#define cx_memfd_create(name) (-1)
#define cx_futex_wait(word, expected, seconds) ((void)0)
#define cx_futex_wake(word) ((void)0)
#endif
#endif
