// Owners of memory and verbs objects.
#pragma once

#include <rdma/rdma_cma.h>
#include <sys/mman.h>

#include <cerrno>
#include <memory>

#include "rtrs/fields.hpp"
#include "rtrs/text.hpp"

namespace softhca::rtrs {

struct Destroy {
  void operator()(ibv_pd* domain) const { ibv_dealloc_pd(domain); }
  void operator()(ibv_mr* region) const { ibv_dereg_mr(region); }
  void operator()(ibv_mw* window) const { ibv_dealloc_mw(window); }
  void operator()(ibv_cq* queue) const { ibv_destroy_cq(queue); }
  void operator()(ibv_comp_channel* channel) const { ibv_destroy_comp_channel(channel); }
  void operator()(rdma_event_channel* channel) const { rdma_destroy_event_channel(channel); }
  void operator()(rdma_cm_id* id) const {
    if (id->qp != nullptr) rdma_destroy_qp(id);
    rdma_destroy_id(id);
  }
};

template <typename T>
using Owned = std::unique_ptr<T, Destroy>;

/// Takes the result of a call that returns null and sets errno when it fails.
template <typename T>
Owned<T> own(T* object, std::string_view what) {
  if (object != nullptr) return Owned<T>{object};
  throw failure_to(what, errno);
}

/// Checks the result of a call that returns -1 and sets errno when it fails.
inline int must(int result, std::string_view what) {
  if (result >= 0) return result;
  throw failure_to(what, errno);
}

/// Zeroed memory that starts on a page boundary.
class Pages {
 public:
  explicit Pages(std::size_t size) {
    void* const start = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    must(start == MAP_FAILED ? -1 : 0, "allocate buffers");
    bytes_ = {static_cast<std::uint8_t*>(start), size};
  }
  ~Pages() { munmap(bytes_.data(), bytes_.size()); }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;

  MutableBytes bytes() const { return bytes_; }

 private:
  MutableBytes bytes_;
};

inline std::uint64_t address_of(Bytes bytes) {
  return reinterpret_cast<std::uintptr_t>(bytes.data());
}

}  // namespace softhca::rtrs
