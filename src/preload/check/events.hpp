#pragma once

#include <map>

#include "core/base/time.hpp"
#include "preload/check/findings.hpp"

namespace softhca::check {

/// The events that the program has taken and not acknowledged, and the destroys that wait for them.
/// An object is a CQ, a QP, an SRQ or an rdma_cm id.
class Events {
 public:
  Events(Findings& findings, Stacks& stacks) : findings_{findings}, stacks_{stacks} {}

  /// `type` is a literal, such as "completion".
  void on_taken(const void* object, std::string_view type);
  void on_acknowledged(const void* object, std::string_view type, std::uint32_t count);

  /// `kind` is a literal, such as "CQ".
  void begin_destroy(const void* object, std::string_view kind, Instant now);
  void end_destroy(const void* object, bool is_gone);
  /// Reports the destroys that have waited too long for another thread to be on its way.
  void review(Instant now);

 private:
  struct Held {
    std::uint64_t count = 0;
    const Stack* latest = nullptr;
  };
  struct Destroy {
    std::string_view kind;
    Instant since;
    const Stack* call;
  };

  Findings& findings_;
  Stacks& stacks_;
  std::unordered_map<const void*, std::map<std::string_view, Held>> held_;
  std::unordered_map<const void*, Destroy> destroys_;
};

}  // namespace softhca::check
