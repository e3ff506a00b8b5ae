// What anyccl offers beyond NCCL and RCCL. For HIP streams, include <rccl/rccl.h> first.

#ifndef ANYCCL_H_
#define ANYCCL_H_

#ifndef ANYCCL_STREAM
#include "nccl.h"
#endif

#ifdef __cplusplus
extern "C" {
#endif

// What is left unset comes from the environment. All ranks must make the same choices, but for device and timeout.
typedef struct {
  size_t size;
  unsigned int magic, version;
  const char* backend;     // "host", "cuda" or "hip".
  const char* algorithms;  // As NCCL_ALGO.
  const char* protocols;   // As NCCL_PROTO.
  int device;              // Its number in the backend.
  int reproducible;        // 1: reduce in rank order, whatever the size.
  int zeroCopy;            // 0 or 1: never or always work in peers' buffers where they are reachable.
  int initTimeoutMs;
} anycclOptions_t;

#define ANYCCL_OPTIONS_INITIALIZER {sizeof(anycclOptions_t), NCCL_API_MAGIC, 1, NULL, NULL, NULL, ANYCCL_UNSET_4}

// ncclCommInitRankConfig with options, which may be NULL.
ncclResult_t anycclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank, ncclConfig_t* config,
                                const anycclOptions_t* options);

// Gives a static string, as in the options.
ncclResult_t anycclCommBackend(ncclComm_t comm, const char** backend);

// Revokes `comm`, and makes a communicator of the ranks that are left. They all call it, and agree by themselves on who
// is lost. A rank that the others have gone on without gets ncclRemoteError.
ncclResult_t anycclCommShrinkToSurvivors(ncclComm_t comm, ncclComm_t* rest, ncclConfig_t* config);

// For each rank of a communicator that a shrink has made, gives its number in the one before.
ncclResult_t anycclCommFormerRanks(ncclComm_t comm, int* ranks);

// No rank's barrier is done before all have begun theirs.
ncclResult_t anycclBarrier(ncclComm_t comm, ANYCCL_STREAM stream);

// Rank r's counts[r] elements go to offsets[r] in every output. Both arrays count elements.
ncclResult_t anycclAllGatherV(const void* input, void* output, const size_t* counts, const size_t* offsets,
                              ncclDataType_t type, ncclComm_t comm, ANYCCL_STREAM stream);

// Rank r gets the reduction of the counts[r] elements at offsets[r] in all inputs.
ncclResult_t anycclReduceScatterV(const void* input, void* output, const size_t* counts, const size_t* offsets,
                                  ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, ANYCCL_STREAM stream);

#ifdef __cplusplus
}
#endif

#endif
