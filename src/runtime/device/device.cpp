#include "runtime/device/device.hpp"

#include <fmt/format.h>

#include "os/clock.hpp"
#include "os/exit_lock.hpp"
#include "os/memory_check.hpp"
#include "runtime/cm/connection_service.hpp"
#include "runtime/device/memberships.hpp"
#include "runtime/links/ring/ring_file.hpp"
#include "runtime/xrc/xrc_receivers.hpp"

namespace softhca::runtime {

Device::Device(Settings settings, adapter::Profile profile)
    : settings_{std::move(settings)},
      port_{settings_, profile.device_index},
      faults_{settings_, profile.device().name, log_,
              loop_.add_alarm([this] { carry_out_faults(); })},
      driver_{profile, log_, faults_},
      firmware_{std::move(profile), *this, keys_} {
  for (adapter::ShardIndex index = 0; index < adapter::kShardCount; ++index) {
    pins_.add_engine(lanes_[index].shard().dma());
  }
  connections_ = std::make_unique<ConnectionService>(surroundings_, loop_);
  memberships_ = std::make_unique<Memberships>(surroundings_, loop_, lanes_);
  directory_.on_message(Topic::kRing, [this](const auto& message) { accept_ring(message); });
  directory_.on_hang_up([this](const Peer& peer) {
    lanes_.for_each_used([&](Lane& lane) {
      const std::scoped_lock lock{lane};
      lane.on_hang_up(LocalPeer::id_of(peer));
    });
  });
}

Device::~Device() {
  for (adapter::ShardIndex index = 0; index < adapter::kShardCount; ++index) {
    pins_.remove_engine(lanes_[index].shard().dma());
  }
}

XrcReceivers& Device::xrc() {
  std::call_once(xrc_once_, [this] {
    adapter::Platform& platform = *this;
    xrc_ = std::make_unique<XrcReceivers>(*this, platform, directory_, loop_);
  });
  return *xrc_;
}

Result<> Device::start() {
  if (has_started_) return {};
  install_fault_guard();
  SOFTHCA_TRY(loop_.open(
      [this] { log_.notice("cannot accept a local peer: there are too many open files"); }));
  SOFTHCA_TRY(progress_.start());
  has_started_ = true;
  const std::string name = directory_.names().for_new_control_socket();
  if (const auto listening = control_.listen(name); !listening) {
    log_.trace(describe(listening.error()));
  }
  return {};
}

Result<> Device::start_connections() {
  const NoCancel guard;
  // A listener opens no context until its first request has come.
  faults_.begin();
  if (const std::scoped_lock lock{commands_}; directory_.first_block() == 0) {
    const auto block = claim_block();
    SOFTHCA_TRY(block);
    spare_block_ = *block;
  }
  return connections_->start();
}

void Device::accept_ring(const Directory::Message& message) {
  if (message.body.size() != sizeof(adapter::ShardIndex)) return;
  if (message.enclosures.empty()) {
    return log_.notice("cannot accept a local peer's ring: there are too many open files");
  }
  auto ring = map_ring(message.enclosures.front());
  if (!ring) return log_.notice(describe(ring.error()));
  transport::RingReader reader{LocalPeer::id_of(message.sender), std::move(*ring)};
  const auto index = load_unaligned<adapter::ShardIndex>(message.body.data());
  Lane& lane = lanes_.use(index % adapter::kShardCount);
  const std::scoped_lock lock{lane};
  lane.driver().add_ring(std::move(reader));
}

transport::Counters Device::counters() {
  transport::Counters sum = network_.discards();
  lanes_.for_each_used([&](Lane& lane) {
    const std::scoped_lock lock{lane};
    sum += lane.shard().counters();
  });
  return sum;
}

void Device::prepare_for_exit() {
  lanes_.for_each_used([](Lane& lane) {
    const auto lock = lock_for_exit(lane);
    if (!lock) return;
    lane.flush();
    lane.driver().release_delayed_packets();
  });
  connections_->prepare_for_exit();
  log_.summarise();
}

void Device::finish_acknowledging() const {
  lanes_.for_each_used([](Lane& lane) { lane.wait_for_batch(); });
}

// ---- Contexts ----

Result<adapter::ContextId> Device::open(EventHandler on_event) {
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
  const auto context_id = execute({}, adapter::command::OpenContext{});
  if (!context_id) {
    driver_.detach(*incarnation);
    return context_id;
  }

  std::unique_lock lock{commands_};
  contexts_[*context_id] = {std::move(on_event), *incarnation};
  // With no thread the device can still be queried. What needs one will report the failure.
  (void)start();
  lock.unlock();
  carry_out_faults();
  return context_id;
}

Result<> Device::close(adapter::ContextId context_id) {
  const NoCancel guard;
  SOFTHCA_TRY(execute(context_id, adapter::command::CloseContext{}));
  std::unique_lock lock{commands_};
  const auto context = contexts_.extract(context_id);
  lock.unlock();
  if (context) driver_.detach(context.mapped().incarnation);
  return {};
}

// ---- The firmware's platform ----

transport::Shard& Device::lock_shard(adapter::ShardIndex index) {
  Lane& lane = lanes_.use(index);
  // What a peer sent before this command should meet the state before it, as on hardware.
  constexpr int kMostReads = 8;
  for (int read = 0; lane.uses_network() && read < kMostReads; ++read) {
    if (!network_.receive()) break;
  }
  lane.lock();
  lane.update_tap();
  lane.serve();
  lane.driver().batch().begin();
  return lane.shard();
}

void Device::unlock_shard(adapter::ShardIndex index) {
  Lane& lane = lanes_[index];
  lane.flush();
  lane.driver().batch().end();
  const bool has_work = lane.needs_watching() || lane.shard().deadline() != kNever;
  lane.unlock();
  if (has_work) progress_.unpark();
}

void Device::join_shards(adapter::ShardIndex a, adapter::ShardIndex b) {
  lanes_.use(a).join(lanes_.use(b));
}

Result<adapter::Block> Device::claim_block() {
  SOFTHCA_TRY(start());
  if (const auto spare = std::exchange(spare_block_, std::nullopt)) return *spare;
  return directory_.claim_block();
}

std::unique_ptr<transport::Region> Device::pin(std::uintptr_t address, std::uint64_t length,
                                               bool writable) {
  if (!is_accessible(reinterpret_cast<const void*>(address), length, writable)) return nullptr;
  return std::make_unique<PinnedRegion>(pins_, address, length);
}

std::optional<Gid> Device::gid(std::uint32_t index) {
  const auto entry = port_.entry(index);
  return entry ? std::optional{entry->gid} : std::nullopt;
}

Result<> Device::prepare_link(adapter::ShardIndex index, const wire::Path& path, Qpn peer) {
  const adapter::LockedShard shard{*this, index};
  return lanes_[index].prepare_link(path, peer);
}

void Device::clear_backlog() {
  guard_this_thread();
  network_.clear_backlog();
}

void Device::expect_datagrams() {
  if (!port_.hears_other_hosts() && settings_.link != LinkMode::kUdp) return;
  // Local senders can still reach the QP, and whoever sends to the network will be told.
  if (const auto opened = network_.open(); !opened) log_.trace(describe(opened.error()));
}

Result<> Device::join_group(const Gid& group, Qpn member) {
  return memberships_->join(group, member);
}

void Device::leave_group(const Gid& group, Qpn member) { memberships_->leave(group, member); }

}  // namespace softhca::runtime
