/* The emulated runtime, with what the Python package calls as well. It has two devices, all memory is on the first, and
 * each launch and wait is noted in the file that CUDA_LOG names. */

#pragma once

#include <stdio.h>

#define cudaLaunchKernel emulated_launch
#include "../../../tests/cuda/cuda_runtime.h"
#undef cudaLaunchKernel

typedef cudaStream_t *cudaEvent_t;
enum { cudaEventDisableTiming = 2 };
enum cudaMemoryType { cudaMemoryTypeDevice = 2, cudaMemoryTypeManaged = 3 };
struct cudaPointerAttributes { cudaMemoryType type; int device; };
static int current_device;

static inline cudaError_t note(const char *format, cudaStream_t first, cudaStream_t second = 0) {
    FILE *log = fopen(getenv("CUDA_LOG"), "a");
    fprintf(log, format, (size_t)first, (size_t)second);
    return fclose(log), cudaSuccess;
}

template <class Kernel> static cudaError_t cudaLaunchKernel(Kernel *kernel, dim3 grid, dim3 block, void **arguments, size_t bytes, cudaStream_t stream) {
    return note("launch on %zu\n", stream), emulated_launch(kernel, grid, block, arguments, bytes, stream);
}

static inline const char *cudaGetErrorString(cudaError_t error) { return error == cudaErrorInvalidDevice ? "invalid device ordinal" : "another error"; }
static inline cudaError_t cudaGetDeviceCount(int *count) { return *count = 2, cudaSuccess; }
static inline cudaError_t cudaGetDevice(int *device) { return *device = current_device, cudaSuccess; }
static inline cudaError_t cudaSetDevice(int device) { return current_device = device, cudaSuccess; }
static inline cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *found, const void *) { return *found = {cudaMemoryTypeDevice, 0}, cudaSuccess; }
static inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) { return *event = new cudaStream_t, cudaSuccess; }
static inline cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { return *event = stream, cudaSuccess; }
static inline cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) { return note("%zu waits for %zu\n", stream, *event); }
static inline cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete event, cudaSuccess; }
