/* Runs CUDA device code on the CPU, under any C++17 compiler. It is for checking results, and never for timing.
 *
 * Each thread of a block is a fiber, which runs until it ends or reaches a barrier or a shuffle. So a missing barrier
 * reads stale data, and a barrier or shuffle that not all threads reach aborts. An asynchronous copy writes NaNs when it
 * starts, and its data only when its thread waits for it. */

#pragma once

/* CUDA's mathematical functions have the names of the host's. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <deque>
#include <functional>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __constant__
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)

struct dim3 {
    unsigned x, y, z;
    dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
static dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

enum State { RUNNING, AT_BARRIER, AT_SHUFFLE, DONE };
enum { WARP = 32, STACK_BYTES = 64 << 10, MAX_THREADS = 1024, MAX_SHARED_BYTES = 256 << 10, POISON = 0xff };

struct Copy {
    void *to;
    const void *from;
    int bytes, source_bytes;
};

struct Fiber {
    ucontext_t context;
    State state;
    double offered, received;
    /* The thread of the warp that a shuffle reads from. */
    unsigned source;
    /* The groups of unfinished copies, oldest first. The last one is still open. */
    std::deque<std::vector<Copy>> copies;
};

ucontext_t scheduler;
Fiber fibers[MAX_THREADS];
char stacks[MAX_THREADS][STACK_BYTES];
std::function<void()> body;
/* The threads in a block, and the one that is running. They are numbered with x fastest, as they are dealt into warps. */
unsigned threads, current;
alignas(128) unsigned char dynamic_shared[MAX_SHARED_BYTES];

/* The stand-in for NVRTC turns an `extern __shared__` array into a pointer with this value. */
struct DynamicShared {
    template <class T> operator T *() const { return (T *)dynamic_shared; }
};

inline void require(bool holds, const char *what) {
    if (!holds) fprintf(stderr, "emulator: %s\n", what), abort();
}

inline void wait(State state) {
    fibers[current].state = state;
    swapcontext(&fibers[current].context, &scheduler);
}

/* A fiber serves the same thread of every block. */
inline void run_thread() {
    for (;;) body(), wait(DONE);
}

inline bool all(unsigned first, unsigned count, State state) {
    for (unsigned n = first; n < first + count; n++)
        if (n >= threads || fibers[n].state != state) return false;
    return true;
}

/* Alternate blocks run their threads in opposite orders, so that neither order hides a race. */
inline void run_block(bool backwards) {
    for (unsigned n = 0; n < threads; n++) fibers[n].state = RUNNING, fibers[n].copies.assign(1, {});
    while (!all(0, threads, DONE)) {
        for (unsigned turn = 0; turn < threads; turn++) {
            current = backwards ? threads - 1 - turn : turn;
            threadIdx = dim3(current % blockDim.x, current / blockDim.x % blockDim.y, current / blockDim.x / blockDim.y);
            if (fibers[current].state == RUNNING) swapcontext(&scheduler, &fibers[current].context);
        }
        bool released = false;
        for (unsigned warp = 0; warp < threads; warp += WARP) {
            if (!all(warp, WARP, AT_SHUFFLE)) continue;
            for (unsigned n = warp; n < warp + WARP; n++) fibers[n].received = fibers[warp + fibers[n].source].offered, fibers[n].state = RUNNING;
            released = true;
        }
        if (released || all(0, threads, DONE)) continue;
        require(all(0, threads, AT_BARRIER), "not all threads reach a barrier or a shuffle");
        for (unsigned n = 0; n < threads; n++) fibers[n].state = RUNNING;
    }
}

template <class... Parameters, size_t... N>
void call(void (*kernel)(Parameters...), void **arguments, std::index_sequence<N...>) {
    [[maybe_unused]] auto read = [&](auto value, size_t n) { return memcpy(&value, arguments[n], sizeof value), value; };
    kernel(read(Parameters(), N)...);
}

inline bool is_possible(dim3 grid, dim3 block) {
    unsigned long long count = 1ull * block.x * block.y * block.z;
    return grid.x && grid.y && grid.z && grid.y <= 65535 && grid.z <= 65535 && count && count <= MAX_THREADS && block.z <= 64;
}

/* Each block's dynamic shared memory begins as NaN. Returns whether the bytes just past it were left alone. */
template <class... Parameters> bool launch(void (*kernel)(Parameters...), dim3 grid, dim3 block, void **arguments, size_t shared_bytes = 0) {
    const size_t fence_bytes = 64;
    require(is_possible(grid, block) && shared_bytes + fence_bytes <= MAX_SHARED_BYTES, "the launch is out of bounds");
    gridDim = grid;
    blockDim = block;
    threads = block.x * block.y * block.z;
    body = [=] { call(kernel, arguments, std::index_sequence_for<Parameters...>()); };
    static unsigned started = 0;
    for (; started < threads; started++) {
        ucontext_t *context = &fibers[started].context;
        getcontext(context);
        context->uc_stack.ss_sp = stacks[started], context->uc_stack.ss_size = STACK_BYTES;
        makecontext(context, run_thread, 0);
    }
    static bool backwards = false;
    for (blockIdx.z = 0; blockIdx.z < grid.z; blockIdx.z++)
        for (blockIdx.y = 0; blockIdx.y < grid.y; blockIdx.y++)
            for (blockIdx.x = 0; blockIdx.x < grid.x; blockIdx.x++) {
                memset(dynamic_shared, POISON, shared_bytes + fence_bytes);
                run_block(backwards = !backwards);
                for (size_t n = 0; n < fence_bytes; n++)
                    if (dynamic_shared[shared_bytes + n] != POISON) return false;
            }
    return true;
}

template <class To, class From> To with_same_bits(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

} // namespace
} // namespace emulator

static inline float __int_as_float(int bits) { return emulator::with_same_bits<float>(bits); }
static inline float __uint_as_float(unsigned bits) { return emulator::with_same_bits<float>(bits); }
static inline double __longlong_as_double(long long bits) { return emulator::with_same_bits<double>(bits); }
static inline int __float_as_int(float value) { return emulator::with_same_bits<int>(value); }
static inline unsigned __float_as_uint(float value) { return emulator::with_same_bits<unsigned>(value); }
static inline long long __double_as_longlong(double value) { return emulator::with_same_bits<long long>(value); }

static inline void __syncthreads() { emulator::wait(emulator::AT_BARRIER); }

template <class T> static T __shfl_sync(unsigned mask, T value, int source) {
    emulator::require(mask == 0xffffffffu && (unsigned)source < emulator::WARP, "a shuffle must take a whole warp, and stay within it");
    emulator::Fiber &fiber = emulator::fibers[emulator::current];
    fiber.offered = value;
    fiber.source = source;
    emulator::wait(emulator::AT_SHUFFLE);
    return (T)fiber.received;
}

template <class T> static T __shfl_xor_sync(unsigned mask, T value, int bits) {
    return __shfl_sync(mask, value, emulator::current % emulator::WARP ^ bits);
}

/* Blocks run one after another, and no fiber is interrupted. */
static inline void __threadfence() {}

static inline unsigned atomicInc(unsigned *at, unsigned limit) {
    unsigned old = *at;
    return *at = old >= limit ? 0 : old + 1, old;
}

template <class T> static T __ldcs(const T *at) {
    emulator::require((size_t)at % sizeof(T) == 0, "a load must be aligned");
    T value;
    return memcpy(&value, at, sizeof value), value;
}

template <class T> static void __stcs(T *at, T value) {
    emulator::require((size_t)at % sizeof(T) == 0, "a store must be aligned");
    memcpy(at, &value, sizeof value);
}

/* What follows stands in for the instructions in kernels/support/ptx.cuh, as the PTX manual describes them. */

static inline unsigned char *ft_dynamic_shared() { return emulator::dynamic_shared; }

template <int BYTES> static void ft_cp_async(void *to, const void *from, int source_bytes) {
    static_assert(BYTES == 4 || BYTES == 8 || BYTES == 16);
    emulator::require(((size_t)to | (size_t)from) % BYTES == 0 && source_bytes <= BYTES, "an asynchronous copy must be aligned");
    memset(to, emulator::POISON, BYTES);
    emulator::fibers[emulator::current].copies.back().push_back({to, from, BYTES, source_bytes});
}

static inline void ft_commit_copies() { emulator::fibers[emulator::current].copies.emplace_back(); }

/* Copies that were never committed belong to no group, and stay unfinished. */
template <int PENDING> static void ft_wait_for_copies() {
    for (auto &groups = emulator::fibers[emulator::current].copies; groups.size() > PENDING + 1; groups.pop_front())
        for (const emulator::Copy &copy : groups.front()) memcpy(memset(copy.to, 0, copy.bytes), copy.from, copy.source_bytes);
}

/* The manual's groupID is the thread's number over 4, and its threadID_in_group the remainder. The left factor's element
 * lies at [groupID][threadID_in_group], the right's at [threadID_in_group][groupID], and sum i at
 * [groupID][2 * threadID_in_group + i]. */
static inline void ft_mma_m8n8k4(double &first_sum, double &second_sum, double left, double right) {
    static double lefts[emulator::MAX_THREADS / emulator::WARP][8][4], rights[emulator::MAX_THREADS / emulator::WARP][4][8];
    const unsigned warp = emulator::current / emulator::WARP, group = emulator::current % emulator::WARP / 4, in_group = emulator::current % 4;
    lefts[warp][group][in_group] = left;
    rights[warp][in_group][group] = right;
    __shfl_sync(0xffffffffu, 0, 0);
    for (int k = 0; k < 4; k++) {
        first_sum = fma(lefts[warp][group][k], rights[warp][k][2 * in_group], first_sum);
        second_sum = fma(lefts[warp][group][k], rights[warp][k][2 * in_group + 1], second_sum);
    }
    __shfl_sync(0xffffffffu, 0, 0);
}
