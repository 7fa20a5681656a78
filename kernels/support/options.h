#if defined(__GNUC__) && !defined(__clang__)
/* The loops below are already unrolled and vectorised as they were measured. */
#pragma GCC optimize("no-loop-unroll-and-jam", "no-tree-vectorize", "no-peel-loops", "fp-contract=fast", "align-loops=32")
#endif
#ifndef _DEFAULT_SOURCE
#define _DEFAULT_SOURCE
#endif
#include <stdint.h>
