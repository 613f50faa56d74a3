#include "core/lossy/held_packets.hpp"

namespace softhca::transport {

void HoldPool::Return::operator()(HeldPacket* packet) const {
  std::unique_ptr<HeldPacket> returned{packet};
  --pool->on_loan_;
  if (pool->spare_.size() < kMostSpare) pool->spare_.push_back(std::move(returned));
}

HoldPool::Loan HoldPool::borrow() {
  if (on_loan_ == kMostOnLoan) return nullptr;
  spare_.reserve(kMostSpare);
  if (spare_.empty()) spare_.push_back(std::make_unique<HeldPacket>());
  Loan loan{spare_.back().release(), {this}};
  spare_.pop_back();
  ++on_loan_;
  return loan;
}

void HeldPackets::hold(const wire::Packet& request, std::uint32_t packets) {
  const std::uint32_t slot = request.header.psn.since(first_);
  if (slot >= kFurthest || request.payload.size() > wire::kMaxMtu ||
      (slot < slots_.size() && slots_[slot])) {
    return;
  }
  HoldPool::Loan copy = pool_.borrow();
  if (!copy) return;
  copy->header = request.header;
  copy->packets = packets;
  copy->payload.assign(request.payload.begin(), request.payload.end());
  if (slot >= slots_.size()) slots_.resize(slot + 1);
  slots_[slot] = std::move(copy);
}

HoldPool::Loan HeldPackets::take(Psn expected) {
  for (; first_ != expected && !empty(); first_ += 1) slots_.pop_front();
  first_ = expected;
  return empty() ? nullptr : std::move(slots_.front());
}

GapReport HeldPackets::report() const {
  GapReport report;
  std::uint32_t position = 0;
  for (const HoldPool::Loan& packet : slots_) {
    const bool is_news = packet && position >= report.reach();
    if (is_news && !report.add({position, position + packet->packets})) break;
    ++position;
  }
  return report;
}

}  // namespace softhca::transport
