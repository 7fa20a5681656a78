/* Runs CUDA device code on the CPU, under any C++17 compiler. It is for checking results, and never for timing.
 *
 * Each thread of a block is a fiber, which runs until it ends or reaches a barrier or a shuffle. So a missing barrier
 * reads stale data, and a barrier or shuffle that not all threads reach aborts. */

#pragma once

/* CUDA's mathematical functions have the names of the host's. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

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
static dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

enum State { RUNNING, AT_BARRIER, AT_SHUFFLE, DONE };
enum { WARP = 32, STACK_BYTES = 16 << 10, MAX_THREADS = 1024, MAX_SHARED_BYTES = 256 << 10, POISON = 0xff };

struct Fiber {
    ucontext_t context;
    State state;
    double offered, received;
    int bits;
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
    for (unsigned n = 0; n < threads; n++) fibers[n].state = RUNNING;
    while (!all(0, threads, DONE)) {
        for (unsigned turn = 0; turn < threads; turn++) {
            current = backwards ? threads - 1 - turn : turn;
            threadIdx = dim3(current % blockDim.x, current / blockDim.x % blockDim.y, current / blockDim.x / blockDim.y);
            if (fibers[current].state == RUNNING) swapcontext(&scheduler, &fibers[current].context);
        }
        bool released = false;
        for (unsigned warp = 0; warp < threads; warp += WARP) {
            if (!all(warp, WARP, AT_SHUFFLE)) continue;
            for (unsigned n = warp; n < warp + WARP; n++) fibers[n].received = fibers[n ^ fibers[n].bits].offered, fibers[n].state = RUNNING;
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

template <class T> static T __shfl_xor_sync(unsigned mask, T value, int bits) {
    emulator::require(mask == 0xffffffffu && bits < emulator::WARP, "a shuffle must take a whole warp, and stay within it");
    emulator::Fiber &fiber = emulator::fibers[emulator::current];
    fiber.offered = value;
    fiber.bits = bits;
    emulator::wait(emulator::AT_SHUFFLE);
    return (T)fiber.received;
}
