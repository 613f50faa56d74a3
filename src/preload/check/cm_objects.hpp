#pragma once

#include <deque>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "preload/check/findings.hpp"
#include "preload/check/inventory.hpp"

namespace softhca::check {

enum class CmKind : std::uint8_t { kChannel, kId, kEvent };

/// librdmacm's channels, ids and events. They are its memory, so only their addresses are kept. The
/// program may also get some by ways that we do not see, and nothing is said of those.
class CmObjects {
 public:
  CmObjects(Findings& findings, Stacks& stacks, Inventory& inventory)
      : findings_{findings}, stacks_{stacks}, inventory_{inventory} {}

  /// An object that librdmacm keeps for itself has no title, and is never called a leak.
  void on_created(CmKind kind, const void* object, std::string title);
  /// Tells this object from a later one at the same address. It is 0 if the object is unknown.
  std::uint64_t serial_of(CmKind kind, const void* object) const;
  void on_destroyed(const void* object, std::uint64_t serial);

  bool is_destroyed(CmKind kind, const void* object) const;
  /// For a destroyed object, or an event that has been acknowledged.
  void report_use(const void* object);
  /// For a forked child that has been denied access to the id.
  void check_is_own(const void* id);

  // An id on a loopback address has a device here, and none on Linux. A program may rely on that if
  // it gives the id a queue, or uses a context that it has got in no other way. We cannot see
  // whether it has tested for null first, so this is only a note.

  void on_bound_to_loopback(const void* id, const void* context);
  /// The program has got `context` as it would on Linux. `id` may be null.
  void on_given_device(const void* id, const void* context);
  bool is_only_from_loopback(const void* context) const { return loopback_.contains(context); }
  void report_loopback_context(const void* context);
  /// Call before the id is given a QP or an SRQ.
  void check_has_device(const void* id, const void* context);

 private:
  struct Object {
    CmKind kind;
    std::uint64_t serial;
    const Stack* created;
    const Stack* destroyed = nullptr;
    const Stack* bound_to_loopback = nullptr;
  };

  const Object* find(CmKind kind, const void* object) const;

  Findings& findings_;
  Stacks& stacks_;
  Inventory& inventory_;
  /// The latest to be destroyed stay, until their addresses are used again.
  std::unordered_map<const void*, Object> objects_;
  std::deque<std::pair<const void*, std::uint64_t>> destroyed_;
  std::uint64_t last_serial_ = 0;

  /// The contexts that the program has got only from such ids, and where one was bound.
  std::unordered_map<const void*, const Stack*> loopback_;
  /// Those about which there is nothing more to say.
  std::unordered_set<const void*> settled_contexts_;
};

}  // namespace softhca::check
