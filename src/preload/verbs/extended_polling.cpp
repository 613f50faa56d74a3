#include "preload/verbs/extended_polling.hpp"

#include <algorithm>
#include <atomic>

#include "os/clock.hpp"
#include "preload/verbs/instrumented_verbs.hpp"
#include "preload/verbs/polling.hpp"

namespace softhca::preload {
namespace {

CompletionQueue& queue_behind(ibv_cq_ex* cq) { return behind(ibv_cq_ex_to_cq(cq)); }

[[gnu::flatten]] int next_poll(ibv_cq_ex* cq) noexcept {
  CompletionQueue& polled = queue_behind(cq);
  if (!polled.is_live()) [[unlikely]] {
    note_dead_object(polled);
    return refused("ibv_start_poll", {EINVAL, refusal::StaleHandle{"CQ", polled.issued_handle}});
  }
  transport::Completion& current = polled.current;
  const int count = polled.is_instrumented
                        ? poll_instrumented(polled, 1, &current.wc, &current.time)
                        : poll_completions(polled, 1, &current.wc, &current.time, UnobservedPoll{});
  if (count == 0) return ENOENT;
  cq->status = current.wc.status;
  cq->wr_id = current.wc.wr_id;
  return 0;
}

void end_poll(ibv_cq_ex* cq) noexcept {
  if (CompletionQueue& polled = queue_behind(cq); polled.is_shared) polled.polling.unlock();
}

int start_poll(ibv_cq_ex* cq, ibv_poll_cq_attr* attributes) noexcept {
  if (attributes != nullptr && attributes->comp_mask != 0) [[unlikely]] {
    return refused("ibv_start_poll",
                   bad_value("comp_mask", attributes->comp_mask, "no bit is defined").value());
  }
  if (CompletionQueue& polled = queue_behind(cq); polled.is_shared) polled.polling.lock();
  const int error = next_poll(cq);
  if (error != 0) end_poll(cq);
  return error;
}

template <auto kField, typename Value>
Value read_field(ibv_cq_ex* cq) noexcept {
  return queue_behind(cq).current.wc.*kField;
}

/// How far the wall clock is ahead of the device's. That changes only when it is set, but no two
/// measurements agree. So the estimate starts low, and moves only as far as a new one proves it
/// wrong.
Duration lead_of_wall_clock() {
  static constinit std::atomic<Duration> estimate = Duration::min();
  Duration lead{};
  // A measurement that was interrupted proves little.
  for (int tries = 0; tries < 4; ++tries) {
    const Duration before = now().time_since_epoch();
    const Duration wall = std::chrono::system_clock::now().time_since_epoch();
    const Duration after = now().time_since_epoch();
    Duration known = estimate;
    do lead = std::clamp(known, wall - after, wall - before);
    while (lead != known && !estimate.compare_exchange_weak(known, lead));
    if (after - before < 2us) break;
  }
  return lead;
}

std::uint64_t read_wall_clock(ibv_cq_ex* cq) noexcept {
  return (queue_behind(cq).current.time.time_since_epoch() + lead_of_wall_clock()) / 1ns;
}

}  // namespace

void install_extended_polling(ibv_cq_ex& table) {
  table.start_poll = start_poll;
  table.next_poll = next_poll;
  table.end_poll = end_poll;
  table.read_opcode = read_field<&ibv_wc::opcode>;
  table.read_vendor_err = read_field<&ibv_wc::vendor_err>;
  table.read_byte_len = read_field<&ibv_wc::byte_len>;
  table.read_imm_data = [](ibv_cq_ex* cq) { return queue_behind(cq).current.wc.imm_data; };
  table.read_qp_num = read_field<&ibv_wc::qp_num>;
  table.read_src_qp = read_field<&ibv_wc::src_qp>;
  table.read_wc_flags = read_field<&ibv_wc::wc_flags>;
  table.read_slid = read_field<&ibv_wc::slid>;
  table.read_sl = read_field<&ibv_wc::sl>;
  table.read_dlid_path_bits = read_field<&ibv_wc::dlid_path_bits>;
  table.read_completion_ts = [](ibv_cq_ex* cq) -> std::uint64_t {
    return queue_behind(cq).current.time.time_since_epoch() / 1ns;
  };
  table.read_completion_wallclock_ns = read_wall_clock;
}

}  // namespace softhca::preload
