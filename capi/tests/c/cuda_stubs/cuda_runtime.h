// Stands in for what NVIDIA's nccl.h needs of CUDA.
#include <stddef.h>
typedef struct CUstream_st* cudaStream_t;
typedef struct CUevent_st* cudaEvent_t;
