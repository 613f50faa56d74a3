#pragma once

#include "runtime/directory/xrc_membership.hpp"
#include "runtime/xrc/xrc_calls.hpp"
#include "runtime/xrc/xrc_forwarding.hpp"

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

  XrcReceivers(const Devices& devices, Directory& directory, Log& log);

  /// Keeps a domain open until close_domain(), or until its context is closed.
  void keep_domain(const ContextRef& holder, adapter::Handle domain, XrcMembership membership);
  void close_domain(const Device& device, adapter::Handle domain);

  // `holder` is the context that holds the QP, and `listener` hears its events.
  Result<Held> create(const ContextRef& holder, const transport::XrcDomain& domain,
                      transport::Listener& listener);
  Result<Held> open(const ContextRef& holder, const transport::XrcDomain& domain, Qpn qp,
                    transport::Listener& listener);
  Result<> modify(XrcHold hold, const ibv_qp_attr& attributes, int mask);
  Result<ibv_qp_attr> query(XrcHold hold);
  Result<> release(XrcHold hold);
  /// Lets go of all the QPs and domains of a context.
  void release_all(const ContextRef& holder);

 private:
  struct LocalHold {
    ContextRef holder;
    Qpn qp;
    transport::Listener* listener;
  };

  /// A QP that runs in this process.
  struct Receiver final : transport::Listener {
    explicit Receiver(XrcReceivers& receivers) : owner{receivers} {}
    void on_async_event(ibv_event_type type) override;

    XrcReceivers& owner;
    /// Our own context on its device, since the QP may outlast that of its creator.
    ContextRef context;
    transport::XrcDomain domain;
    adapter::Handle domain_handle = 0;
    adapter::Handle handle = 0;
    ibv_qp_state last_state = IBV_QPS_RESET;
    /// The process of each hold, which is null for this one. Guarded by `holds_mutex_`.
    std::map<XrcHold, Directory::Channel> holders;
  };

  // The holder's side.
  Result<ibv_qp_attr> ask(const XrcCommand& command);
  Result<ibv_qp_attr> ask(XrcHold hold, XrcCommand command);
  Result<ibv_qp_attr> ask_another_process(const XrcCommand& command);
  void raise(XrcHold hold, ibv_event_type type);
  void on_callee_gone(adapter::Block block);

  // The QP's side.
  Result<ContextRef> own_context_on(Device& device);
  void answer(const Directory::Channel& caller, Bytes request, const Rpc::Reply& reply);
  Result<ibv_qp_attr> execute(const Directory::Channel& caller, const XrcCommand& command);
  Result<> modify_here(Receiver& receiver, const XrcCommand& command);
  Result<> destroy_if_unheld(Qpn qp);
  void on_caller_gone(const PeerChannel& caller);

  Directory& directory_;
  Log& log_;
  Rpc rpc_;
  XrcForwarding forwarding_;

  /// Taken before the firmware's lock.
  std::mutex receivers_mutex_;
  std::map<const Device*, ContextRef> own_contexts_;
  std::map<std::uint32_t, std::unique_ptr<Receiver>> receivers_;

  /// Taken after a shard's lock.
  std::recursive_mutex holds_mutex_;
  std::map<XrcHold, LocalHold> holds_;
  std::map<std::pair<const Device*, adapter::Handle>, std::pair<ContextRef, XrcMembership>>
      memberships_;
};

}  // namespace softhca::runtime
