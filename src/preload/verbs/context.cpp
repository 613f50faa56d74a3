#include "preload/verbs/context.hpp"

#include <fcntl.h>

#include "os/raw_call.hpp"
#include "preload/common/process_runtime.hpp"
#include "preload/interpose/loaded_libraries.hpp"
#include "runtime/observe/quirks.hpp"

namespace softhca::preload {
namespace {

// A thread may fork while another is in a verb. All contexts share these locks, so that a fork can
// deal with them.

/// Guards a context's binding, which a child makes anew whatever its state.
constinit ProcessLock binding_contexts;
/// Guards a context's handles, which a child keeps. No lock is taken under it.
constinit SpinLock tracking_handles;

}  // namespace

Context::Context() : ContextBase{} {
  static constexpr ForkHandlers kHandlers{[] { tracking_handles.lock(); },
                                          [] { tracking_handles.unlock(); },
                                          [] { tracking_handles.unlock(); }};
  take_part_in_fork(ForkPart::kContexts, kHandlers);
}

Result<runtime::ContextRef> Context::bind() {
  if (Instrumentation* instrumentation = Instrumentation::find()) instrumentation->on_used(context);
  const std::scoped_lock lock{binding_contexts};
  return bind_locked();
}

Result<runtime::ContextRef> Context::bind_locked() {
  if (is_closed_) {
    if (Instrumentation* instrumentation = Instrumentation::get())
      instrumentation->on_dead_use("a context, or an object of it,");
    return bad_value("the context", 0, "it has been closed");
  }
  if (binding_.device != nullptr && generation_ == fork_generation()) return binding_;

  runtime::Device* device = process_device(context.device->name);
  if (device == nullptr) return refuse(ENODEV, refusal::SystemError{"open the device"});
  auto events = std::make_unique<EventQueue<ibv_async_event>>();
  const auto descriptor = events->open();
  SOFTHCA_TRY(descriptor);
  Descriptor commands{raw_open("/dev/null", O_RDWR)};
  const auto context_id = device->open(
      [queue = events.get()](const ibv_async_event& event) { raise_event(*queue, event); });
  SOFTHCA_TRY(context_id);

  if (async_events) fcntl(*descriptor, F_SETFL, fcntl(context.async_fd, F_GETFL));
  async_events = std::move(events);
  context.async_fd = *descriptor;
  commands_ = std::move(commands);
  context.cmd_fd = commands_.get();
  binding_ = {device, *context_id};
  generation_ = fork_generation();
  return binding_;
}

Result<> Context::close() {
  const auto bound = bind();
  SOFTHCA_TRY(bound);
  if (Instrumentation* instrumentation = Instrumentation::get())
    instrumentation->on_closed(&context);
  process_runtime()->xrc().release_all(*bound);
  SOFTHCA_TRY(bound->device->close(bound->id));
  const std::scoped_lock lock{binding_contexts};
  is_closed_ = true;
  async_events->close();
  commands_ = {};
  const std::scoped_lock tracking{tracking_handles};
  for (const auto& [handle, free_it] : handles_) {
    if (!handle->is_live()) continue;
    handle->detach();
    handle->trace.has_lost_context = true;
  }
  return {};
}

void Context::renew_if_default(ProtectionDomain& domain) {
  const std::scoped_lock lock{binding_contexts};
  const bool is_inherited = is_intact<ibv_pd>(&domain) && domain.is_inherited();
  if (!is_inherited || !is_in_library(domain.allocator, kLibrdmacm)) return;
  const auto bound = bind_locked();
  if (!bound) return;
  const auto handle = bound->execute(command::AllocateDomain{});
  if (!handle) return;
  trace_quirk(process_runtime()->log(), runtime::Quirk::kDefaultPdAfterFork);
  domain.handle = *handle;
  domain.attach(bound->device, *handle);
  if (Instrumentation* instrumentation = Instrumentation::get()) {
    instrumentation->on_created(domain, kind_of(domain), &context);
    instrumentation->on_created(domain);
  }
}

void Context::track(ObjectHandle& handle, void (*free_it)(ObjectHandle*)) {
  const std::scoped_lock lock{tracking_handles};
  handles_.emplace(&handle, free_it);
}

void Context::forget(ObjectHandle& handle) {
  const std::scoped_lock lock{tracking_handles};
  handles_.erase(&handle);
}

void note_dead_object(const ObjectHandle& handle) {
  if (Instrumentation* instrumentation = Instrumentation::get())
    instrumentation->on_dead_object(handle);
}

void quarantine(void* structure, void (*free_it)(void*)) {
  struct Quarantined {
    void* structure;
    void (*free_it)(void*);
  };
  constexpr std::size_t kCapacity = 1024;
  static constinit std::array<std::atomic<Quarantined*>, kCapacity> slots{};
  static constinit std::atomic<std::size_t> count = 0;

  const std::unique_ptr<Quarantined> oldest{
      slots[count++ % kCapacity].exchange(new Quarantined{structure, free_it})};
  if (oldest) oldest->free_it(oldest->structure);
}

}  // namespace softhca::preload
