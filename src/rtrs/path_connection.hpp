#pragma once

#include <vector>

#include "rtrs/handles.hpp"
#include "rtrs/messages.hpp"

namespace softhca::rtrs {

/// What the identifier of a work request holds.
struct WorkId {
  std::uint16_t connection;
  bool is_send;
  /// Of a send: how many entries of the queue its completion frees. Of a receive: its buffer.
  std::uint32_t number;

  std::uint64_t pack() const {
    return std::uint64_t{connection} << 48 | std::uint64_t{is_send} << 32 | number;
  }
  static WorkId unpack(std::uint64_t id) {
    return {static_cast<std::uint16_t>(id >> 48), (id >> 32 & 1) != 0,
            static_cast<std::uint32_t>(id)};
  }
};

/// The part `bytes` of `region`.
inline ibv_sge slice(const ibv_mr& region, Bytes bytes) {
  return {address_of(bytes), static_cast<std::uint32_t>(bytes.size()), region.lkey};
}

/// One reliable connection. Sends wait here until flush() finds room for them in the queue pair.
class PathConnection {
 public:
  static constexpr std::uint32_t kSendDepth = 256;

  /// `id` must outlive the connection.
  PathConnection(std::uint16_t number, rdma_cm_id& id) : number_{number}, id_{&id} {}
  ~PathConnection();
  PathConnection(const PathConnection&) = delete;
  PathConnection& operator=(const PathConnection&) = delete;

  rdma_cm_id* id() const { return id_; }
  void create_queue_pair(ibv_pd* domain, ibv_cq* completions, std::uint32_t receive_depth);

  /// `buffer` may be empty. The completion has `number` in its WorkId. Throws an Error.
  void post_receive(std::uint32_t number, ibv_sge buffer = {});

  void send(ibv_sge message);
  void write(ibv_sge data, const RemoteBuffer& target);
  void write(ibv_sge data, const RemoteBuffer& target, Immediate immediate);
  /// An empty write, which brings nothing but its immediate.
  void notify(Immediate immediate) { write({}, {}, immediate); }
  void invalidate_remote(std::uint32_t key);
  void invalidate_local(std::uint32_t key);
  /// Lets the peer write to `bytes` of `region` with `key`.
  void bind(ibv_mw& window, std::uint32_t key, ibv_mr& region, Bytes bytes);

  /// Throws an Error.
  void flush();
  void complete_sends(std::uint32_t count) { in_queue_pair_ -= count; }
  std::size_t backlog() const { return backlog_.size(); }

 private:
  struct Work {
    ibv_send_wr request;
    ibv_sge buffer;
  };

  ibv_send_wr& enqueue(ibv_wr_opcode opcode, ibv_sge buffer = {});

  std::uint16_t number_;
  rdma_cm_id* id_;
  std::vector<Work> backlog_;
  std::uint32_t in_queue_pair_ = 0;
  std::uint32_t unsignalled_ = 0;
};

}  // namespace softhca::rtrs
