/* Compiled with a CUDA export: the few calls of the runtime that Python needs around it. */

#include <cuda_runtime.h>

namespace {

/* The end of the plan's latest run. Each plan has a library of its own, and Python makes one call at a time. */
struct LastRun {
    cudaEvent_t event;
    /* The graph capture that the run was part of, or 0. Only a stream of the same capture may wait for the event. */
    unsigned long long capture;
} last_queued_run, last_captured_run;

cudaError_t find_capture(cudaStream_t stream, unsigned long long *capture) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    cudaError_t error = cudaStreamGetCaptureInfo(stream, &status, capture);
    if (status == cudaStreamCaptureStatusNone) *capture = 0;
    return error;
}

} /* namespace */

extern "C" {

const char *ft_explain(cudaError_t error) { return cudaGetErrorString(error); }

cudaError_t ft_set_device(int device) { return cudaSetDevice(device); }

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

/* All runs of a plan share its workspace, so each waits on the GPU for the one before it, on whatever stream. */
cudaError_t ft_begin_run(cudaStream_t stream) {
    unsigned long long capture = 0;
    cudaError_t error = find_capture(stream, &capture);
    const LastRun &last = capture ? last_captured_run : last_queued_run;
    if (error || !last.event || last.capture != capture) return error;
    return cudaStreamWaitEvent(stream, last.event, 0);
}

/* Gives an event for ft_await_run. A capture queues no work, and so gives none. */
cudaError_t ft_end_run(cudaStream_t stream, cudaEvent_t *finished) {
    unsigned long long capture = 0;
    cudaError_t error = find_capture(stream, &capture);
    LastRun &last = capture ? last_captured_run : last_queued_run;
    if (!error && !last.event) error = cudaEventCreateWithFlags(&last.event, cudaEventDisableTiming);
    if (!error) error = cudaEventRecord(last.event, stream);
    if (error) return error;
    last.capture = capture;
    if (capture) return cudaSuccess;
    error = cudaEventCreateWithFlags(finished, cudaEventDisableTiming | cudaEventBlockingSync);
    return error ? error : cudaEventRecord(*finished, stream);
}

/* Sleeps until a run has ended, or the GPU has failed, which the next call reports. It is for a thread of its own. */
void ft_await_run(cudaEvent_t finished) {
    /* In the default mode, waiting would invalidate a graph that another thread is capturing. */
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&mode);
    cudaEventSynchronize(finished);
    cudaEventDestroy(finished);
}

void ft_close(void) {
    if (last_queued_run.event) cudaEventDestroy(last_queued_run.event);
    if (last_captured_run.event) cudaEventDestroy(last_captured_run.event);
}
}
