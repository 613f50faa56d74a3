#pragma once

#include <map>

#include "core/device/commands.hpp"
#include "core/device/platform.hpp"
#include "core/device/profile.hpp"

namespace softhca::adapter {

/// Executes commands, one at a time, and owns the objects that they make. A command that is
/// refused changes nothing.
class Firmware {
 public:
  Firmware(Profile profile, Platform& platform, transport::KeyTable& keys);

  /// Parent domains go before the domains that they use.
  ~Firmware();

  const Profile& profile() const { return profile_; }

  // For those who look at the device, or break it, between commands.
  const ObjectTable<QpObject>& queue_pairs() const { return qps_; }
  const ObjectTable<CqObject>& completion_queues() const { return cqs_; }
  const ObjectTable<KeyObject>& regions() const { return regions_; }

  // firmware.cpp
  Result<ContextId> run(ContextId, const command::OpenContext&);
  Result<> run(ContextId context_id, const command::CloseContext&);
  Result<command::QueryCongestion::Reply> run(ContextId, const command::QueryCongestion&);
  Result<Handle> run(ContextId context_id, const command::AllocateDomain&);
  Result<> run(ContextId context_id, const command::FreeDomain& command);
  Result<Handle> run(ContextId context_id, const command::AllocateThreadDomain&);
  Result<> run(ContextId context_id, const command::FreeThreadDomain& command);
  Result<Handle> run(ContextId context_id, const command::AllocateParentDomain& command);
  Result<command::CreateAddress::Reply> run(ContextId context_id,
                                            const command::CreateAddress& command);
  Result<> run(ContextId context_id, const command::DestroyAddress& command);

  // firmware_memory.cpp
  Result<command::Created<KeyObject>> run(ContextId context_id,
                                          const command::RegisterRegion& command);
  Result<> run(ContextId context_id, const command::DeregisterRegion& command);
  Result<command::Created<KeyObject>> run(ContextId context_id,
                                          const command::RegisterNullRegion& command);
  Result<command::Created<KeyObject>> run(ContextId context_id,
                                          const command::RegisterDeviceMemory& command);
  Result<> run(ContextId context_id, const command::ReregisterRegion& command);
  Result<MutableBytes> run(ContextId context_id, const command::LocatePages& command);
  Result<command::Created<KeyObject>> run(ContextId context_id,
                                          const command::AllocateWindow& command);
  Result<> run(ContextId context_id, const command::FreeWindow& command);
  Result<command::Created<DeviceMemoryObject>> run(ContextId context_id,
                                                   const command::AllocateDeviceMemory& command);
  Result<> run(ContextId context_id, const command::FreeDeviceMemory& command);

  // firmware_xrc.cpp
  Result<Handle> run(ContextId context_id, const command::OpenXrcDomain& command);
  Result<> run(ContextId context_id, const command::CloseXrcDomain& command);

  // firmware_queues.cpp
  Result<command::Created<CqObject>> run(ContextId context_id, const command::CreateCq& command);
  /// Returns the new capacity.
  Result<std::uint32_t> run(ContextId context_id, const command::ResizeCq& command);
  Result<> run(ContextId context_id, const command::DestroyCq& command);
  Result<command::Created<SrqObject>> run(ContextId context_id, const command::CreateSrq& command);
  Result<ibv_srq_attr> run(ContextId context_id, const command::QuerySrq& command);
  Result<> run(ContextId context_id, const command::ArmSrq& command);
  Result<> run(ContextId context_id, const command::DestroySrq& command);
  Result<command::Created<QpObject>> run(ContextId context_id, const command::CreateQp& command);
  Result<> run(ContextId context_id, const command::ModifyQp& command);
  Result<ibv_qp_attr> run(ContextId context_id, const command::QueryQp& command);
  Result<transport::CongestionStatus> run(ContextId context_id,
                                          const command::QueryQpCongestion& command);
  Result<> run(ContextId context_id, const command::DestroyQp& command);
  Result<> run(ContextId context_id, const command::AttachToGroup& command);
  Result<> run(ContextId context_id, const command::DetachFromGroup& command);

 private:
  template <typename T>
  static command::Created<T> adopt(ObjectTable<T>& table, ContextId context_id,
                                   std::unique_ptr<T> object) {
    T* pointer = object.get();
    return {table.add(context_id, std::move(object)), pointer};
  }

  template <typename T>
  static Result<> destroy(ObjectTable<T>& table, ContextId context_id, Handle handle) {
    return table.find_unused(context_id, handle).map([&](T*) { table.erase(handle); });
  }

  Result<transport::Grant> check_grant(transport::Grant wanted, std::uintptr_t memory) const;
  Result<std::unique_ptr<transport::Region>> take_memory(const transport::Grant& grant,
                                                         std::uintptr_t memory);
  Result<std::uint64_t> bytes_to_lock(const transport::Grant& grant, std::uintptr_t memory,
                                      std::uint64_t released) const;
  Result<command::Created<KeyObject>> add_region(ContextId context_id, Handle domain,
                                                 transport::Grant grant,
                                                 std::unique_ptr<transport::Region> memory);
  Result<> remove_key(ObjectTable<KeyObject>& table, ContextId context_id, Handle handle);
  Result<> add_to_xrc_domain(ContextId context_id, SrqObject& srq,
                             const command::CreateSrq::Xrc& xrc);
  void remove_from_xrc_domain(SrqObject& srq);
  Result<command::Created<QpObject>> create_xrc_receiver(ContextId context_id,
                                                         const command::CreateQp& command);

  /// Returns once no shard is still in the middle of using a key that has been revoked.
  void wait_for_shards();
  ShardIndex gather_in_one_shard(std::initializer_list<SharedQueueObject*> queues);
  Result<Qpn> take_qp_number(ShardIndex shard);
  void detach(QpObject& object, Gid group);

  Profile profile_;
  Platform& platform_;
  transport::KeyTable& keys_;

  congestion::Engine congestion_{profile_.congestion};
  std::uint32_t contexts_opened_ = 0;
  QpNumbers qp_numbers_;
  std::array<std::uint32_t, kShardCount> queue_pairs_in_shard_{};
  std::map<Gid, std::uint32_t> group_sizes_;
  std::uint64_t device_memory_in_use_ = 0;
  std::uint64_t locked_bytes_ = 0;

  // Each table comes after those that its objects use.
  ObjectTable<ThreadDomainObject> thread_domains_{"thread domain", profile_.max_domains};
  ObjectTable<DomainObject> domains_{"protection domain", profile_.max_domains};
  ObjectTable<XrcDomainObject> xrc_domains_{"XRC domain", profile_.max_xrc_domains};
  ObjectTable<DeviceMemoryObject> device_memory_{"device memory", profile_.max_regions};
  ObjectTable<KeyObject> regions_{"memory region", profile_.max_regions};
  ObjectTable<KeyObject> windows_{"memory window", profile_.max_windows};
  ObjectTable<AddressObject> addresses_{"address handle", profile_.max_address_handles};
  ObjectTable<CqObject> cqs_{"CQ", profile_.max_completion_queues};
  ObjectTable<SrqObject> srqs_{"SRQ", profile_.max_shared_receive_queues};
  ObjectTable<QpObject> qps_{"QP", profile_.max_queue_pairs};
};

}  // namespace softhca::adapter
