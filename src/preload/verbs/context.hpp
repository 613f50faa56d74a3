// A context, and how its objects are made, named in commands and destroyed.
#pragma once

#include <unordered_map>

#include "preload/common/objects.hpp"
#include "preload/instrument/instrumentation.hpp"
#include "preload/verbs/verb.hpp"

namespace softhca::preload {

namespace command = adapter::command;

class Context : public ContextBase {
 public:
  static Context& of(ibv_context* context) {
    return static_cast<Context&>(ContextBase::of(context));
  }

  Context();
  ~Context() {
    for (const auto& [handle, free_it] : handles_) free_it(handle);
  }

  /// The first bind(). It takes no lock, since a firmware that hangs would hold up other devices.
  Result<runtime::ContextRef> open() { return bind_locked(); }
  /// A context that a child has inherited moves to the child's device, since librdmacm keeps its
  /// contexts for good. The objects that it had stay behind.
  Result<runtime::ContextRef> bind();
  Result<> close();
  /// librdmacm also keeps a default protection domain, and gives it to a forked child's new ids.
  /// If `domain` is that one and is inherited, it becomes a new domain of the child's device.
  void renew_if_default(ProtectionDomain& domain);

  template <typename Command>
  auto execute(const Command& command) {
    return bind().and_then(
        [&](const runtime::ContextRef& bound) { return bound.execute(command); });
  }

  /// Objects that are still tracked when the context closes die with it, and are freed with it.
  void track(ObjectHandle& handle, void (*free_it)(ObjectHandle*));
  void forget(ObjectHandle& handle);

 private:
  Result<runtime::ContextRef> bind_locked();

  // context.cpp has the locks, which all contexts share.
  runtime::ContextRef binding_;
  std::uint32_t generation_ = 0;
  bool is_closed_ = false;
  std::unordered_map<ObjectHandle*, void (*)(ObjectHandle*)> handles_;
  /// Stands in for the kernel's character device, since programs duplicate and examine `cmd_fd`.
  Descriptor commands_;
};

/// Tells the checker, if there is one, that the program has named a destroyed or inherited object.
[[gnu::cold]] void note_dead_object(const ObjectHandle& handle);

/// False if the program has changed the handle, or has made up the structure. In that case this
/// reads a word of whatever follows it, and nothing else of the ObjectHandle may be touched.
template <typename Public>
bool is_intact(Public* object) {
  if constexpr (requires { object->handle; }) {
    return object->handle == behind(object).issued_handle;
  } else {
    return true;
  }
}

/// The handle to give the firmware: 0, which it never issues, for an object that is missing,
/// destroyed, inherited or damaged.
template <typename Public>
adapter::Handle handle_of(Public* object) {
  if (object == nullptr || !is_intact(object)) return 0;
  const ObjectHandle& handle = behind(object);
  if (handle.is_live()) return handle.issued_handle;
  note_dead_object(handle);
  return 0;
}

inline adapter::Handle handle_of(ibv_pd* pd) {
  if (pd != nullptr) Context::of(pd->context).renew_if_default(behind(pd));
  return handle_of<ibv_pd>(pd);
}

template <typename Public>
std::optional<adapter::Handle> handle_if_given(Public* object) {
  return object != nullptr ? std::optional{handle_of(object)} : std::nullopt;
}

/// Sends a command about `object` through its context.
template <typename Public, typename Command>
auto execute(Public* object, const Command& command) {
  return require(object, "the object").and_then([&] {
    return Context::of(object->context).execute(command);
  });
}

/// Links a new structure to the firmware's object, and gives it up to the program.
template <typename Wrapper>
Wrapper* hand_over(std::unique_ptr<Wrapper>& wrapper, adapter::Handle handle) {
  if constexpr (requires { wrapper->handle; }) wrapper->handle = handle;
  wrapper->attach(Context::of(wrapper->context).bind()->device, handle);
  Context::of(wrapper->context).track(*wrapper, [](ObjectHandle* left) {
    delete static_cast<Wrapper*>(left);
  });
  if (Instrumentation* instrumentation = Instrumentation::get()) {
    instrumentation->on_created(*wrapper, kind_of(*wrapper), wrapper->context);
    instrumentation->on_created(*wrapper);
  }
  return wrapper.release();
}

/// Frees a structure only after many others, so that a program which goes on using it gets errors
/// and does not corrupt its heap.
void quarantine(void* structure, void (*free_it)(void*));

template <typename Wrapper>
void retire(Wrapper& wrapper) {
  if constexpr (std::derived_from<Wrapper, ObjectHandle>)
    Context::of(wrapper.context).forget(wrapper);
  quarantine(&wrapper, [](void* old) { delete static_cast<Wrapper*>(old); });
}

/// Destroys the firmware's object, calls `before_retiring(wrapper)` and retires the structure.
/// An inherited object is the parent's, and is left alone.
template <typename Command, typename Public, typename Action>
Result<> destroy(Public* object, Action before_retiring) {
  SOFTHCA_TRY(require(object, "the object"));
  const Command command{handle_of(object)};
  if (!is_intact(object)) return execute(object, command);
  auto& wrapper = behind(object);
  if (wrapper.is_inherited()) return {};

  Instrumentation* instrumentation = wrapper.is_live() ? Instrumentation::get() : nullptr;
  if (instrumentation != nullptr) {
    instrumentation->before_destroy(wrapper, object);
    instrumentation->on_destroying(wrapper);
  }
  if (Result<> destroyed = execute(object, command); !destroyed) {
    if (instrumentation != nullptr) {
      instrumentation->on_kept(wrapper);
      instrumentation->after_destroy(wrapper, object, false);
    }
    return destroyed;
  }
  wrapper.detach();
  if (instrumentation != nullptr) instrumentation->on_destroyed(wrapper);
  before_retiring(wrapper);
  if (instrumentation != nullptr) instrumentation->after_destroy(wrapper, object, true);
  retire(wrapper);
  return {};
}

template <typename Command, typename Public>
Result<> destroy(Public* object) {
  return destroy<Command>(object, [](auto&) {});
}

}  // namespace softhca::preload
