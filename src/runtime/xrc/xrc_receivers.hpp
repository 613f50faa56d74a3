#pragma once

#include "runtime/device/device.hpp"
#include "runtime/xrc/xrc_calls.hpp"
#include "runtime/xrc/xrc_forwarding.hpp"
#include "runtime/xrc/xrc_membership.hpp"

namespace softhca::runtime {

/// XRC receive QPs. One belongs to its domain, so any process of the domain can hold it, change it
/// and hear its events, and it lasts until the last lets go. It runs in the process that created
/// it, and so cannot outlast that.
class XrcReceivers {
 public:
  struct Held {
    XrcHold hold;
    Qpn qp;
  };

  XrcReceivers(Device& device, adapter::Platform& platform, Directory& directory, EventLoop& loop);

  /// Keeps a domain open until dismiss(), or until its context is closed.
  void admit(adapter::ContextId holder, adapter::Handle domain, XrcMembership membership);
  void dismiss(adapter::Handle domain);

  // `holder` is the context that holds the QP, and `listener` hears its events.
  Result<Held> create(adapter::ContextId holder, const transport::XrcDomain& domain,
                      transport::Listener& listener);
  Result<Held> open(adapter::ContextId holder, const transport::XrcDomain& domain, Qpn qp,
                    transport::Listener& listener);
  Result<> modify(XrcHold hold, const ibv_qp_attr& attributes, int mask);
  Result<ibv_qp_attr> query(XrcHold hold);
  Result<> release(XrcHold hold);
  /// Lets go of all the QPs and domains of a context.
  void release_all(adapter::ContextId holder);

 private:
  struct LocalHold {
    adapter::ContextId holder;
    Qpn qp;
    transport::Listener* listener;
  };

  /// A QP that runs in this process.
  struct Receiver final : transport::Listener {
    struct Holder {
      CallLines::CallerId caller;
      adapter::Block block;
    };

    explicit Receiver(XrcReceivers& receivers) : owner{receivers} {}
    void on_async_event(ibv_event_type type) override;

    XrcReceivers& owner;
    transport::XrcDomain domain;
    adapter::Handle domain_handle = 0;
    adapter::Handle handle = 0;
    ibv_qp_state last_state = IBV_QPS_RESET;
    /// Guarded by `holds_mutex_`.
    std::map<XrcHold, Holder> holders;
  };

  // The holder's side.
  Result<ibv_qp_attr> ask(XrcCommand command);
  Result<ibv_qp_attr> ask(XrcHold hold, XrcCommand command);
  Result<ibv_qp_attr> ask_another_process(const XrcCommand& command);
  void raise(XrcHold hold, ibv_event_type type);
  void on_callee_gone(adapter::Block block);

  // The QP's side.
  void answer(CallLines::CallerId caller, Bytes request, const CallLines::Reply& reply);
  Result<ibv_qp_attr> obey(CallLines::CallerId caller, const XrcCommand& command);
  Result<> destroy_if_unheld(Qpn qp);
  void on_caller_gone(CallLines::CallerId caller);

  Device& device_;
  Directory& directory_;
  CallLines lines_;
  XrcForwarding forwarding_;

  /// Taken before the firmware's lock.
  std::mutex receivers_mutex_;
  std::optional<adapter::ContextId> context_id_;
  std::map<std::uint32_t, std::unique_ptr<Receiver>> receivers_;

  /// Taken after a lane's lock.
  std::recursive_mutex holds_mutex_;
  std::map<XrcHold, LocalHold> holds_;
  std::map<adapter::Handle, std::pair<adapter::ContextId, XrcMembership>> memberships_;
};

}  // namespace softhca::runtime
