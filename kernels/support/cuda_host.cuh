/* The host functions of a CUDA export, which upload packed buffers and launch kernels. */

/* Returns the size of the packed buffer that has this name, or 0 if there is none. */
inline size_t ft_buffer_bytes(const ft_packed *packed, const char *name) {
    const ft_allocation *allocation = ft_find_allocation(packed, name);
    return allocation ? (size_t)allocation->bytes : 0;
}

/* Copies a packed buffer to its memory on the device. */
inline cudaError_t ft_copy_to_device(const ft_packed *packed, const char *name, void *device_buffer) {
    size_t bytes = ft_buffer_bytes(packed, name);
    return bytes ? cudaMemcpy(device_buffer, ft_find(packed, name), bytes, cudaMemcpyHostToDevice) : cudaSuccess;
}

/* Copies a packed buffer to new memory on the device, and returns whether that succeeded. The host's copy is then
 * freed, unless it holds values, which update needs. */
inline bool ft_upload(ft_packed *packed, const char *name, bool holds_values, void **device_buffer) {
    size_t bytes = ft_buffer_bytes(packed, name);
    if (bytes && (cudaMalloc(device_buffer, bytes) || ft_copy_to_device(packed, name, *device_buffer))) {
        return false;
    }
    for (int64_t i = 0; !holds_values && i < packed->count; i++) {
        if (!strcmp(packed->allocations[i].name, name)) {
            free(packed->allocations[i].data);
            packed->allocations[i].data = NULL;
        }
    }
    return true;
}

/* Gives some elements of a caller's workspace the bits that a counter starts with. */
inline cudaError_t ft_reset_counters(void *workspace, long long first, long long count, cudaStream_t stream) {
    return cudaMemsetAsync((ft_real *)workspace + first, FT_NAN_BYTE, (size_t)count * sizeof(ft_real), stream);
}

/* Queues a kernel on a grid of blocks x tiles. An empty grid launches nothing. `shared_bytes` is 0, unless the kernel's
 * shared memory is too large to be declared. */
template <class Kernel>
cudaError_t ft_launch(Kernel *kernel, long long blocks, unsigned tiles, unsigned threads, int shared_bytes,
                      void **arguments, cudaStream_t stream) {
    if (blocks > INT32_MAX) {
        return cudaErrorInvalidValue;
    }
    if (!blocks) {
        return cudaSuccess;
    }
    cudaError_t error = shared_bytes
                            ? cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes)
                            : cudaSuccess;
    return error ? error
                 : cudaLaunchKernel(kernel, dim3((unsigned)blocks, tiles), dim3(threads), arguments, shared_bytes,
                                    stream);
}
