#include "runtime/device/device.hpp"

#include <algorithm>

namespace softhca::runtime {

Device::Device(Owner& owner, Settings settings, adapter::Profile profile, Log& log,
               Capture& capture, EventLoop& loop, Directory& directory, UdpReceiver& udp,
               ProgressThread& progress)
    : owner_{owner},
      directory_{directory},
      progress_{progress},
      settings_{std::move(settings)},
      port_{settings_, profile.device_index},
      faults_{settings_, profile.device().name, log,
              loop.add_alarm([this] { carry_out_faults(); })},
      driver_{profile, log, faults_},
      router_{settings_.link, port_, directory, udp, log},
      shards_{make_shards(capture, log)},
      data_path_{shards_, udp, progress},
      memberships_{shards_, directory.groups(), udp, settings_.port, loop, log},
      platform_{shards_, router_, memberships_, directory, udp, progress},
      firmware_{std::move(profile), platform_, keys_},
      fault_executor_{faults_, port_, firmware_, platform_, contexts_, driver_, log} {}

DeviceShards Device::make_shards(Capture& capture, Log& log) {
  DeviceShards made{port_};
  for (auto& shard : made.shards) {
    shard = std::make_unique<DeviceShard>(settings_, keys_, router_, faults_, capture, log,
                                          [this] { progress_.unpark(); });
  }
  return made;
}

Result<> Device::ensure_process_is_named() {
  const std::scoped_lock lock{commands_};
  return directory_.first_block() == 0 ? platform_.reserve_block() : Result<>{};
}

transport::Counters Device::counters() {
  transport::Counters sum = port_.discards();
  for (const auto& shard : shards_.shards) {
    if (!shard->is_in_use()) continue;
    const std::scoped_lock lock{*shard};
    sum += shard->core().counters();
  }
  return sum;
}

Device* owner_of(const Devices& devices, Qpn qp) {
  const auto found = std::ranges::find_if(devices, [&](auto& device) { return device->owns(qp); });
  return found != devices.end() ? found->get() : nullptr;
}

// ---- Contexts ----

Result<adapter::ContextId> Device::open(ContextTable::EventHandler on_event) {
  const NoCancel guard;
  if (faults_.has_due_rules()) {
    carry_out_faults();
  } else {
    // The progress thread may have taken the rule for a failure, and still be carrying it out.
    const std::scoped_lock wait_for_it{commands_};
  }
  if (faults_.is_removed()) return refuse(ENODEV, refusal::DeviceGone{true});
  faults_.begin();
  const auto incarnation = driver_.attach();
  SOFTHCA_TRY(incarnation);
  const auto context = execute({}, adapter::command::OpenContext{});
  if (!context) {
    driver_.detach(*incarnation);
    return context;
  }

  std::unique_lock lock{commands_};
  contexts_.add(*context, *incarnation, std::move(on_event));
  lock.unlock();
  owner_.on_opened(*this);
  carry_out_faults();
  return context;
}

Result<> Device::close(adapter::ContextId context) {
  const NoCancel guard;
  SOFTHCA_TRY(execute(context, adapter::command::CloseContext{}));
  std::unique_lock lock{commands_};
  const std::optional<std::uint32_t> incarnation = contexts_.incarnation_of(context);
  contexts_.remove(context);
  lock.unlock();
  if (incarnation) driver_.detach(*incarnation);
  return {};
}

Result<> Device::check_alive(adapter::ContextId context, const Driver::Ticket& ticket) {
  const std::uint32_t current = driver_.incarnation();
  if (current == 0 || adapter::outlives_device(ticket.code.name)) return {};
  if (contexts_.incarnation_of(context).value_or(current) == current) return {};
  const Refusal refusal{EIO, refusal::DeviceGone{faults_.is_removed()}};
  driver_.finish(ticket, &refusal);
  return tl::unexpected{refusal};
}

// ---- Fault rules ----

void Device::add_fault(adapter::FaultRule rule) {
  std::unique_lock lock{commands_};
  faults_.add(std::move(rule));
  for (const auto& [handle, object] : firmware_.queue_pairs().all()) {
    faults_.note_qp(handle, object->qp->number());
  }
  for (const auto& shard : shards_.shards) {
    const std::scoped_lock shard_lock{*shard};
    shard->update_tap();
  }
  lock.unlock();
  progress_.wake();
  carry_out_faults();
}

void Device::clear_faults() {
  faults_.clear();
  carry_out_faults();
}

void Device::carry_out_faults() {
  if (!faults_.watches_requests()) return;
  std::unique_lock lock{commands_};
  guard_this_thread();
  const bool is_removed = fault_executor_.carry_out_due_rules();
  lock.unlock();
  if (is_removed) owner_.on_removed(*this);
}

}  // namespace softhca::runtime
