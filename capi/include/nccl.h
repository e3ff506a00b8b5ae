// anyccl, for programs written against NCCL. Link with -lnccl.

#ifndef ANYCCL_NCCL_H_
#define ANYCCL_NCCL_H_

// Programs expect CUDA's declarations to come with this header. CPU ranks do without them, and pass NULL streams.
#if __has_include(<cuda_runtime.h>)
#include <cuda_runtime.h>
#if defined(__cplusplus) && __has_include(<cuda_fp8.h>)
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#endif
#else
typedef struct CUstream_st* cudaStream_t;
typedef struct CUevent_st* cudaEvent_t;
#endif

#ifndef ANYCCL_STREAM
#define ANYCCL_STREAM cudaStream_t
#define ANYCCL_EVENT cudaEvent_t
#endif

#include "anyccl/functions.h"

#endif
