// The values and structs that NCCL and RCCL share. Include <nccl.h> or <rccl/rccl.h> instead.

#ifndef ANYCCL_TYPES_H_
#define ANYCCL_TYPES_H_

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

// The version of NCCL whose ABI this is.
#define NCCL_MAJOR 2
#define NCCL_MINOR 32
#define NCCL_PATCH 7
#define NCCL_SUFFIX ""
#define NCCL_VERSION_CODE 23207
#define NCCL_VERSION(major, minor, patch) \
  ((major) * ((major) > 2 || (minor) > 8 ? 10000 : 1000) + (minor) * 100 + (patch))

typedef struct ncclComm* ncclComm_t;
typedef struct ncclWindow_vidmem* ncclWindow_t;
typedef struct ncclParamHandle* ncclParamHandle_t;
#define NCCL_COMM_NULL NULL

#define NCCL_UNIQUE_ID_BYTES 128
typedef struct {
  char internal[NCCL_UNIQUE_ID_BYTES];
} ncclUniqueId;

typedef enum {
  ncclSuccess,
  ncclUnhandledCudaError,
  ncclSystemError,
  ncclInternalError,
  ncclInvalidArgument,
  ncclInvalidUsage,
  ncclRemoteError,
  ncclInProgress,
  ncclTimeout,
  ncclNumResults
} ncclResult_t;

typedef enum {
  ncclInt8,
  ncclUint8,
  ncclInt32,
  ncclUint32,
  ncclInt64,
  ncclUint64,
  ncclFloat16,
  ncclFloat32,
  ncclFloat64,
  ncclBfloat16,
  ncclFloat8e4m3,  // On gfx942, these two are the FNUZ formats.
  ncclFloat8e5m2,
  ncclNumTypes,
  ncclChar = ncclInt8,
  ncclInt = ncclInt32,
  ncclHalf = ncclFloat16,
  ncclFloat = ncclFloat32,
  ncclDouble = ncclFloat64
} ncclDataType_t;

// Pre-multiplied sums are numbered from ncclNumOps on.
typedef enum { ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg, ncclNumOps, ncclMaxRedOp = INT_MAX } ncclRedOp_t;

typedef enum {
  ncclScalarDevice,         // Read whenever a call runs.
  ncclScalarHostImmediate,  // Read when the operation is created.
} ncclScalarResidence_t;

typedef enum {
  ncclStatGpuMemSuspend,    // The bytes that suspending frees.
  ncclStatGpuMemSuspended,  // 0 or 1.
  ncclStatGpuMemPersist,    // The bytes that it does not.
  ncclStatGpuMemTotal
} ncclCommMemStat_t;

#define NCCL_SPLIT_NOCOLOR (-1)
#define NCCL_SHRINK_DEFAULT 0
#define NCCL_SHRINK_ABORT 1
#define NCCL_REVOKE_DEFAULT 0
#define NCCL_SUSPEND_MEM 1

#define NCCL_WIN_DEFAULT 0
#define NCCL_WIN_COLL_SYMMETRIC 1
#define NCCL_WIN_STRICT_ORDERING 2
#define NCCL_WIN_GIN_ONLY 4
#define NCCL_WIN_CFT_COUNTED 8
#define NCCL_WIN_REQUIRED_ALIGNMENT 4096

typedef struct {
  int opCnt, peer, sigIdx, ctx;
} ncclWaitSignalDesc_t;

// Each struct from here on must start as its initializer, which sets size, magic and version.

#define NCCL_API_MAGIC 0xcafebeef
#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_CONFIG_UNDEF_PTR NULL
#define NCCL_UNDEF_FLOAT (-1.0f)
#define ANYCCL_HEAD(type) sizeof(type), NCCL_API_MAGIC, NCCL_VERSION_CODE
#define ANYCCL_UNSET_4 INT_MIN, INT_MIN, INT_MIN, INT_MIN

#define NCCL_CTA_POLICY_DEFAULT 0
#define NCCL_CTA_POLICY_EFFICIENCY 1
#define NCCL_CTA_POLICY_ZERO 2

typedef enum {
  ncclHostCftDefault = INT_MIN,
  ncclHostCftEnable = 1,
  ncclHostCftDisable,
  ncclHostCftFallback
} ncclHostCftMode_t;

typedef enum {
  ncclNvlsHostModeDefault = INT_MIN,
  ncclNvlsHostModeEnable = 0,
  ncclNvlsHostModeDisableTransport,
  ncclNvlsHostModeDisableSymmetricMultimem,
  ncclNvlsHostModeDisable = INT_MAX
} ncclNvlsHostMode_t;

typedef struct ncclConfig_v23100 {
  size_t size;
  unsigned int magic, version;
  int blocking;  // 0: calls may return ncclInProgress.
  // Hints, which change nothing here.
  int cgaClusterSize, minCTAs, maxCTAs;
  const char* netName;
  int splitShare, trafficClass;
  const char* commName;
  int collnetEnable, CTAPolicy, shrinkShare, nvlsCTAs;
  int nChannelsPerNetPeer, nvlinkCentricSched, graphUsageMode, numRmaCtx;
  int maxP2pPeers, graphStreamOrdering, launchOrderImplicit, numRmaSig;
  int rmaEagerInit, hostCftMode, nvlsHostMode;
} ncclConfig_t;

#define NCCL_CONFIG_INITIALIZER \
  {ANYCCL_HEAD(ncclConfig_t),   \
   ANYCCL_UNSET_4,              \
   NULL,                        \
   INT_MIN,                     \
   INT_MIN,                     \
   NULL,                        \
   ANYCCL_UNSET_4,              \
   ANYCCL_UNSET_4,              \
   ANYCCL_UNSET_4,              \
   INT_MIN,                     \
   INT_MIN,                     \
   INT_MIN}

typedef struct ncclConfigExt {
  struct ncclConfigExt* next;
  struct {
    int vendorId, optionId;
  } key;
  union {
    int i;
    const char* s;
    void* raw;
  } val;
} ncclConfigExt_t;

// Hints for one call. A forced algorithm and an event are refused.
typedef struct ncclCollConfig_v23200 {
  size_t size;
  unsigned int magic, version;
  ncclConfigExt_t* ext;
  int minCTAs, maxCTAs, nvlsCTAs, cgaClusterSize;
  const char* algSelection;
  int forceAlgSelection, CTAPolicy;
  uint64_t userProfilerTag;
  ANYCCL_EVENT launchCompletionEvent;
} ncclCollConfig_t;

#define NCCL_COLLCONFIG_INITIALIZER {ANYCCL_HEAD(ncclCollConfig_t), NULL, ANYCCL_UNSET_4, NULL, 1, INT_MIN, 0, NULL}

typedef struct ncclSimInfo_v22200 {
  size_t size;
  unsigned int magic, version;
  float estimatedTime;  // In microseconds.
} ncclSimInfo_t;

#define NCCL_SIM_INFO_INITIALIZER {sizeof(ncclSimInfo_t), 0x74685283, NCCL_VERSION_CODE, NCCL_UNDEF_FLOAT}

typedef enum { NCCL_ENCRYPTION_MODE_NONE, NCCL_ENCRYPTION_MODE_PSK } ncclEncryptionMode_t;

typedef struct ncclEncryptionConfig_v23200 {
  size_t size;
  unsigned int magic, version;
  int mode;
  const char* psk;
} ncclEncryptionConfig_t;

#define NCCL_ENCRYPTION_CONFIG_INITIALIZER {ANYCCL_HEAD(ncclEncryptionConfig_t), NCCL_ENCRYPTION_MODE_NONE, NULL}

#endif
