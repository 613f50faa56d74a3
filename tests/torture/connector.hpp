#pragma once

#include "core/cm/manager.hpp"
#include "torture/endpoint.hpp"

namespace softhca::torture {

/// A program's use of rdma_cm, with the steps that librdmacm takes on its QPs. It listens, dials,
/// refuses, disconnects and destroys, and checks the events that it gets.
class Connector final : private cm::Environment {
 public:
  /// `make_endpoint` gives a new RC QP of the process.
  Connector(Process& process, std::function<Endpoint&()> make_endpoint);

  void connect_to(const Process& callee);
  /// Disconnects or destroys one of its ids.
  void hang_up_any();
  /// Handles the waiting events. A fickle program refuses some connections.
  void serve(bool is_fickle);

  /// Whether each of its connections has ended, or is established at both ends.
  bool has_settled(const std::deque<Connector>& all) const;
  void close();
  void expect_nothing_left();

 private:
  struct Call {
    cm::Id* id;
    Endpoint* endpoint;
    /// Of all the managers' messages, before this call.
    std::uint32_t earlier_mishaps;
    bool is_established = false;
    bool has_ended = false;
  };

  Result<cm::Attachment> attach(const Gid& address) override;
  Result<cm::Route> find_route(const Gid& source, const cm::Endpoint& destination) override;
  bool resolve_neighbour(const cm::Route& /*route*/) override { return true; }
  bool claim(const cm::Binding& /*binding*/) override { return ++claims_ != 0; }
  void release(const cm::Binding& /*binding*/) override { --claims_; }
  void explain(const std::string& text) override { TORTURE_TRACE("  {}", text); }

  Instant now() const { return world_.scheduler.now(); }
  std::uint32_t mishaps() const { return world_.network.mishaps(kManagementQpn); }
  cm::Id& create_id();
  bool is_backlog_full() const;
  void settle();
  void take_request(const cm::Event& event, bool is_fickle);
  void take_response(Call& call, const cm::Event& event, bool is_fickle);
  bool excuses(const Call& call, const cm::Event& ending) const;
  void take_ending(Call& call, const cm::Event& event);
  bool make_ready(const Call& call);
  void destroy(const Call& call);
  bool is_connected(const Endpoint& endpoint) const;

  Process& process_;
  World& world_;
  std::function<Endpoint&()> make_endpoint_;
  int claims_ = 0;
  int backlog_ = 0;
  cm::Channel channel_;
  cm::Manager manager_;
  sim::Alarm alarm_;
  std::map<cm::Handle, Call> calls_;
};

}  // namespace softhca::torture
