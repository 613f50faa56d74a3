#include "preload/objects.hpp"

#include <fcntl.h>
#include <pthread.h>

#include "os/raw_call.hpp"
#include "preload/loaded_libraries.hpp"
#include "preload/process_device.hpp"
#include "runtime/xrc/xrc_receivers.hpp"

namespace softhca::preload {
namespace {

// A thread may fork while another is in a verb. These are not each context's own, so that the
// handlers of fork() can find them.

/// Guards a context's binding, which a child makes anew whatever its state.
constinit SpinLock binding_contexts;
/// Guards a context's ties, which a child keeps. No lock is taken under it.
constinit SpinLock tracking_ties;

}  // namespace

Context::Context() : verbs_context{} {
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { tracking_ties.lock(); }, [] { tracking_ties.unlock(); },
                     [] {
                       tracking_ties.unlock();
                       binding_contexts.unlock();
                     });
}

Result<Context::Binding> Context::bind() {
  const std::scoped_lock lock{binding_contexts};
  return bind_locked();
}

Result<Context::Binding> Context::bind_locked() {
  if (is_closed_) {
    if (Watcher* watcher = Watcher::get()) watcher->on_dead_use("a context, or an object of it,");
    return bad_value("the context", 0, "it has been closed");
  }
  if (binding_.device != nullptr && !binding_.device->is_inherited()) return binding_;

  runtime::Device* device = process_device(context.device->name);
  if (device == nullptr) return refuse(ENODEV, refusal::SystemError{"open the device"});
  auto events = std::make_unique<EventQueue<ibv_async_event>>();
  const auto descriptor = events->open();
  SOFTHCA_TRY(descriptor);
  Descriptor commands{
      static_cast<int>(raw_call(SYS_openat, AT_FDCWD, "/dev/null", O_RDWR | O_CLOEXEC))};
  const auto context_id =
      device->open([queue = events.get()](const ibv_async_event& event) { queue->push(event); });
  SOFTHCA_TRY(context_id);

  if (async_events_) fcntl(*descriptor, F_SETFL, fcntl(context.async_fd, F_GETFL));
  async_events_ = std::move(events);
  context.async_fd = *descriptor;
  commands_ = std::move(commands);
  context.cmd_fd = std::max(commands_.get(), -1);
  return binding_ = {device, *context_id};
}

Result<> Context::close() {
  const auto bound = bind();
  SOFTHCA_TRY(bound);
  if (Watcher* watcher = Watcher::get()) watcher->on_closed(&context);
  bound->device->xrc().release_all(bound->context_id);
  SOFTHCA_TRY(bound->device->close(bound->context_id));
  const std::scoped_lock lock{binding_contexts};
  is_closed_ = true;
  async_events_->close();
  commands_ = {};
  const std::scoped_lock tracking{tracking_ties};
  for (const auto& [tie, free_it] : ties_) {
    if (!tie->is_live()) continue;
    tie->device = nullptr;
    tie->biography.has_lost_context = true;
  }
  return {};
}

void Context::renew_if_default(ProtectionDomain& domain) {
  const std::scoped_lock lock{binding_contexts};
  const bool is_inherited =
      is_intact<ibv_pd>(&domain) && domain.device != nullptr && domain.device->is_inherited();
  if (!is_inherited || !is_in_library(domain.allocator, kLibrdmacm)) return;
  const auto bound = bind_locked();
  if (!bound) return;
  const auto handle = bound->device->execute(bound->context_id, adapter::command::AllocateDomain{});
  if (!handle) return;
  domain.handle = domain.issued_handle = *handle;
  domain.device = bound->device;
  if (Watcher* watcher = Watcher::get()) watcher->on_created(domain, kind_of(domain), &context);
}

void Context::track(Tie& tie, void (*free_it)(Tie*)) {
  const std::scoped_lock lock{tracking_ties};
  ties_.emplace(&tie, free_it);
}

void Context::forget(Tie& tie) {
  const std::scoped_lock lock{tracking_ties};
  ties_.erase(&tie);
}

void note_dead_object(const Tie& tie) {
  if (Watcher* watcher = Watcher::get()) watcher->on_dead_object(tie);
}

void quarantine(void* structure, void (*free_it)(void*)) {
  struct Inmate {
    void* structure;
    void (*free_it)(void*);
  };
  constexpr std::size_t kCells = 1024;
  static constinit std::array<std::atomic<Inmate*>, kCells> cells{};
  static constinit std::atomic<std::size_t> admitted = 0;

  const std::unique_ptr<Inmate> oldest{
      cells[admitted++ % kCells].exchange(new Inmate{structure, free_it})};
  if (oldest) oldest->free_it(oldest->structure);
}

}  // namespace softhca::preload
