// anyccl, for programs written against RCCL. Link with -lrccl.

#ifndef ANYCCL_RCCL_H_
#define ANYCCL_RCCL_H_

// Programs expect HIP's declarations to come with this header. CPU ranks do without them, and pass NULL streams.
#if defined(__HIPCC__) || defined(__HIP_PLATFORM_AMD__)
#include <hip/hip_runtime.h>
#ifdef __cplusplus
#include <hip/hip_fp16.h>
#endif
#else
typedef struct ihipStream_t* hipStream_t;
typedef struct ihipEvent_t* hipEvent_t;
#endif

#ifndef ANYCCL_STREAM
#define ANYCCL_STREAM hipStream_t
#define ANYCCL_EVENT hipEvent_t
#endif

#include "../anyccl/functions.h"

// What programs test for.
#define RCCL_BFLOAT16 1
#define RCCL_FLOAT8 1
#define RCCL_GATHER_SCATTER 1
#define RCCL_ALLTOALLV 1
#define RCCL_ALLREDUCE_WITH_BIAS 1

typedef int mscclAlgoHandle_t;

// The same as ncclAlltoAll.
ANYCCL_TWINS(ncclResult_t, ncclAllToAll, const void* input, void* output, size_t count, ncclDataType_t type,
             ncclComm_t comm, ANYCCL_STREAM stream);

// Each array has an entry for each rank, in elements. The two spellings are one function.
ANYCCL_TWINS(ncclResult_t, ncclAlltoAllv, const void* input, const size_t* inputCounts, const size_t* inputOffsets,
             void* output, const size_t* outputCounts, const size_t* outputOffsets, ncclDataType_t type,
             ncclComm_t comm, ANYCCL_STREAM stream);
ANYCCL_TWINS(ncclResult_t, ncclAllToAllv, const void* input, const size_t* inputCounts, const size_t* inputOffsets,
             void* output, const size_t* outputCounts, const size_t* outputOffsets, ncclDataType_t type,
             ncclComm_t comm, ANYCCL_STREAM stream);

// An all-reduce whose result each rank then combines with its own `bias` by `op`; averages and pre-multiplied sums
// add it. The bias must lie outside the output.
ANYCCL_TWINS(ncclResult_t, ncclAllReduceWithBias, const void* input, void* output, size_t count, ncclDataType_t type,
             ncclRedOp_t op, ncclComm_t comm, ANYCCL_STREAM stream, const void* bias);

// Loads and checks a plan of MSCCL or MSCCL++, runs it, and frees it. The count is that of the plan's collective, or
// else of its largest buffer. The arrays of counts and offsets, and the peer, are not read.
ANYCCL_TWINS(ncclResult_t, mscclLoadAlgo, const char* path, mscclAlgoHandle_t* plan, int rank);
ANYCCL_TWINS(ncclResult_t, mscclRunAlgo, const void* input, const size_t* inputCounts, const size_t* inputOffsets,
             void* output, const size_t* outputCounts, const size_t* outputOffsets, size_t count, ncclDataType_t type,
             int root, int peer, ncclRedOp_t op, mscclAlgoHandle_t plan, ncclComm_t comm, ANYCCL_STREAM stream);
ANYCCL_TWINS(ncclResult_t, mscclUnloadAlgo, mscclAlgoHandle_t plan);

#endif
