// A stand-in for NVML. The GPUs on buses 3 and 4 have four NVLinks to each other, and that on bus 0x83 has eighteen to
// a hidden switch, of which one is down, and ten C2C links. The process may not use any other.

#include <stdint.h>
#include <stdio.h>

enum { SUCCESS = 0, UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4 };

typedef struct {
  char legacy_text[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char text[32];
} PciInfo;

typedef struct {
  unsigned id, scope;
  long long timestamp, latency;
  int type, status;
  union {
    double real;
    unsigned whole;
  } value;
} Field;

static int users;

static int isSwitched(uintptr_t bus) { return bus == 0x83; }

static int checkLink(uintptr_t bus, unsigned link) { return link < (isSwitched(bus) ? 18 : 4) ? 0 : INVALID_ARGUMENT; }

int nvmlInit_v2(void) {
  users++;
  return SUCCESS;
}

int nvmlShutdown(void) { return users-- ? SUCCESS : UNINITIALIZED; }

int nvmlDeviceGetHandleByPciBusId_v2(const char* address, uintptr_t* device) {
  unsigned bus;
  if (!users) return UNINITIALIZED;
  if (sscanf(address, "0000:%x:00.0", &bus) != 1) return INVALID_ARGUMENT;
  *device = bus;
  return bus == 3 || bus == 4 || isSwitched(bus) ? SUCCESS : NO_PERMISSION;
}

int nvmlDeviceGetCudaComputeCapability(uintptr_t bus, int* major, int* minor) {
  *major = isSwitched(bus) ? 10 : 8;
  *minor = 0;
  return SUCCESS;
}

int nvmlDeviceGetNvLinkState(uintptr_t bus, unsigned link, int* is_active) {
  *is_active = link != 5;
  return checkLink(bus, link);
}

int nvmlDeviceGetNvLinkRemoteDeviceType(uintptr_t bus, unsigned link, int* type) {
  *type = isSwitched(bus) ? 2 : 0;
  return checkLink(bus, link);
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(uintptr_t bus, unsigned link, PciInfo* info) {
  *info = (PciInfo){.bus = 7 - bus};
  return isSwitched(bus) ? NOT_SUPPORTED : checkLink(bus, link);
}

int nvmlDeviceGetFieldValues(uintptr_t bus, int count, Field* fields) {
  for (Field* field = fields; field < fields + count; field++) {
    field->status = isSwitched(bus) && (field->id == 170 || field->id == 172) ? SUCCESS : NOT_SUPPORTED;
    field->value.whole = field->id == 170 ? 10 : 45000;
  }
  return SUCCESS;
}
