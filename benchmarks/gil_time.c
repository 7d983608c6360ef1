// Preloaded into Python, this counts the CPU time of each stretch in which a thread works without the GIL.
// Waiting to get the GIL back belongs to the stretch.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <time.h>

double seconds_without_gil;
static __thread double stretch_began;
static void *(*release_gil)(void);
static void (*acquire_gil)(void *);

static double cpu_seconds(void) {
    struct timespec clock;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &clock);
    return clock.tv_sec + 1e-9 * clock.tv_nsec;
}

__attribute__((constructor)) static void find_python(void) {
    release_gil = dlsym(RTLD_NEXT, "PyEval_SaveThread");
    acquire_gil = dlsym(RTLD_NEXT, "PyEval_RestoreThread");
}

void *PyEval_SaveThread(void) {
    stretch_began = cpu_seconds();
    return release_gil();
}

void PyEval_RestoreThread(void *thread) {
    acquire_gil(thread);
    // The GIL is held here, and guards the sum.
    if (stretch_began > 0) seconds_without_gil += cpu_seconds() - stretch_began;
    stretch_began = 0;
}
