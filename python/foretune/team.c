/* Compiled with a C export: the threads that run its `parallel for` loops.
 *
 * Under gcc this takes libgomp's place. NumPy's BLAS keeps a thread spinning on every core for a while after each call,
 * and libgomp spins without yielding until all its own threads have had a turn. Between the dot products of a solver
 * that costs milliseconds a call. Here a waiting thread yields, and the caller does any share that no helper has begun.
 * That is possible because an export's loops have no barrier but their end. It also makes a forked child work, alone. */

#define _GNU_SOURCE
#include <omp.h>

#ifdef __clang__

/* LLVM's runtime has another interface, and yields by itself. These return and take its earlier setting. */
int ft_enter(int threads) {
    int before = omp_get_max_threads();
    return omp_set_num_threads(threads), before;
}

void ft_leave(int before) { omp_set_num_threads(before); }
void ft_close(void) {}

#else

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

#define PRIVATE __attribute__((visibility("hidden")))

enum { MOST_THREADS = 1024, AWAKE_NS = 1000000 };
enum { IDLE, OFFERED, RUNNING };

/* A parallel region. With a dynamic schedule its shares take chunks of the loop in turn. */
typedef struct {
    void (*body)(void *), *data;
    int shares;
    atomic_long chunks_taken;
} region;

/* What one share sees of it. */
typedef struct {
    region *region;
    int number;
    long start, end, step, chunk;
} share;

/* Helper n is offered share n, so that the same data stay in its caches. The caller has share 0. */
static struct helper {
    _Alignas(128) atomic_int state;
    atomic_bool is_asleep;
    const share *offer;
    sem_t alarm;
} helpers[MOST_THREADS];

static int team_size;
static atomic_int caller_cpu;
static atomic_bool is_closed;
static __thread share own;

static void run_share(share work, int number) {
    share outer = own;
    own = work, own.number = number;
    work.region->body(work.region->data);
    own = outer;
}

static bool claim(struct helper *helper) {
    int offered = OFFERED;
    return helper->state == OFFERED && atomic_compare_exchange_strong(&helper->state, &offered, RUNNING);
}

static long long now_ns(void) {
    struct timespec now;
    return clock_gettime(CLOCK_MONOTONIC, &now), now.tv_sec * 1000000000ll + now.tv_nsec;
}

/* Where every core looks busy, the system is apt to leave a helper on its caller's. */
static void avoid_caller(const cpu_set_t *allowed) {
    int cpu = caller_cpu;
    if (sched_getcpu() != cpu) return;
    cpu_set_t others = *allowed;
    CPU_CLR(cpu, &others);
    if (CPU_COUNT(&others)) sched_setaffinity(0, sizeof others, &others);
}

static void *help(void *argument) {
    struct helper *helper = argument;
    cpu_set_t allowed = {0};
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (long long needed = now_ns(); !is_closed;) {
        avoid_caller(&allowed);
        if (claim(helper)) {
            run_share(*helper->offer, (int)(helper - helpers));
            helper->state = IDLE;
            needed = now_ns();
        } else if (now_ns() - needed < AWAKE_NS) {
            sched_yield();
        } else {
            helper->is_asleep = true;
            if (helper->state != OFFERED) sem_wait(&helper->alarm);
            needed = now_ns();
        }
    }
    return 0;
}

/* A region inside another, or one that asks for a single thread, runs where it is. */
static void run_region(void (*body)(void *), void *data, unsigned wanted, share work) {
    region whole = {body, data, own.region || wanted == 1 ? 1 : team_size, 0};
    work.region = &whole;
    if (whole.shares > 1) caller_cpu = sched_getcpu();
    for (struct helper *helper = helpers + 1; helper < helpers + whole.shares; helper++) {
        helper->offer = &work, helper->state = OFFERED;
        if (helper->is_asleep) helper->is_asleep = false, sem_post(&helper->alarm);
    }
    run_share(work, 0);
    for (int number = 1; number < whole.shares; number++)
        if (claim(helpers + number)) run_share(work, number), helpers[number].state = IDLE;
    for (int number = 1; number < whole.shares; number++)
        while (helpers[number].state != IDLE) sched_yield();
}

/* The first call starts the helpers. The share of one that cannot be started falls to the caller. */
int ft_enter(int threads) {
    while (team_size < threads && team_size < MOST_THREADS) {
        struct helper *helper = helpers + team_size++;
        pthread_t thread;
        sem_init(&helper->alarm, 0, 0);
        if (helper != helpers && !pthread_create(&thread, 0, help, helper)) pthread_detach(thread);
    }
    return 0;
}

void ft_leave(int unused) { (void)unused; }

void ft_close(void) {
    is_closed = true;
    for (int number = 1; number < team_size; number++) sem_post(&helpers[number].alarm);
}

/* What gcc makes of `parallel for`, as libgomp's manual describes it. The library is linked without libgomp, so code
 * that needs more than this does not build. */

PRIVATE int omp_get_max_threads(void) { return team_size; }
PRIVATE int omp_get_num_threads(void) { return own.region ? own.region->shares : 1; }
PRIVATE int omp_get_thread_num(void) { return own.number; }
PRIVATE void GOMP_loop_end_nowait(void) {}

PRIVATE void GOMP_parallel(void (*body)(void *), void *data, unsigned wanted, unsigned flags) {
    (void)flags, run_region(body, data, wanted, (share){0});
}

PRIVATE void GOMP_parallel_loop_nonmonotonic_dynamic(void (*body)(void *), void *data, unsigned wanted, long start, long end,
                                                     long step, long chunk, unsigned flags) {
    (void)flags, run_region(body, data, wanted, (share){0, 0, start, end, step, chunk});
}

/* An export's loops count upwards. */
PRIVATE bool GOMP_loop_nonmonotonic_dynamic_next(long *from, long *to) {
    long length = own.chunk * own.step;
    *from = own.start + length * own.region->chunks_taken++;
    *to = own.end - *from < length ? own.end : *from + length;
    return *from < own.end;
}

PRIVATE bool GOMP_loop_nonmonotonic_dynamic_start(long start, long end, long step, long chunk, long *from, long *to) {
    own.start = start, own.end = end, own.step = step, own.chunk = chunk;
    return GOMP_loop_nonmonotonic_dynamic_next(from, to);
}

/* Their names before gcc 9. */
PRIVATE __typeof__(GOMP_parallel_loop_nonmonotonic_dynamic) GOMP_parallel_loop_dynamic __attribute__((alias("GOMP_parallel_loop_nonmonotonic_dynamic")));
PRIVATE __typeof__(GOMP_loop_nonmonotonic_dynamic_next) GOMP_loop_dynamic_next __attribute__((alias("GOMP_loop_nonmonotonic_dynamic_next")));
PRIVATE __typeof__(GOMP_loop_nonmonotonic_dynamic_start) GOMP_loop_dynamic_start __attribute__((alias("GOMP_loop_nonmonotonic_dynamic_start")));

#endif
