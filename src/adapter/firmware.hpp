#pragma once

#include <map>

#include "adapter/commands.hpp"
#include "adapter/platform.hpp"
#include "adapter/profile.hpp"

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
  Result<Session> run(Session, const command::OpenSession&);
  Result<> run(Session session, const command::CloseSession&);
  Result<command::QueryCongestion::Reply> run(Session, const command::QueryCongestion&);
  Result<Handle> run(Session session, const command::AllocateDomain&);
  Result<> run(Session session, const command::FreeDomain& command);
  Result<Handle> run(Session session, const command::AllocateThreadDomain&);
  Result<> run(Session session, const command::FreeThreadDomain& command);
  Result<Handle> run(Session session, const command::AllocateParentDomain& command);
  Result<command::CreateAddress::Reply> run(Session session, const command::CreateAddress& command);
  Result<> run(Session session, const command::DestroyAddress& command);

  // firmware_memory.cpp
  Result<command::Created<KeyObject>> run(Session session, const command::RegisterRegion& command);
  Result<> run(Session session, const command::DeregisterRegion& command);
  Result<command::Created<KeyObject>> run(Session session,
                                          const command::RegisterNullRegion& command);
  Result<command::Created<KeyObject>> run(Session session,
                                          const command::RegisterDeviceMemory& command);
  Result<> run(Session session, const command::ReregisterRegion& command);
  Result<MutableBytes> run(Session session, const command::LocatePages& command);
  Result<command::Created<KeyObject>> run(Session session, const command::AllocateWindow& command);
  Result<> run(Session session, const command::FreeWindow& command);
  Result<command::Created<DeviceMemoryObject>> run(Session session,
                                                   const command::AllocateDeviceMemory& command);
  Result<> run(Session session, const command::FreeDeviceMemory& command);

  // firmware_xrc.cpp
  Result<Handle> run(Session session, const command::OpenXrcDomain& command);
  Result<> run(Session session, const command::CloseXrcDomain& command);

  // firmware_queues.cpp
  Result<command::Created<CqObject>> run(Session session, const command::CreateCq& command);
  /// Returns the new capacity.
  Result<std::uint32_t> run(Session session, const command::ResizeCq& command);
  Result<> run(Session session, const command::DestroyCq& command);
  Result<command::Created<SrqObject>> run(Session session, const command::CreateSrq& command);
  Result<ibv_srq_attr> run(Session session, const command::QuerySrq& command);
  Result<> run(Session session, const command::ArmSrq& command);
  Result<> run(Session session, const command::DestroySrq& command);
  Result<command::Created<QpObject>> run(Session session, const command::CreateQp& command);
  Result<> run(Session session, const command::ModifyQp& command);
  Result<ibv_qp_attr> run(Session session, const command::QueryQp& command);
  Result<transport::CongestionStatus> run(Session session,
                                          const command::QueryQpCongestion& command);
  Result<> run(Session session, const command::DestroyQp& command);
  Result<> run(Session session, const command::AttachToGroup& command);
  Result<> run(Session session, const command::DetachFromGroup& command);

 private:
  template <typename T>
  static command::Created<T> adopt(ObjectTable<T>& table, Session session,
                                   std::unique_ptr<T> object) {
    T* pointer = object.get();
    return {table.add(session, std::move(object)), pointer};
  }

  template <typename T>
  static Result<> destroy(ObjectTable<T>& table, Session session, Handle handle) {
    return table.find_unused(session, handle).map([&](T*) { table.erase(handle); });
  }

  Result<transport::Grant> check_grant(transport::Grant wanted, std::uintptr_t memory) const;
  Result<std::unique_ptr<transport::Region>> take_memory(const transport::Grant& grant,
                                                         std::uintptr_t memory);
  Result<std::uint64_t> bytes_to_lock(const transport::Grant& grant, std::uintptr_t memory,
                                      std::uint64_t released) const;
  Result<command::Created<KeyObject>> add_region(Session session, Handle domain,
                                                 transport::Grant grant,
                                                 std::unique_ptr<transport::Region> memory);
  Result<> remove_key(ObjectTable<KeyObject>& table, Session session, Handle handle);
  Result<> add_to_xrc_domain(Session session, SrqObject& srq, const command::CreateSrq::Xrc& xrc);
  void remove_from_xrc_domain(SrqObject& srq);
  Result<command::Created<QpObject>> create_xrc_receiver(Session session,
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
  std::uint32_t sessions_opened_ = 0;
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
