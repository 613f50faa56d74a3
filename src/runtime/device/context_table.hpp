#pragma once

#include <functional>
#include <map>

#include "core/device/commands.hpp"

namespace softhca::runtime {

/// The contexts that the program has open on one device. Each belongs to one incarnation of the
/// device, and is dead once the device has failed.
class ContextTable {
 public:
  using EventHandler = std::function<void(const ibv_async_event&)>;

  void add(adapter::ContextId id, std::uint32_t incarnation, EventHandler on_event) {
    contexts_[id] = {incarnation, std::move(on_event)};
  }
  void remove(adapter::ContextId id) { contexts_.erase(id); }
  bool empty() const { return contexts_.empty(); }

  /// Absent for a context that is not the program's.
  std::optional<std::uint32_t> incarnation_of(adapter::ContextId id) const {
    const auto found = contexts_.find(id);
    return found != contexts_.end() ? std::optional{found->second.incarnation} : std::nullopt;
  }

  void announce(std::uint32_t incarnation, const ibv_async_event& event) const {
    for (const auto& [id, context] : contexts_) {
      if (context.incarnation == incarnation) context.on_event(event);
    }
  }

 private:
  struct Context {
    std::uint32_t incarnation = 0;
    EventHandler on_event;
  };

  std::map<adapter::ContextId, Context> contexts_;
};

}  // namespace softhca::runtime
