// What a device tells `softhca ps`, `top`, `stat` and `fault`. Users' scripts rely on the names.
#include <cerrno>

#include "core/errors/catalogue.hpp"
#include "core/errors/names.hpp"
#include "runtime/cm/connection_service.hpp"
#include "runtime/device/device.hpp"
#include "runtime/observe/counter_names.hpp"
#include "runtime/observe/json_writer.hpp"

namespace softhca::runtime {
namespace {

JsonObject report_on_congestion(const transport::CongestionStatus& status) {
  return JsonObject{}
      .add("algorithm", name_of(status.algorithm))
      .add("rate_bps", status.rate)
      .add("window_packets", status.window)
      .add("round_trip_ns", status.round_trip.count())
      .add("marks_received", status.marks_received)
      .add("cnps_sent", status.cnps_sent)
      .add("cnps_received", status.cnps_received)
      .add("resent_packets", status.packets_resent);
}

JsonObject report_on_qp(adapter::Handle handle, transport::QueuePair& qp) {
  const transport::QpContext& connection = std::as_const(qp).context();
  JsonObject report;
  report.add("handle", handle)
      .add("qp", qp.number().value())
      .add("type", name_of(qp.type()))
      .add("state", name_of(qp.state()))
      .add("pd", static_cast<std::uint32_t>(connection.self.domain))
      .add("sends", qp.pending_sends())
      .add("receives", qp.pending_receives());
  if (connection.link && qp.type() != IBV_QPT_UD) {
    report.add("address", connection.path.source.to_string())
        .add("peer_address", connection.path.destination.to_string())
        .add("peer_qp", connection.peer_qp.value())
        .add("mtu", connection.mtu);
  }
  if (const auto cause = qp.first_cause()) report.add("error", cause_title(*cause));
  if (const auto status = qp.congestion_status(); status.is_active) {
    report.add("congestion", report_on_congestion(status));
  }
  return report;
}

JsonObject report_on_cq(adapter::Handle handle, const transport::CompletionQueue& queue) {
  return JsonObject{}
      .add("handle", handle)
      .add("entries", queue.size())
      .add("capacity", queue.capacity())
      .add("armed", queue.is_armed())
      .add("overrun", queue.is_overrun());
}

JsonObject report_on_region(adapter::Handle handle, const adapter::KeyObject& region) {
  return JsonObject{}
      .add("handle", handle)
      .add("key", region.key.value())
      .add("address", region.grant.start)
      .add("length", region.grant.length)
      .add("pd", static_cast<std::uint32_t>(region.grant.domain))
      .add("access", access_names(region.grant.access));
}

JsonObject report_on_id(const cm::Id& id) {
  const cm::Addressing& addressing = id.addressing();
  JsonObject report;
  report.add("handle", id.handle()).add("type", name_of(id.type())).add("state", id.state_name());
  if (addressing.stage() != cm::Addressing::Stage::kIdle)
    report.add("local", addressing.path().local.to_string());
  if (addressing.has_peer()) report.add("remote", addressing.path().remote.to_string());
  return report;
}

}  // namespace

std::string Device::answer(std::string_view request, const ControlSocket::Foretell& foretell) {
  if (request.starts_with(control_request::kAddFault)) {
    const auto rule = adapter::parse_fault_rule(request.substr(control_request::kAddFault.size()));
    const bool is_taken = rule && faults_.is_concerned_by(*rule);
    const std::string receipt = report_state().add("added", is_taken).text();
    if (is_taken) {
      foretell(receipt);
      add_fault(*rule);
    }
    return receipt;
  }
  if (request == control_request::kClearFaults) {
    faults_.clear();
    carry_out_faults();
  }
  JsonObject report = report_state();
  if (request == control_request::kObjects) report_objects(report);
  return report.text();
}

JsonObject Device::report_state() {
  JsonObject report;
  report.add("command", program_invocation_short_name)
      .add("device", profile().device().name)
      .add("state", faults_.is_removed()     ? "removed"
                    : faults_.is_port_down() ? "port-down"
                                             : "active")
      .add("seed", faults_.seed());
  std::vector<JsonObject> rules;
  for (const adapter::FaultPlan::Entry& entry : faults_.entries()) {
    rules.push_back(JsonObject{}
                        .add("rule", entry.rule.text)
                        .add("matched", entry.matched)
                        .add("fired", entry.fired));
  }
  const transport::Counters sums = counters();
  report.add("uptime_s", std::chrono::duration<double>{now() - made_}.count());
  JsonObject named;
  for (const NamedCounter& counter : kNamedCounters) named.add(counter.name, sums[counter.counter]);
  report.add("counters", named).add("faults", rules);
  return report;
}

/// A lane is locked for one object at a time, so that traffic goes on in between.
void Device::report_objects(JsonObject& report) {
  std::vector<JsonObject> qps;
  std::vector<JsonObject> cqs;
  std::vector<JsonObject> regions;
  std::vector<JsonObject> ids;
  connections().for_each_id([&](const cm::Id& id) { ids.push_back(report_on_id(id)); });

  const std::scoped_lock lock{commands_};
  for (const auto& [handle, object] : firmware_.queue_pairs().all()) {
    const std::scoped_lock lane_lock{lanes_[adapter::shard_of(object->qp->number())]};
    qps.push_back(report_on_qp(handle, *object->qp));
  }
  for (const auto& [handle, object] : firmware_.completion_queues().all()) {
    const std::scoped_lock lane_lock{lanes_[object->shard]};
    cqs.push_back(report_on_cq(handle, object->queue));
  }
  for (const auto& [handle, object] : firmware_.regions().all()) {
    regions.push_back(report_on_region(handle, *object));
  }
  report.add("qps", qps).add("cqs", cqs).add("regions", regions).add("cm_ids", ids);
}

}  // namespace softhca::runtime
