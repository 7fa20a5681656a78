/* The types of CUDA's runtime API that an export's header uses. */

#pragma once

typedef enum cudaError { cudaSuccess = 0, cudaErrorInvalidValue = 1, cudaErrorMemoryAllocation = 2, cudaErrorInvalidDevice = 101 } cudaError_t;
typedef struct CUstream_st *cudaStream_t;
