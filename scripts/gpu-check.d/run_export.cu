/* Runs an export of spmm with N = 32 on a GPU, and compares it with a plain loop. */

#include <math.h>
#include <stdio.h>
#include <vector>
#include <cuda_runtime.h>
#include "spmm.h"

int main() {
    const int rows = 3001, cols = 70001, n = 32;
    std::vector<int32_t> ptr(1, 0), idx;
    for (int row = 0; row < rows; row++) {
        for (int k = 0; k < (row == 7 ? 9000 : row % 40); k++) idx.push_back((int32_t)((row * 131ll + k * 977ll) % 1000));
        ptr.push_back((int32_t)idx.size());
    }
    /* Small whole numbers, so that every order of summing gives the same result. */
    std::vector<float> values(idx.size()), b((size_t)cols * n), c((size_t)rows * n);
    for (size_t i = 0; i < b.size(); i++) b[i] = (float)(i * 7 % 11) - 5;
    float *device_b, *device_c;
    cudaStream_t stream;
    if (cudaMalloc(&device_b, 4 * b.size() + 4) || cudaMalloc(&device_c, 4 * c.size() + 4)) return 1;
    if (cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)) return 1;
    /* The wider matrix cannot take 16-bit indices, and the shifted arrays no wide loads. */
    for (int round = 0; round < 4; round++) {
        int shift = round % 2;
        spmm_plan *plan = spmm_prepare(rows, round < 2 ? 1000 : cols, ptr.data(), idx.data(), values.data());
        for (size_t i = 0; i < values.size(); i++) values[i] = (float)((i + round) % 5) - 2;
        if (!plan || cudaMemcpy(device_b + shift, b.data(), 4 * b.size(), cudaMemcpyHostToDevice)) return 2;
        if (spmm_update(plan, values.data()) || spmm_run(plan, device_b + shift, device_c + shift, stream)) return 3;
        if (cudaStreamSynchronize(stream) || cudaMemcpy(c.data(), device_c + shift, 4 * c.size(), cudaMemcpyDeviceToHost)) return 4;
        for (int i = 0; i < rows * n; i++) {
            float expected = 0;
            for (int k = ptr[i / n]; k < ptr[i / n + 1]; k++) expected += values[k] * b[(size_t)idx[k] * n + i % n];
            if (c[i] != expected) return printf("output %d is %g, and not %g\n", i, c[i], expected), 5;
        }
        printf("right: %s\n", spmm_variant(plan));
        spmm_free(plan);
    }
}
