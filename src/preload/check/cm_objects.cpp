#include "preload/check/cm_objects.hpp"

namespace softhca::check {
namespace {

std::string_view name_of_kind(CmKind kind) {
  if (kind == CmKind::kChannel) return "rdma_cm channel";
  return kind == CmKind::kId ? "rdma_cm id" : "rdma_cm event";
}

}  // namespace

const CmObjects::Object* CmObjects::find(CmKind kind, const void* object) const {
  const auto found = objects_.find(object);
  return found != objects_.end() && found->second.kind == kind ? &found->second : nullptr;
}

void CmObjects::on_created(CmKind kind, const void* object, std::string title) {
  const Stack* created = stacks_.here();
  objects_.insert_or_assign(object, Object{kind, ++last_serial_, created});
  inventory_.remove(object);
  if (!title.empty())
    inventory_.add(object, name_of_kind(kind), std::move(title), nullptr, created);
}

std::uint64_t CmObjects::serial_of(CmKind kind, const void* object) const {
  const Object* known = find(kind, object);
  return known != nullptr && known->destroyed == nullptr ? known->serial : 0;
}

void CmObjects::on_destroyed(const void* object, std::uint64_t serial) {
  constexpr std::size_t kMostKept = 1024;
  const auto found = objects_.find(object);
  if (found == objects_.end() || found->second.serial != serial) return;
  found->second.destroyed = stacks_.here();
  inventory_.remove(object);
  destroyed_.emplace_back(object, serial);
  if (destroyed_.size() <= kMostKept) return;

  const auto oldest = objects_.find(destroyed_.front().first);
  if (oldest != objects_.end() && oldest->second.serial == destroyed_.front().second) {
    objects_.erase(oldest);
  }
  destroyed_.pop_front();
}

bool CmObjects::is_destroyed(CmKind kind, const void* object) const {
  const Object* known = find(kind, object);
  return known != nullptr && known->destroyed != nullptr;
}

void CmObjects::report_use(const void* object) {
  const auto found = objects_.find(object);
  if (found == objects_.end()) return;
  const Object& dead = found->second;
  if (dead.kind == CmKind::kEvent) {
    return findings_.add(Check::kExcessAcknowledgement,
                         {{"acknowledged", stacks_.here()},
                          {"first acknowledged", dead.destroyed},
                          {"taken", dead.created}},
                         "the rdma_cm event at {} was acknowledged twice, which frees it twice",
                         object);
  }
  findings_.add(
      Check::kDestroyedObject,
      {{"used", stacks_.here()}, {"destroyed", dead.destroyed}, {"created", dead.created}},
      "the {} at {} was used after it was destroyed", name_of_kind(dead.kind), object);
}

void CmObjects::check_is_own(const void* id) {
  if (find(CmKind::kId, id) != nullptr) return;
  findings_.add(Check::kInheritedObject, {{"used", stacks_.here()}},
                "the rdma_cm id at {} was used in a child of the process that created it", id);
}

// ---- The device of an id on the loopback ----

void CmObjects::on_bound_to_loopback(const void* id, const void* context) {
  const Stack* bound = stacks_.here();
  if (const auto found = objects_.find(id); found != objects_.end()) {
    found->second.bound_to_loopback = bound;
  }
  if (!settled_contexts_.contains(context)) loopback_.insert_or_assign(context, bound);
}

void CmObjects::on_given_device(const void* id, const void* context) {
  if (const auto found = objects_.find(id); found != objects_.end()) {
    found->second.bound_to_loopback = nullptr;
  }
  loopback_.erase(context);
  settled_contexts_.insert(context);
}

void CmObjects::report_loopback_context(const void* context) {
  const auto found = loopback_.find(context);
  if (found == loopback_.end()) return;
  findings_.add(Check::kLoopbackDevice, {{"used", stacks_.here()}, {"bound", found->second}},
                "a verb was given id->verbs or id->pd of an id that is bound to a loopback "
                "address; on Linux they are NULL, so that is safe only after a test");
  on_given_device(nullptr, context);
}

void CmObjects::check_has_device(const void* id, const void* context) {
  const Object* known = find(CmKind::kId, id);
  if (known == nullptr || known->bound_to_loopback == nullptr) return;
  findings_.add(Check::kLoopbackDevice,
                {{"used", stacks_.here()}, {"bound", known->bound_to_loopback}},
                "a queue was made for an id that is bound to a loopback address; on Linux its "
                "id->verbs is NULL, so that is safe only after a test");
  on_given_device(id, context);
}

}  // namespace softhca::check
