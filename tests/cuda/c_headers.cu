// The C library's headers under both their names. They need none of CUDA's.

#include <assert.h>
#include <float.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cassert>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

struct Pair { std::int8_t first; std::uint64_t second; };

static_assert(sizeof(int16_t) == 2 && sizeof(std::uintptr_t) == 8 && offsetof(Pair, second) == 8, "sizes");
static_assert(UINT32_MAX == uint32_t(-1) && INT64_MIN == -INT64_MAX - 1 && UINT64_C(1) << 63 > INT64_MAX, "stdint.h");
static_assert(INT_MAX == UINT_MAX / 2 && LONG_MAX == ULONG_MAX / 2 && SIZE_MAX == std::size_t(-1), "limits.h");
static_assert(FLT_EPSILON * (1 << 23) == 1 && DBL_EPSILON * (1ll << 52) == 1, "float.h");
static_assert(FLT_MAX * FLT_MIN == 4 - 2 * FLT_EPSILON && DBL_MAX * DBL_MIN == 4 - 2 * DBL_EPSILON, "float.h");
static_assert(INFINITY > DBL_MAX && sizeof(std::sqrt(1.0f)) == 4 && sizeof(std::abs(1.0)) == 8, "math.h");

__global__ void with_c(float *y, const Pair *pairs) {
    assert(pairs != NULL);
    std::memcpy(y, pairs, sizeof *y);
    y[1] = std::isnan(y[0]) ? NAN : std::pow(y[0], 2) + sinf(M_PI * y[0]) + std::fmax(y[1], -HUGE_VALF);
    std::printf("%d\n", std::abs(pairs->first));
}
