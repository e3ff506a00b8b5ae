// The settings that only the C library acts on.

#include <dlfcn.h>

#include "harness.h"

static ncclResult_t joinAlone(ncclComm_t* comm, ncclConfig_t* config) {
  ncclUniqueId id;
  OK(ncclGetUniqueId(&id));
  return ncclCommInitRankConfig(comm, 1, id, 0, config);
}

static FILE* startLog(const char* level) {
  FILE* log = tmpfile();
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(log));
  setenv("NCCL_DEBUG_FILE", path, 1);
  setenv("NCCL_DEBUG", level, 1);
  return log;
}

// Among the lines that have been logged since the last count.
static int countLines(FILE* log, const char* words) {
  int count = 0;
  clearerr(log);
  for (char line[512]; fgets(line, sizeof line, log);) count += strstr(line, words) != NULL;
  return count;
}

SCENARIO(the_blocking_setting_beats_the_config) {
  ncclComm_t comm;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  setenv("NCCL_COMM_BLOCKING", "1", 1);
  OK(joinAlone(&comm, &config));
  setenv("NCCL_COMM_BLOCKING", "0", 1);
  CHECK(joinAlone(&comm, NULL) == ncclInProgress);
  OK(settled(comm));
  ncclUniqueId id;
  OK(ncclGetUniqueId(&id));
  setenv("NCCL_COMM_BLOCKING", "maybe", 1);
  FAILS(ncclInvalidArgument, "NCCL_COMM_BLOCKING", ncclCommInitRank(&comm, 1, id, 0));
}

SCENARIO(the_log_has_failures_once) {
  ncclComm_t comm;
  FILE* log = startLog("");
  OK(joinAlone(&comm, NULL));
  for (int i = 0; i < 3; i++) CHECK(ncclCommCount(comm, NULL) == ncclInvalidArgument);
  CHECK(countLines(log, "WARN ncclCommCount") == 1);

  setenv("NCCL_DEBUG", "NONE", 1);
  void (*reset)(void) = (void (*)(void))dlsym(RTLD_DEFAULT, "ncclResetDebugInit");
  reset();
  CHECK(ncclCommUserRank(comm, NULL) == ncclInvalidArgument && countLines(log, "") == 0);
}

SCENARIO(ctas_come_from_the_config_or_the_settings) {
  ncclComm_t comm, child;
  FILE* log = startLog("INFO");
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.maxCTAs = 3;
  OK(joinAlone(&comm, &config));
  OK(ncclCommSplit(comm, 0, 0, &child, NULL));
  CHECK(countLines(log, "with 3 channels") == 2);
  OK(ncclCommSplit(comm, 0, 0, &child, &(ncclConfig_t)NCCL_CONFIG_INITIALIZER));
  CHECK(countLines(log, "with 4 channels") == 1);
  setenv("NCCL_MAX_CTAS", "2", 1);
  OK(joinAlone(&comm, &config));
  CHECK(countLines(log, "with 2 channels") == 1);
}
