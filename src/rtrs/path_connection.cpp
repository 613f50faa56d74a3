#include "rtrs/path_connection.hpp"

namespace softhca::rtrs {

PathConnection::~PathConnection() {
  rdma_disconnect(id_);
  if (id_->qp != nullptr) rdma_destroy_qp(id_);
}

void PathConnection::create_queue_pair(ibv_pd* domain, ibv_cq* completions,
                                       std::uint32_t receive_depth) {
  ibv_qp_init_attr attributes{.send_cq = completions,
                              .recv_cq = completions,
                              .cap = {.max_send_wr = kSendDepth,
                                      .max_recv_wr = receive_depth,
                                      .max_send_sge = 1,
                                      .max_recv_sge = 1},
                              .qp_type = IBV_QPT_RC};
  const std::string what = "create a queue pair for " + std::to_string(receive_depth) + " receives";
  must(rdma_create_qp(id_, domain, &attributes), what);
}

void PathConnection::post_receive(std::uint32_t number, ibv_sge buffer) {
  ibv_recv_wr request{.wr_id = WorkId{number_, false, number}.pack(),
                      .sg_list = &buffer,
                      .num_sge = buffer.length == 0 ? 0 : 1};
  ibv_recv_wr* refused = nullptr;
  if (const int error = ibv_post_recv(id_->qp, &request, &refused)) {
    throw failure_to("post a receive", error);
  }
}

ibv_send_wr& PathConnection::enqueue(ibv_wr_opcode opcode, ibv_sge buffer) {
  backlog_.push_back({{.num_sge = buffer.length == 0 ? 0 : 1, .opcode = opcode}, buffer});
  return backlog_.back().request;
}

void PathConnection::send(ibv_sge message) { enqueue(IBV_WR_SEND, message); }

void PathConnection::write(ibv_sge data, const RemoteBuffer& target) {
  enqueue(IBV_WR_RDMA_WRITE, data).wr.rdma = {target.address, target.key};
}

void PathConnection::write(ibv_sge data, const RemoteBuffer& target, Immediate immediate) {
  ibv_send_wr& request = enqueue(IBV_WR_RDMA_WRITE_WITH_IMM, data);
  request.wr.rdma = {target.address, target.key};
  request.imm_data = htonl(immediate.value());
}

void PathConnection::invalidate_remote(std::uint32_t key) {
  enqueue(IBV_WR_SEND_WITH_INV).invalidate_rkey = key;
}

void PathConnection::invalidate_local(std::uint32_t key) {
  enqueue(IBV_WR_LOCAL_INV).invalidate_rkey = key;
}

void PathConnection::bind(ibv_mw& window, std::uint32_t key, ibv_mr& region, Bytes bytes) {
  enqueue(IBV_WR_BIND_MW).bind_mw = {
      &window, key, {&region, address_of(bytes), bytes.size(), IBV_ACCESS_REMOTE_WRITE}};
}

void PathConnection::flush() {
  // Completions of sends only make room in the queue, so few are asked for. A full queue always
  // holds some.
  constexpr std::uint32_t kSignalEvery = kSendDepth / 4;

  const std::uint32_t count = std::min<std::size_t>(backlog_.size(), kSendDepth - in_queue_pair_);
  if (count == 0) return;
  for (std::uint32_t i = 0; i < count; ++i) {
    ibv_send_wr& request = backlog_[i].request;
    request.sg_list = &backlog_[i].buffer;
    request.next = i + 1 < count ? &backlog_[i + 1].request : nullptr;
    ++unsignalled_;
    request.wr_id = WorkId{number_, true, unsignalled_}.pack();
    if (unsignalled_ == kSignalEvery) {
      request.send_flags |= IBV_SEND_SIGNALED;
      unsignalled_ = 0;
    }
  }
  ibv_send_wr* refused = nullptr;
  if (const int error = ibv_post_send(id_->qp, &backlog_.front().request, &refused)) {
    throw failure_to("post a send", error);
  }
  in_queue_pair_ += count;
  backlog_.erase(backlog_.begin(), backlog_.begin() + count);
}

}  // namespace softhca::rtrs
