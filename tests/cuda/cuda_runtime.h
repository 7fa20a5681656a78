/* As much of CUDA's runtime API as an export uses, on the emulator. Device memory is the host's own. */

#pragma once

#include <map>

#include "cuda_runtime_api.h"
#include "emulator.h"

enum cudaMemcpyKind { cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToDevice = 3 };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize = 8 };

static inline cudaError_t cudaMalloc(void **at, size_t bytes) { return posix_memalign(at, 256, bytes) ? cudaErrorMemoryAllocation : cudaSuccess; }
static inline cudaError_t cudaFree(void *at) { return free(at), cudaSuccess; }
static inline cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, cudaMemcpyKind) { return memcpy(to, from, bytes), cudaSuccess; }
static inline cudaError_t cudaMemsetAsync(void *to, int byte, size_t bytes, cudaStream_t) { return memset(to, byte, bytes), cudaSuccess; }
static inline cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }

/* The dynamic shared memory that each kernel has asked for. Without asking, it gets 48 KiB. */
static std::map<const void *, size_t> allowed_shared_bytes;

template <class Kernel> static cudaError_t cudaFuncSetAttribute(Kernel *kernel, cudaFuncAttribute, int bytes) {
    return allowed_shared_bytes[(const void *)kernel] = bytes, cudaSuccess;
}

template <class Kernel> static cudaError_t cudaLaunchKernel(Kernel *kernel, dim3 grid, dim3 block, void **arguments, size_t shared_bytes, cudaStream_t) {
    if (shared_bytes > 48 << 10 && shared_bytes > allowed_shared_bytes[(const void *)kernel]) return cudaErrorInvalidValue;
    emulator::require(emulator::launch(kernel, grid, block, arguments, shared_bytes), "a block wrote past its dynamic shared memory");
    return cudaSuccess;
}

template <class Symbol> static cudaError_t cudaMemcpyToSymbolAsync(Symbol &to, const void *from, size_t bytes, size_t, cudaMemcpyKind, cudaStream_t) {
    return bytes > sizeof to ? cudaErrorInvalidValue : (memcpy(&to, from, bytes), cudaSuccess);
}
