// A filter of TAPS coefficients. A block stages its stretch of the signal, and each thread computes Tile outputs.

__constant__ float taps[TAPS];

template <int Tile> __global__ void fir(float *y, const float *x, int n) {
    __shared__ float staged[block_size_x * Tile + TAPS - 1];
    int first = blockIdx.x * block_size_x * Tile;
    for (int i = threadIdx.x; i < block_size_x * Tile + TAPS - 1; i += block_size_x)
        staged[i] = first + i < n + TAPS - 1 ? x[first + i] : 0;
    __syncthreads();

    float sums[Tile] = {};
#pragma unroll loop_unroll_factor_taps
    for (int tap = 0; tap < TAPS; tap++)
        for (int t = 0; t < Tile; t++) sums[t] += taps[tap] * staged[t * block_size_x + threadIdx.x + tap];
    for (int t = 0; t < Tile; t++) {
        int i = first + t * block_size_x + threadIdx.x;
        if (i < n) y[i] = sums[t];
    }
}
