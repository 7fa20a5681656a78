// The magnitudes of a square matrix, transposed. It is here for what it asks of the back end, and not for its speed.

#include <math.h>

#include <cstdint>
#ifdef __CUDACC__
#include <cub/cub.cuh>
#endif

constexpr std::int32_t SIDE = 128;

__global__ void transpose(float *y, const float *x, int n) {
    extern __shared__ float tile[];
    int top = blockIdx.y * SIDE;
    int left = blockIdx.x * SIDE;
    for (int row = threadIdx.y; row < SIDE && top + row < n; row += blockDim.y)
        for (int col = threadIdx.x; col < SIDE && left + col < n; col += blockDim.x)
            tile[row * SIDE + col] = fabsf(x[(top + row) * n + left + col]);
    __syncthreads();
    for (int col = threadIdx.y; col < SIDE && left + col < n; col += blockDim.y)
        for (int row = threadIdx.x; row < SIDE && top + row < n; row += blockDim.x)
            y[(left + col) * n + top + row] = tile[row * SIDE + col];
}
