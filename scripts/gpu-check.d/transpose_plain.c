#include <math.h>

void transpose_plain(float *y, const float *x, int n) {
    for (int row = 0; row < n; row++)
        for (int col = 0; col < n; col++) y[col * n + row] = fabsf(x[row * n + col]);
}
