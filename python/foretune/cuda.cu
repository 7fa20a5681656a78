/* Compiled with a CUDA export: the few calls of the runtime that Python needs around it. */

#include <cuda_runtime.h>

extern "C" {

const char *ft_explain(cudaError_t error) { return cudaGetErrorString(error); }

/* Returns what to give ft_leave. Setting a device makes a context on it, so the current one is not set needlessly. */
int ft_enter(int device) {
    int before = device;
    cudaGetDevice(&before);
    if (before != device) cudaSetDevice(device);
    return before == device ? -1 : before;
}

void ft_leave(int before) {
    if (before >= 0) cudaSetDevice(before);
}

cudaError_t ft_probe(int device) {
    int count = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    return error ? error : device < count ? cudaSuccess : cudaErrorInvalidDevice;
}

/* The GPU that holds an address, or -1. */
int ft_device_of(const void *address) {
    cudaPointerAttributes found;
    if (cudaPointerGetAttributes(&found, address)) return -1;
    return found.type == cudaMemoryTypeDevice || found.type == cudaMemoryTypeManaged ? found.device : -1;
}

/* What is queued on one stream from now on waits for what the other has been given so far. */
cudaError_t ft_follow(cudaStream_t stream, cudaStream_t other) {
    cudaEvent_t event;
    cudaError_t error = cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    if (error) return error;
    error = cudaEventRecord(event, other);
    if (!error) error = cudaStreamWaitEvent(stream, event, 0);
    cudaEventDestroy(event);
    return error;
}
}
