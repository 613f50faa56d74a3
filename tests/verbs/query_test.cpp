#include "fixture/fixture.hpp"

namespace softhca::test {
namespace {

TEST(DeviceList, HoldsOneChannelAdapterNamedSofthca0) {
  int count = 0;
  ibv_device** const list = ibv_get_device_list(&count);
  ASSERT_NE(list, nullptr);
  ASSERT_EQ(count, 1);
  EXPECT_STREQ(ibv_get_device_name(list[0]), "softhca0");
  EXPECT_EQ(list[0]->node_type, IBV_NODE_CA);
  EXPECT_EQ(list[0]->transport_type, IBV_TRANSPORT_IB);
  EXPECT_EQ(list[1], nullptr);
  EXPECT_EQ(ibv_get_device_name(list[1]), nullptr);
  ibv_free_device_list(list);
}

TEST(DeviceList, AnOpenDeviceOutlivesTheList) {
  const Device device;
  EXPECT_STREQ(ibv_get_device_name(device.context()->device), "softhca0");
  EXPECT_GE(device.context()->num_comp_vectors, 1);
}

TEST(QueryDevice, TheGuidIsTheSameEverywhereOnAHost) {
  const Peer peer{[](const Mailbox& parent) { parent.send(Device{}.limits().node_guid); }};
  const Device device;
  const std::uint64_t guid = device.limits().node_guid;
  EXPECT_NE(guid, 0U);
  EXPECT_EQ(ibv_get_device_guid(device.context()->device), guid);
  EXPECT_EQ(peer.receive<std::uint64_t>(), guid);
}

TEST(QueryDevice, LimitsAreLargeEnoughForCommonMiddleware) {
  const ibv_device_attr limits = Device{}.limits();
  EXPECT_EQ(limits.phys_port_cnt, 1);
  EXPECT_GE(limits.max_qp, 2000);
  EXPECT_GE(limits.max_qp_wr, 4096);
  EXPECT_GE(limits.max_sge, 6);
  EXPECT_GE(limits.max_sge_rd, 6);
  EXPECT_GE(limits.max_cqe, 524288);
  EXPECT_GE(limits.max_mr_size, 1024 * kMiB);
  EXPECT_GE(limits.max_qp_rd_atom, 16);
  EXPECT_GE(limits.max_qp_init_rd_atom, 16);
  EXPECT_GE(limits.max_srq_wr, 4096);
  EXPECT_GT(limits.max_srq, 0);
  EXPECT_GT(limits.max_ah, 0);
  EXPECT_GT(limits.max_mcast_grp, 0);
  EXPECT_NE(limits.atomic_cap, IBV_ATOMIC_NONE);
  EXPECT_NE(limits.page_size_cap & kPage, 0U);
  EXPECT_NE(limits.device_cap_flags & IBV_DEVICE_RC_RNR_NAK_GEN, 0U);
}

TEST(QueryDevice, TheVendorIsNotOneThatProgramsTreatSpecially) {
  const std::uint32_t vendor = Device{}.limits().vendor_id;
  for (const std::uint32_t special : {0U, 0xffffffU, 0x02c9U}) EXPECT_NE(vendor, special);
}

TEST(QueryDevice, TheExtendedQueryAgreesWithThePlainOne) {
  const Device device;
  ibv_device_attr_ex extended{};
  ASSERT_EQ(ibv_query_device_ex(device.context(), nullptr, &extended), 0);
  EXPECT_EQ(extended.orig_attr.node_guid, device.limits().node_guid);
  EXPECT_EQ(extended.orig_attr.max_qp_wr, device.limits().max_qp_wr);
  EXPECT_STREQ(extended.orig_attr.fw_ver, device.limits().fw_ver);
  EXPECT_EQ(extended.phys_port_cnt_ex, 1U);
}

TEST(QueryPort, ThePortIsActiveEthernetWithNoLid) {
  constexpr std::uint8_t kLinkUp = 5;
  const ibv_port_attr port = Device{}.port();
  EXPECT_EQ(port.state, IBV_PORT_ACTIVE);
  EXPECT_EQ(port.phys_state, kLinkUp);
  EXPECT_EQ(port.link_layer, IBV_LINK_LAYER_ETHERNET);
  EXPECT_EQ(port.lid, 0);
  EXPECT_EQ(port.max_mtu, IBV_MTU_4096);
  EXPECT_EQ(port.active_mtu, IBV_MTU_4096);
  EXPECT_GE(port.max_msg_sz, 1024 * kMiB);
  EXPECT_GE(port.gid_tbl_len, 2);
  EXPECT_NE(port.active_width, 0);
  EXPECT_NE(port.active_speed, 0);
}

TEST(QueryPort, OtherPortNumbersAreRefused) {
  const Device device;
  for (const std::uint8_t number : {0, 2, 255}) {
    ibv_port_attr port{};
    ibv_gid gid{};
    std::uint16_t pkey = 0;
    EXPECT_EQ(ibv_query_port(device.context(), number, &port), EINVAL);
    EXPECT_NE(ibv_query_gid(device.context(), number, 0, &gid), 0);
    EXPECT_NE(ibv_query_pkey(device.context(), number, 0, &pkey), 0);
  }
}

TEST(QueryGid, TheFirstIsLinkLocalAndTheSecondIsTheIpv4Address) {
  const Device device;
  EXPECT_EQ(be64toh(device.gid(0).global.subnet_prefix), 0xfe80'0000'0000'0000);
  EXPECT_EQ(device.gid(1).global.subnet_prefix, 0U);
  EXPECT_EQ(be64toh(device.gid(1).global.interface_id), 0x0000'ffff'7f00'0001U);
}

TEST(QueryGid, TheTableAndItsEntriesAgreeAndAreRoceV2) {
  const Device device;
  std::vector<ibv_gid_entry> table(device.port().gid_tbl_len);
  const ssize_t count = ibv_query_gid_table(device.context(), table.data(), table.size(), 0);
  ASSERT_GE(count, 2);
  table.resize(count);
  for (const ibv_gid_entry& listed : table) {
    ibv_gid_entry entry{};
    ASSERT_EQ(ibv_query_gid_ex(device.context(), kPort, listed.gid_index, &entry, 0), 0);
    EXPECT_TRUE(same(entry.gid.raw, listed.gid.raw));
    EXPECT_TRUE(same(device.gid(static_cast<int>(listed.gid_index)).raw, listed.gid.raw));
    EXPECT_EQ(entry.gid_index, listed.gid_index);
    EXPECT_EQ(entry.port_num, kPort);
    EXPECT_EQ(entry.gid_type, IBV_GID_TYPE_ROCE_V2);
    EXPECT_NE(entry.ndev_ifindex, 0U);
  }
}

TEST(QueryGid, ATableThatDoesNotFitIsRefused) {
  ibv_gid_entry only{};
  EXPECT_EQ(ibv_query_gid_table(Device{}.context(), &only, 1, 0), -EINVAL);
}

TEST(QueryGid, AnUnusedEntryIsZeroAndOneBeyondTheTableIsRefused) {
  const Device device;
  const int length = device.port().gid_tbl_len;
  ibv_gid_entry entry{};
  EXPECT_TRUE(all_zero(device.gid(length - 1).raw));
  EXPECT_EQ(ibv_query_gid_ex(device.context(), kPort, length - 1, &entry, 0), ENODATA);
  EXPECT_EQ(ibv_query_gid_ex(device.context(), kPort, length, &entry, 0), EINVAL);
  EXPECT_NE(ibv_query_gid(device.context(), kPort, length, &entry.gid), 0);
  EXPECT_NE(ibv_query_gid(device.context(), kPort, -1, &entry.gid), 0);
}

TEST(QueryPkey, TheFirstIsTheDefaultPartition) {
  const Device device;
  std::uint16_t pkey = 0;
  ASSERT_EQ(ibv_query_pkey(device.context(), kPort, 0, &pkey), 0);
  EXPECT_EQ(pkey, 0xffff);
  EXPECT_EQ(ibv_get_pkey_index(device.context(), kPort, 0xffff), 0);
  EXPECT_EQ(ibv_get_pkey_index(device.context(), kPort, htons(0x8123)), -1);
  EXPECT_NE(ibv_query_pkey(device.context(), kPort, device.port().pkey_tbl_len, &pkey), 0);
}

}  // namespace
}  // namespace softhca::test
