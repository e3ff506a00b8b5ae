// The functions that NCCL and RCCL share. Include <nccl.h> or <rccl/rccl.h> instead.

// Their guard, which programs test for.
#ifndef NCCL_H_
#define NCCL_H_

#include "types.h"

#ifdef __cplusplus
#define ANYCCL_EXTERN extern "C"
#else
#define ANYCCL_EXTERN extern
#endif

// Each function has a twin whose name starts with `p`, so that a profiler can wrap it.
#define ANYCCL_TWINS(result, name, ...)   \
  ANYCCL_EXTERN result name(__VA_ARGS__); \
  ANYCCL_EXTERN result p##name(__VA_ARGS__)

// A collective also has a form that takes an ncclCollConfig_t, or NULL.
#define ANYCCL_COLLECTIVE(name, ...)                                                           \
  ANYCCL_TWINS(ncclResult_t, name, __VA_ARGS__, ncclComm_t comm, ANYCCL_STREAM stream);        \
  ANYCCL_TWINS(ncclResult_t, name##Config, __VA_ARGS__, ncclComm_t comm, ANYCCL_STREAM stream, \
               const ncclCollConfig_t* config)

ANYCCL_TWINS(ncclResult_t, ncclGetVersion, int* version);
ANYCCL_TWINS(const char*, ncclGetErrorString, ncclResult_t result);
// The cause of the process's last failure. `comm` is not used.
ANYCCL_TWINS(const char*, ncclGetLastError, ncclComm_t comm);

// ---- Communicators. A rank is on its thread's current GPU or, without a GPU, on the CPU. A config may be NULL.

// One rank makes the id and passes it to the others.
ANYCCL_TWINS(ncclResult_t, ncclGetUniqueId, ncclUniqueId* id);
// These wait for all ranks. A thread that has several puts the calls in a group.
ANYCCL_TWINS(ncclResult_t, ncclCommInitRank, ncclComm_t* comm, int ranks, ncclUniqueId id, int rank);
ANYCCL_TWINS(ncclResult_t, ncclCommInitRankConfig, ncclComm_t* comm, int ranks, ncclUniqueId id, int rank,
             ncclConfig_t* config);
ANYCCL_TWINS(ncclResult_t, ncclCommInitRankScalable, ncclComm_t* comm, int ranks, int rank, int idCount,
             ncclUniqueId* ids, ncclConfig_t* config);
// All ranks, in this process. With NULL for `devices`, rank r is on device r.
ANYCCL_TWINS(ncclResult_t, ncclCommInitAll, ncclComm_t* comms, int ranks, const int* devices);
// All ranks call it. Those of one color form a communicator, ordered by key; NCCL_SPLIT_NOCOLOR gets NULL.
ANYCCL_TWINS(ncclResult_t, ncclCommSplit, ncclComm_t comm, int color, int key, ncclComm_t* part, ncclConfig_t* config);

// Waits for the rank's calls, and refuses further ones.
ANYCCL_TWINS(ncclResult_t, ncclCommFinalize, ncclComm_t comm);
// Waits for the rank's calls, and frees it.
ANYCCL_TWINS(ncclResult_t, ncclCommDestroy, ncclComm_t comm);
// Stops the rank's calls or its init, from any thread, and frees it.
ANYCCL_TWINS(ncclResult_t, ncclCommAbort, ncclComm_t comm);

// All ranks call these. In between, the communicator takes no calls, and holds no memory unless it is in a graph.
ANYCCL_TWINS(ncclResult_t, ncclCommSuspend, ncclComm_t comm, int flags);
ANYCCL_TWINS(ncclResult_t, ncclCommResume, ncclComm_t comm);
ANYCCL_TWINS(ncclResult_t, ncclCommMemStats, ncclComm_t comm, ncclCommMemStat_t statistic, uint64_t* value);

// ncclInProgress, ncclSuccess, or the error that has stopped the communicator.
ANYCCL_TWINS(ncclResult_t, ncclCommGetAsyncError, ncclComm_t comm, ncclResult_t* state);
ANYCCL_TWINS(ncclResult_t, ncclCommCount, ncclComm_t comm, int* ranks);
ANYCCL_TWINS(ncclResult_t, ncclCommUserRank, ncclComm_t comm, int* rank);
ANYCCL_TWINS(ncclResult_t, ncclCommCuDevice, ncclComm_t comm, int* device);

// ---- Memory. Large calls on buffers that all ranks have registered need no copy.

ANYCCL_TWINS(ncclResult_t, ncclMemAlloc, void** buffer, size_t bytes);
ANYCCL_TWINS(ncclResult_t, ncclMemFree, void* buffer);
ANYCCL_TWINS(ncclResult_t, ncclCommRegister, ncclComm_t comm, void* buffer, size_t bytes, void** registration);
ANYCCL_TWINS(ncclResult_t, ncclCommDeregister, ncclComm_t comm, void* registration);

// ---- Collectives. On a GPU they return once they are in the stream; on the CPU, when they are done. `count` is the
// number of elements in a block, and a buffer has one block or one for each rank. In place, the single block is the
// rank's own in the larger buffer.

ANYCCL_COLLECTIVE(ncclAllReduce, const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t op);
ANYCCL_COLLECTIVE(ncclBroadcast, const void* input, void* output, size_t count, ncclDataType_t type, int root);
ANYCCL_COLLECTIVE(ncclReduce, const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t op,
                  int root);
ANYCCL_COLLECTIVE(ncclAllGather, const void* input, void* output, size_t count, ncclDataType_t type);
ANYCCL_COLLECTIVE(ncclReduceScatter, const void* input, void* output, size_t count, ncclDataType_t type,
                  ncclRedOp_t op);
ANYCCL_COLLECTIVE(ncclAlltoAll, const void* input, void* output, size_t count, ncclDataType_t type);
ANYCCL_COLLECTIVE(ncclGather, const void* input, void* output, size_t count, ncclDataType_t type, int root);
ANYCCL_COLLECTIVE(ncclScatter, const void* input, void* output, size_t count, ncclDataType_t type, int root);
ANYCCL_TWINS(ncclResult_t, ncclBcast, void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
             ANYCCL_STREAM stream);

// A send may wait for its receive, so ranks that send to each other, or to themselves, put both in a group.
ANYCCL_TWINS(ncclResult_t, ncclSend, const void* input, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
             ANYCCL_STREAM stream);
ANYCCL_TWINS(ncclResult_t, ncclRecv, void* output, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
             ANYCCL_STREAM stream);

// A sum of each rank's input times that rank's scalar, for one communicator and type.
ANYCCL_TWINS(ncclResult_t, ncclRedOpCreatePreMulSum, ncclRedOp_t* op, void* scalar, ncclDataType_t type,
             ncclScalarResidence_t residence, ncclComm_t comm);
ANYCCL_TWINS(ncclResult_t, ncclRedOpDestroy, ncclRedOp_t op, ncclComm_t comm);

// ---- Groups nest. Their calls start together at the outermost end or, if one was refused, not at all.

ANYCCL_TWINS(ncclResult_t, ncclGroupStart, void);
ANYCCL_TWINS(ncclResult_t, ncclGroupEnd, void);
// Drops the calls, and estimates how long they would have taken.
ANYCCL_TWINS(ncclResult_t, ncclGroupSimulateEnd, ncclSimInfo_t* info);

// ---- Windows are always NULL, since there is no symmetric memory.

ANYCCL_TWINS(ncclResult_t, ncclCommWindowRegister, ncclComm_t comm, void* buffer, size_t bytes, ncclWindow_t* window,
             int flags);
ANYCCL_TWINS(ncclResult_t, ncclCommWindowDeregister, ncclComm_t comm, ncclWindow_t window);
ANYCCL_TWINS(ncclResult_t, ncclWinGetUserPtr, ncclComm_t comm, ncclWindow_t window, void** buffer);

// ---- Refused.

ANYCCL_TWINS(ncclResult_t, ncclPutSignal, const void* input, size_t count, ncclDataType_t type, int peer,
             ncclWindow_t window, size_t offset, int signal, int context, unsigned int flags, ncclComm_t comm,
             ANYCCL_STREAM stream);
ANYCCL_TWINS(ncclResult_t, ncclSignal, int peer, int signal, int context, unsigned int flags, ncclComm_t comm,
             ANYCCL_STREAM stream);
ANYCCL_TWINS(ncclResult_t, ncclWaitSignal, int count, ncclWaitSignalDesc_t* signals, ncclComm_t comm,
             ANYCCL_STREAM stream);
ANYCCL_TWINS(ncclResult_t, ncclCommRevoke, ncclComm_t comm, int flags);
ANYCCL_TWINS(ncclResult_t, ncclCommShrink, ncclComm_t comm, int* leavers, int count, ncclComm_t* rest,
             ncclConfig_t* config, int flags);
ANYCCL_TWINS(ncclResult_t, ncclCommGetUniqueId, ncclComm_t comm, ncclUniqueId* id);
ANYCCL_TWINS(ncclResult_t, ncclCommGrow, ncclComm_t comm, int ranks, const ncclUniqueId* id, int rank,
             ncclComm_t* grown, ncclConfig_t* config);
// Accepts only NCCL_ENCRYPTION_MODE_NONE.
ANYCCL_TWINS(ncclResult_t, ncclSetEncryption, const ncclEncryptionConfig_t* config);

// ---- The registry of parameters is empty.

ANYCCL_TWINS(ncclResult_t, ncclParamGetAllParameterKeys, const char*** keys, int* count);
ANYCCL_TWINS(ncclResult_t, ncclParamGetParameter, const char* key, const char** value, int* length);
ANYCCL_TWINS(ncclResult_t, ncclParamBind, ncclParamHandle_t* parameter, const char* key);
ANYCCL_TWINS(ncclResult_t, ncclParamGet, ncclParamHandle_t parameter, void* value, int room, int* length);
ANYCCL_TWINS(ncclResult_t, ncclParamGetStr, ncclParamHandle_t parameter, const char** value);
ANYCCL_TWINS(ncclResult_t, ncclParamGetI8, ncclParamHandle_t parameter, int8_t* value);
ANYCCL_TWINS(ncclResult_t, ncclParamGetI16, ncclParamHandle_t parameter, int16_t* value);
ANYCCL_TWINS(ncclResult_t, ncclParamGetI32, ncclParamHandle_t parameter, int32_t* value);
ANYCCL_TWINS(ncclResult_t, ncclParamGetI64, ncclParamHandle_t parameter, int64_t* value);
ANYCCL_TWINS(ncclResult_t, ncclParamGetU8, ncclParamHandle_t parameter, uint8_t* value);
ANYCCL_TWINS(ncclResult_t, ncclParamGetU16, ncclParamHandle_t parameter, uint16_t* value);
ANYCCL_TWINS(ncclResult_t, ncclParamGetU32, ncclParamHandle_t parameter, uint32_t* value);
ANYCCL_TWINS(ncclResult_t, ncclParamGetU64, ncclParamHandle_t parameter, uint64_t* value);
ANYCCL_TWINS(void, ncclParamDumpAll, void);
ANYCCL_TWINS(void, ncclResetDebugInit, void);

#endif
