#include "unit/transport/workload.hpp"

#include <array>

namespace softhca::transport::testing {
namespace {

bool is_atomic(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}
bool is_send(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
}
bool takes_receive(ibv_wr_opcode opcode) {
  return is_send(opcode) || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

}  // namespace

Workload::Workload(Testbed& testbed, Endpoint& requester, Endpoint& responder,
                   std::uint32_t requests)
    : random_{testbed.random},
      requester_{requester},
      responder_{responder},
      local_{testbed.keys, requester.host().domain(), kCounter},
      remote_{testbed.keys, responder.host().domain(), kCounter + 8},
      inbox_{testbed.keys, responder.host().domain(), kCounter},
      total_{requests} {}

void Workload::step() {
  while (const auto completion = responder_.poll_receive()) on_receive_completion(*completion);
  while (const auto completion = requester_.poll_send()) on_send_completion(*completion);

  // Receives are posted late and few at a time, so that some messages find none.
  if (receives_posted_ - received_ < 3 && random_.chance(0.5)) post_receive();
  for (auto burst = random_.below(12); burst > 0; --burst) {
    if (posted_ == total_ || outstanding_.size() == kSlots) break;
    outstanding_.push_back(invent());
    post(outstanding_.back());
  }
}

Workload::Request Workload::invent() {
  constexpr std::array kOpcodes{
      IBV_WR_SEND,       IBV_WR_SEND_WITH_IMM,        IBV_WR_RDMA_WRITE,
      IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,  IBV_WR_RDMA_READ,
      IBV_WR_RDMA_READ,  IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP};
  const std::array<std::uint64_t, 6> lengths{0,
                                             random_.below(64),
                                             random_.below(600),
                                             256 * random_.below(9),
                                             random_.below(5000),
                                             random_.below(kSlotSize)};
  Request request{.number = posted_++, .opcode = kOpcodes[random_.below(kOpcodes.size())]};
  request.is_signaled = posted_ == total_ || posted_ % 8 == 0 || random_.chance(0.6);

  const std::size_t length = is_atomic(request.opcode) ? 8 : lengths[random_.below(lengths.size())];
  local_.fill(request.offset(), length, random_);
  remote_.fill(request.offset(), length, random_);
  if (is_atomic(request.opcode)) {
    // Each atomic adds one, so the nth finds n unless another ran twice or out of turn.
    const Bytes found = bytes_of(atomics_posted_);
    request.data.assign(found.begin(), found.end());
  } else {
    Memory& source = request.opcode == IBV_WR_RDMA_READ ? remote_ : local_;
    request.data = source.copy(request.offset(), length);
  }
  return request;
}

void Workload::post(const Request& request) {
  const std::uint32_t length = request.data.size();
  const std::uint32_t cut = random_.below(length + 1);
  std::array entries{local_.entry(request.offset(), cut),
                     local_.entry(request.offset() + cut, length - cut)};
  ibv_send_wr wr{.wr_id = request.number,
                 .sg_list = entries.data(),
                 .num_sge = entries.size(),
                 .opcode = request.opcode,
                 .imm_data = request.number};
  if (request.is_signaled) wr.send_flags |= IBV_SEND_SIGNALED;
  if (random_.chance(0.05)) wr.send_flags |= IBV_SEND_FENCE;
  if (length <= 512 && random_.chance(0.5)) wr.send_flags |= IBV_SEND_INLINE;

  if (is_atomic(request.opcode)) {
    const bool adds = request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    wr.wr.atomic = {remote_.address(kCounter), adds ? 1 : atomics_posted_, atomics_posted_ + 1,
                    remote_.key().value()};
    ++atomics_posted_;
  } else {
    wr.wr.rdma = {remote_.address(request.offset()), remote_.key().value()};
  }
  if (takes_receive(request.opcode)) unreceived_.push_back(request);
  ASSERT_TRUE(requester_.post(wr));
}

void Workload::post_receive() {
  const std::size_t offset = std::size_t{receives_posted_ % kSlots} * kSlotSize;
  const std::uint32_t cut = random_.below(3000);
  std::array entries{inbox_.entry(offset, cut), inbox_.entry(offset + cut, kSlotSize - cut)};
  ASSERT_TRUE(responder_.post(ibv_recv_wr{
      .wr_id = receives_posted_++, .sg_list = entries.data(), .num_sge = entries.size()}));
}

void Workload::on_send_completion(const ibv_wc& completion) {
  ASSERT_GE(completion.wr_id, completed_) << "a request completed twice";
  for (; completed_ <= completion.wr_id; ++completed_, outstanding_.pop_front()) {
    const Request& request = outstanding_.front();
    if (completed_ != completion.wr_id) {
      ASSERT_FALSE(request.is_signaled || failure_) << "request " << completed_ << " was skipped";
      check_effect(request);
    } else if (failure_) {
      EXPECT_EQ(completion.status, IBV_WC_WR_FLUSH_ERR);
    } else if (completion.status != IBV_WC_SUCCESS) {
      failure_ = completion.status;
    } else {
      EXPECT_TRUE(request.is_signaled);
      check_effect(request);
    }
  }
}

void Workload::check_effect(const Request& request) {
  if (takes_receive(request.opcode)) {
    EXPECT_TRUE(unreceived_.empty() || unreceived_.front().number > request.number)
        << "request " << request.number << " completed before it was received";
  }
  if (is_send(request.opcode)) return;
  atomics_completed_ += is_atomic(request.opcode) ? 1 : 0;
  const bool brings_data = is_atomic(request.opcode) || request.opcode == IBV_WR_RDMA_READ;
  Memory& target = brings_data ? local_ : remote_;
  EXPECT_TRUE(target.copy(request.offset(), request.data.size()) == request.data)
      << "request " << request.number << " with opcode " << request.opcode << " moved wrong bytes";
}

void Workload::on_receive_completion(const ibv_wc& completion) {
  ASSERT_EQ(completion.wr_id, received_++);
  if (completion.status == IBV_WC_WR_FLUSH_ERR && responder_.qp().state() == IBV_QPS_ERR) return;
  ASSERT_EQ(completion.status, IBV_WC_SUCCESS);
  ASSERT_FALSE(unreceived_.empty()) << "a message arrived twice";
  const Request request = std::move(unreceived_.front());
  unreceived_.pop_front();

  ASSERT_EQ(completion.byte_len, request.data.size()) << "request " << request.number;
  EXPECT_EQ((completion.wc_flags & IBV_WC_WITH_IMM) != 0, request.opcode != IBV_WR_SEND);
  if (request.opcode != IBV_WR_SEND) {
    EXPECT_EQ(completion.imm_data, request.number);
  }
  const std::vector<std::uint8_t> landed =
      is_send(request.opcode)
          ? inbox_.copy(completion.wr_id % kSlots * kSlotSize, completion.byte_len)
          : remote_.copy(request.offset(), completion.byte_len);
  EXPECT_TRUE(landed == request.data) << "request " << request.number << " brought wrong bytes";
}

void Workload::check_outcome() {
  while (const auto completion = responder_.poll_receive()) on_receive_completion(*completion);
  EXPECT_FALSE(requester_.poll_send()) << "a request completed twice";
  EXPECT_GE(remote_.word(kCounter), atomics_completed_);
  EXPECT_LE(remote_.word(kCounter), atomics_posted_);
  EXPECT_TRUE(failure_ || unreceived_.empty());
}

}  // namespace softhca::transport::testing
