#pragma once

#include "rtrs/path_connection.hpp"
#include "rtrs/reactor.hpp"

namespace softhca::rtrs {

/// A receive that has completed, and is not a heartbeat.
struct Arrival {
  std::uint16_t connection;
  /// What was received into the buffer. Empty after a write.
  Bytes message;
  std::optional<Immediate> immediate;
};

/// The connections of a path with their verbs objects, from one attempt to connect until the
/// failure. Nothing more arrives once it is destroyed. It has a protection domain of its own, so
/// its keys are of no use on any other set.
///
/// No method throws, unless it says so. The first error is kept as failure(), and the owner then
/// destroys the set at a time that suits it.
class ConnectionSet {
 public:
  struct Shape {
    std::uint16_t connections;
    /// Kept posted on each connection.
    std::uint32_t receives;
    std::uint32_t receive_size;
  };

  class Receiver {
   public:
    /// May throw an Error, which fails the set.
    virtual void receive(const Arrival& arrival) = 0;

   protected:
    ~Receiver() = default;
  };

  ConnectionSet(Reactor& reactor, Shape shape);
  ~ConnectionSet();
  ConnectionSet(const ConnectionSet&) = delete;
  ConnectionSet& operator=(const ConnectionSet&) = delete;

  /// Starts to connect. One connection at a time may be under way.
  void connect(const Route& route, const ConnectRequest& request);
  /// Rejects the connection instead, and fails, if resources are short.
  void accept(Owned<rdma_cm_id> id, std::uint16_t number, const ConnectReply& reply);
  static void reject(rdma_cm_id& id, int error);
  void handle(const CmEvent& event);

  std::size_t established() const { return established_; }
  bool has_connection(std::uint16_t number) const { return connections_[number] != nullptr; }
  PathConnection& connection(std::uint16_t number) { return *connections_[number]; }
  const Shape& shape() const { return shape_; }
  /// The server's answer to the latest connect(), whether it accepted or rejected.
  const std::optional<ConnectReply>& reply() const { return reply_; }
  /// Empty until the first connection has found its device.
  std::string device_name() const;

  // These four throw an Error. What they make lasts as long as the set.
  ibv_mr& register_memory(MutableBytes bytes, unsigned access);
  ibv_mw& allocate_window();
  /// Posts the receives of connection 0: one of `size` bytes for the info exchange, then the rest.
  void expect_info(std::size_t size);
  /// Sends a copy of `message` on connection 0.
  void send_info(Bytes message);

  /// Takes a batch of completions, and returns whether there were any.
  bool poll(Receiver& receiver);
  /// Posts what a connection has queued.
  void flush(std::uint16_t number);

  /// Asks that the next completion wake the reactor. Poll again afterwards.
  void arm();
  bool is_armed() const { return armed_; }
  void take_notifications();

  const HeartbeatMonitor& heartbeats() const { return heartbeats_; }
  /// Sends a heartbeat, or fails the set, as HeartbeatMonitor::tick() decides.
  void tick(Instant now, const Heartbeat& timing, bool peer_was_heard);

  void fail(const Error& error);
  const std::optional<Error>& failure() const { return failure_; }

 private:
  rdma_cm_id* add_connection(std::uint16_t number, Owned<rdma_cm_id> id);
  void open(ibv_context* device);
  void create_queue_pair(std::uint16_t number);
  Bytes receive_buffer(WorkId id) const;
  void post_receive(WorkId id);
  void post_receives(std::uint16_t number);
  Error explain(std::span<const ibv_wc> failed) const;
  void complete(const ibv_wc& completion, Receiver& receiver);

  Reactor& reactor_;
  Shape shape_;
  ConnectRequest request_;
  std::optional<ConnectReply> reply_;
  std::size_t established_ = 0;
  bool armed_ = false;
  HeartbeatMonitor heartbeats_;
  std::optional<Error> failure_;

  // In the order of their creation, since they must be destroyed in the opposite one.
  /// librdmacm closes the context of a lost device along with its last id.
  std::vector<Owned<rdma_cm_id>> ids_;
  std::vector<std::uint8_t> receive_buffers_;
  std::vector<std::uint8_t> info_in_;
  std::vector<std::uint8_t> info_out_;
  Owned<ibv_pd> domain_;
  Owned<ibv_comp_channel> channel_;
  Owned<ibv_cq> completions_;
  std::vector<Owned<ibv_mr>> regions_;
  ibv_mr* receive_region_ = nullptr;
  std::vector<std::unique_ptr<PathConnection>> connections_;
  /// Some adapters refuse to destroy a queue pair that has windows bound to it.
  std::vector<Owned<ibv_mw>> windows_;
};

}  // namespace softhca::rtrs
