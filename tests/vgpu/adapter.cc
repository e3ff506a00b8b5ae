// A stand-in for libfabric.so.1 that adds device memory to the real library's providers. README.md has its rules.
#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

namespace {

constexpr int kCudaApiPermitted = FI_OPT_XPU_TRIGGER + 1;

template <class Function>
Function* real(Function*, const char* name) {
  static void* const library = dlopen(REAL_LIBFABRIC, RTLD_NOW | RTLD_LOCAL);
  return reinterpret_cast<Function*>(dlsym(library, name));
}
#define REAL(name) real(name, #name)

bool is(const char* behaviour) { return std::strcmp(std::getenv("VGPU_ADAPTER"), behaviour) == 0; }

void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "vgpu: violation: %s\n", rule);
  _exit(86);
}

// Device memory, with the last write to it that no read has flushed.
struct Region {
  uint64_t address, bytes;
  char* contents;
  void* descriptor;
  uint64_t key;
  std::vector<char> posted;
  uint64_t posted_at = 0, posted_bytes = 0;
};

std::mutex lock;
std::map<fid*, Region> regions;
std::map<fid*, fid*> domains;  // Of regions and endpoints.
int registrations, flushes;

Region* regionOf(const void* buffer, size_t bytes, void* descriptor) {
  for (auto& [_, region] : regions) {
    const uint64_t offset = reinterpret_cast<uint64_t>(buffer) - region.address;
    if (offset >= region.bytes) continue;
    require(bytes <= region.bytes - offset && descriptor == region.descriptor, "a transfer leaves its registration");
    return &region;
  }
  return nullptr;
}

// The real table of calls of each kind. All objects of a kind have the same, since one provider is used.
template <class Calls>
Calls original;

template <class Calls, class Change>
void patch(Calls*& calls, Change change) {
  static Calls patched;
  const std::lock_guard guard(lock);
  if (patched.size == 0) change(patched = original<Calls> = *calls);
  calls = &patched;
}

ssize_t send(fid_ep* endpoint, const fi_msg_tagged* message, uint64_t flags) {
  const std::lock_guard guard(lock);
  fi_msg_tagged on_host = *message;
  iovec range = *message->msg_iov;
  on_host.msg_iov = &range;
  if (Region* region = regionOf(range.iov_base, range.iov_len, *message->desc)) {
    range.iov_base = region->contents + (reinterpret_cast<uint64_t>(range.iov_base) - region->address);
  }
  return original<fi_ops_tagged>.sendmsg(endpoint, &on_host, flags);
}

ssize_t receive(fid_ep* endpoint, void* buffer, size_t bytes, void* descriptor, fi_addr_t from, uint64_t tag,
                uint64_t ignored, void* context) {
  const std::lock_guard guard(lock);
  if (Region* region = regionOf(buffer, bytes, descriptor)) {
    region->posted_at = reinterpret_cast<uint64_t>(buffer) - region->address;
    region->posted_bytes = bytes;
    buffer = region->posted.data();
    descriptor = nullptr;
  }
  return original<fi_ops_tagged>.recv(endpoint, buffer, bytes, descriptor, from, tag, ignored, context);
}

ssize_t readBack(fid_ep* endpoint, void* buffer, size_t bytes, void* descriptor, fi_addr_t from, uint64_t offset,
                 uint64_t key, void* context) {
  const std::lock_guard guard(lock);
  for (auto& [owner, region] : regions) {
    if (region.key != key || domains[owner] != domains[&endpoint->fid] || region.posted_bytes == 0) continue;
    const bool is_lost = is("loses-writes") || (is("loses-later-writes") && flushes++ > 0);
    if (!is_lost) std::memcpy(region.contents + region.posted_at, region.posted.data(), region.posted_bytes);
    region.posted_bytes = 0;
  }
  return original<fi_ops_rma>.read(endpoint, buffer, bytes, descriptor, from, offset, key, context);
}

int setOption(fid* endpoint, int level, int name, const void* value, size_t bytes) {
  return name == kCudaApiPermitted ? 0 : original<fi_ops_ep>.setopt(endpoint, level, name, value, bytes);
}

int closeRegion(fid* region) {
  const std::lock_guard guard(lock);
  regions.erase(region);
  return original<fi_ops>.close(region);
}

int registerMemory(fid* domain, const fi_mr_attr* attributes, uint64_t flags, fid_mr** region) {
  if (attributes->iface == FI_HMEM_SYSTEM) return original<fi_ops_mr>.regattr(domain, attributes, flags, region);
  const bool is_cuda = attributes->iface == FI_HMEM_CUDA;
  require(!is_cuda || !is("layered"), "ofi_rxm would wait in cudaMemcpy for the kernel that waits for it");
  void* driver = dlopen(is_cuda ? "libcuda.so.1" : "libamdhip64.so", RTLD_NOW | RTLD_NOLOAD);
  require(driver != nullptr, "memory is registered for a driver that is not loaded");
  const auto find = reinterpret_cast<int (*)(void**, void*, uint64_t, int)>(
      dlsym(driver, is_cuda ? "vgpuCudaBusAddress" : "vgpuHipBusAddress"));
  const iovec asked = *attributes->mr_iov;
  iovec range = asked;
  require(find(&range.iov_base, asked.iov_base, asked.iov_len, attributes->device.cuda) == 0,
          "what is registered is not coherent memory of that device");
  if (is("refuses-later-memory") && __atomic_fetch_add(&registrations, 1, __ATOMIC_RELAXED) > 0) return -FI_ENOMEM;

  fi_mr_attr on_host = *attributes;
  on_host.mr_iov = &range;
  on_host.iface = FI_HMEM_SYSTEM;
  on_host.device.reserved = 0;
  if (const int status = original<fi_ops_mr>.regattr(domain, &on_host, flags, region)) return status;
  fid* const name = &(*region)->fid;
  patch(name->ops, [](fi_ops& calls) { calls.close = closeRegion; });
  const std::lock_guard guard(lock);
  domains[name] = domain;
  regions[name] = {reinterpret_cast<uint64_t>(asked.iov_base),
                   range.iov_len,
                   static_cast<char*>(range.iov_base),
                   (*region)->mem_desc,
                   (*region)->key,
                   std::vector<char>(range.iov_len)};
  return 0;
}

// This adapter copies nothing, so it spells the name of the layer that would in another way.
void respell(fi_fabric_attr* attributes, const char* from, const char* to) {
  char* layer = attributes->prov_name == nullptr ? nullptr : std::strstr(attributes->prov_name, from);
  if (layer != nullptr && !is("layered")) std::memcpy(layer, to, std::strlen(to));
}
void hideLayer(fi_fabric_attr* attributes) { respell(attributes, "ofi_rxm", "ofi_dma"); }
void showLayer(fi_fabric_attr* attributes) { respell(attributes, "ofi_dma", "ofi_rxm"); }

// Calls `use` with a description that the real library knows.
template <class Use>
int withoutDevices(const fi_info* info, Use use) {
  fi_info* plain = REAL(fi_dupinfo)(info);
  showLayer(plain->fabric_attr);
  plain->caps &= ~FI_HMEM;
  plain->domain_attr->mr_mode &= ~FI_MR_HMEM;
  const int status = use(plain);
  REAL(fi_freeinfo)(plain);
  return status;
}

int openEndpoint(fid_domain* domain, fi_info* info, fid_ep** endpoint, void* context) {
  const auto open = [&](fi_info* plain) { return original<fi_ops_domain>.endpoint(domain, plain, endpoint, context); };
  const int status = withoutDevices(info, open);
  if (status != 0 || (info->caps & FI_HMEM) == 0) return status;
  patch((*endpoint)->ops, [](fi_ops_ep& calls) { calls.setopt = setOption; });
  patch((*endpoint)->rma, [](fi_ops_rma& calls) { calls.read = readBack; });
  patch((*endpoint)->tagged, [](fi_ops_tagged& calls) { calls.sendmsg = send, calls.recv = receive; });
  const std::lock_guard guard(lock);
  domains[&(*endpoint)->fid] = &domain->fid;
  return 0;
}

int openDomain(fid_fabric* fabric, fi_info* info, fid_domain** domain, void* context) {
  const auto open = [&](fi_info* plain) { return original<fi_ops_fabric>.domain(fabric, plain, domain, context); };
  if (const int status = withoutDevices(info, open)) return status;
  if (info->caps & FI_HMEM) patch((*domain)->mr, [](fi_ops_mr& calls) { calls.regattr = registerMemory; });
  patch((*domain)->ops, [](fi_ops_domain& calls) { calls.endpoint = openEndpoint; });
  return 0;
}

}  // namespace

extern "C" {

uint32_t fi_version() { return REAL(fi_version)(); }
fi_info* fi_dupinfo(const fi_info* info) { return REAL(fi_dupinfo)(info); }
void fi_freeinfo(fi_info* info) { REAL(fi_freeinfo)(info); }
const char* fi_strerror(int code) { return REAL(fi_strerror)(code); }

int fi_getinfo(uint32_t version, const char* node, const char* service, uint64_t flags, const fi_info* hints,
               fi_info** found) {
  const auto ask = [&](fi_info* plain) { return REAL(fi_getinfo)(version, node, service, flags, plain, found); };
  const int status = withoutDevices(hints, ask);
  for (fi_info* info = status == 0 ? *found : nullptr; info != nullptr; info = info->next) hideLayer(info->fabric_attr);
  if (status != 0 || (hints->caps & FI_HMEM) == 0) return status;
  require(hints->domain_attr->mr_mode & FI_MR_HMEM, "device memory must be registered");
  for (fi_info* info = *found; info != nullptr; info = info->next) {
    info->caps |= FI_HMEM;
    info->domain_attr->mr_mode |= FI_MR_HMEM;
  }
  return 0;
}

int fi_fabric(fi_fabric_attr* attributes, fid_fabric** fabric, void* context) {
  showLayer(attributes);
  const int status = REAL(fi_fabric)(attributes, fabric, context);
  hideLayer(attributes);
  if (status != 0) return status;
  patch((*fabric)->ops, [](fi_ops_fabric& calls) { calls.domain = openDomain; });
  return 0;
}
}
