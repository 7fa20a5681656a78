/* The instructions that CUDA C++ has no plain spelling for. Each function is one of them. */

#ifdef __CUDACC__

/* Returns the shared memory that the launch has asked for. */
__device__ inline unsigned char *ft_dynamic_shared() {
    extern __shared__ __align__(16) unsigned char ft_dynamic_bytes[];
    return ft_dynamic_bytes;
}

/* Starts to copy 4, 8 or 16 aligned bytes from global to shared memory. `source_bytes` is BYTES, or 0 to write zeros.
 */
template <int BYTES>
__device__ inline void ft_cp_async(void *to, const void *from, int source_bytes) {
    unsigned address = (unsigned)__cvta_generic_to_shared(to);
    /* Only the widest copy can bypass the first-level cache. */
    if (BYTES == 16) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(source_bytes)
                     : "memory");
    } else {
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(from), "n"(BYTES),
                     "r"(source_bytes)
                     : "memory");
    }
}

/* Ends a group of the thread's copies. */
__device__ inline void ft_commit_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits until at most PENDING of the thread's latest groups of copies are unfinished. */
template <int PENDING>
__device__ inline void ft_wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

/* Adds the product of an 8x4 and a 4x8 matrix to an 8x8 one. Every thread of the warp must call it. Thread t has the
 * elements left[t / 4][t % 4], right[t % 4][t / 4], and two sums from [t / 4][t % 4 * 2] on. */
__device__ inline void ft_mma_m8n8k4(double &first_sum, double &second_sum, double left, double right) {
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+d"(first_sum), "+d"(second_sum)
                 : "d"(left), "d"(right));
}

#endif
