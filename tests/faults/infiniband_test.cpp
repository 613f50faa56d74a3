// Ports whose link layer is InfiniBand. They are on the loopback, whose LID is 1.

#include "scene.hpp"

namespace softhca::test {
namespace {

void run_on_infiniband(const std::function<void()>& body, const char* mtu = "4096") {
  run_scene({{"SOFTHCA_FIRMWARE", "infiniband"}, {"SOFTHCA_MTU", mtu}}, body);
}

ibv_ah_attr route_by_lid(std::uint16_t lid, std::uint8_t service_level = 0) {
  return {.dlid = lid, .sl = service_level, .port_num = kPort};
}

ibv_ah_attr with_routing_header(ibv_ah_attr route, const ibv_gid& destination) {
  route.is_global = 1;
  route.grh = {.dgid = destination, .hop_limit = 1};
  return route;
}

/// Returns the error of the step to RTR.
int connect_along(Endpoint& from, const Endpoint& to, const ibv_ah_attr& route) {
  from.connect(to.address(), IBV_QPS_INIT);
  ibv_qp_attr values = from.attributes(IBV_QPS_RTR);
  values.ah_attr = route;
  const int error =
      from.try_modify(values, IBV_QP_STATE | required_attributes(from.options.type, IBV_QPS_RTR));
  if (error == 0) from.move_to(IBV_QPS_RTS);
  return error;
}

ibv_grh* routing_header_of(const Endpoint& receiver) {
  return reinterpret_cast<ibv_grh*>(receiver.buffer.bytes().data());
}

ibv_wc send_datagram(const Endpoint& from, const Endpoint& to, const ibv_ah_attr& route,
                     std::uint32_t qp_number) {
  const auto ah = make_ah(from.device, route);
  to.receive(to.buffer.sge());
  from.run(Send{from.buffer.sge(0, 8)}.to(ah.get(), qp_number, kQkey));
  return to.receive_cq.next();
}

/// Answers the datagram that `to` has just received.
void expect_a_way_back(const Endpoint& from, const Endpoint& to, ibv_wc received) {
  ibv_ah_attr back{};
  must(ibv_init_ah_from_wc(to.device.context(), kPort, &received, routing_header_of(to), &back));
  const ibv_wc answer = send_datagram(to, from, back, received.src_qp);
  EXPECT_EQ(answer.src_qp, to.qp->qp_num);
  EXPECT_EQ(answer.sl, received.sl);
  EXPECT_EQ(answer.wc_flags & IBV_WC_GRH, received.wc_flags & IBV_WC_GRH);
}

TEST(Infiniband, APortHasALidAndNeedsNoRoutingHeader) {
  run_on_infiniband([] {
    const Device device;
    const ibv_port_attr port = device.port();
    EXPECT_EQ(port.link_layer, IBV_LINK_LAYER_INFINIBAND);
    EXPECT_EQ(port.state, IBV_PORT_ACTIVE);
    EXPECT_EQ(port.lid, 1);
    EXPECT_EQ(port.flags & IBV_QPF_GRH_REQUIRED, 0);

    ibv_gid_entry entry{};
    must(ibv_query_gid_ex(device.context(), kPort, 0, &entry, 0));
    EXPECT_EQ(entry.gid_type, IBV_GID_TYPE_IB);
    EXPECT_EQ(be64toh(entry.gid.global.subnet_prefix), 0xfe80'0000'0000'0000);
  });
}

TEST(Infiniband, ALidAloneConnectsAtAnyPathMtu) {
  const auto body = [] {
    Endpoint a{{.mtu = IBV_MTU_4096}};
    Endpoint b{{.mtu = IBV_MTU_4096}};
    const std::uint16_t lid = a.device.port().lid;
    ASSERT_EQ(connect_along(a, b, route_by_lid(lid, 5)), 0);
    ASSERT_EQ(connect_along(b, a, route_by_lid(lid)), 0);
    EXPECT_EQ(a.query().ah_attr.is_global, 0);
    EXPECT_EQ(a.query().path_mtu, IBV_MTU_4096);

    fill(a.buffer.bytes(), 1);
    a.run(Write{a.buffer.sge(), a.peer.buffer});
    EXPECT_TRUE(same(b.buffer.bytes(), a.buffer.bytes()));
    b.receive(b.buffer.sge());
    a.run(Send{});
    const ibv_wc received = b.receive_cq.next();
    EXPECT_EQ(received.slid, lid);
    EXPECT_EQ(received.sl, 5);
  };
  run_on_infiniband(body);
  run_on_infiniband(body, "1024");
}

TEST(Infiniband, ADatagramHasARoutingHeaderOnlyIfItsSenderGaveOne) {
  run_on_infiniband([] {
    auto [a, b] = connected_pair({.type = IBV_QPT_UD});
    const ibv_ah_attr local = route_by_lid(b.device.port().lid, 9);
    ibv_wc received = send_datagram(a, b, local, b.qp->qp_num);
    EXPECT_EQ(received.wc_flags & IBV_WC_GRH, 0U);
    EXPECT_EQ(received.byte_len, kGrhSize + 8);
    EXPECT_EQ(received.slid, a.device.port().lid);
    EXPECT_EQ(received.sl, 9);
    expect_a_way_back(a, b, received);

    received = send_datagram(a, b, with_routing_header(local, b.device.gid(0)), b.qp->qp_num);
    EXPECT_NE(received.wc_flags & IBV_WC_GRH, 0U);
    EXPECT_EQ(routing_header_of(b)->next_hdr, 0x1b);
    EXPECT_TRUE(same(routing_header_of(b)->sgid.raw, a.device.gid(0).raw));
    EXPECT_TRUE(same(routing_header_of(b)->dgid.raw, b.device.gid(0).raw));
    expect_a_way_back(a, b, received);
  });
}

TEST(Infiniband, AGroupIsKnownByItsGid) {
  run_on_infiniband([] {
    constexpr std::uint16_t kGroupLid = 0xc001;
    constexpr std::uint32_t kEveryMember = 0xff'ffff;
    const ibv_gid joined{.raw = {0xff, 0x12, 0x40, 0x1b, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
    ibv_gid other = joined;
    other.raw[5] = 1;
    auto [a, b] = connected_pair({.type = IBV_QPT_UD});
    must(ibv_attach_mcast(b.qp.get(), &joined, kGroupLid));

    const ibv_ah_attr route = route_by_lid(kGroupLid, 3);
    const auto elsewhere = make_ah(a.device, with_routing_header(route, other));
    b.receive(b.buffer.sge());
    a.run(Send{}.to(elsewhere.get(), kEveryMember, kQkey));
    const ibv_wc received = send_datagram(a, b, with_routing_header(route, joined), kEveryMember);
    EXPECT_EQ(received.byte_len, kGrhSize + 8);
    EXPECT_EQ(received.slid, a.device.port().lid);
    EXPECT_TRUE(same(routing_header_of(b)->dgid.raw, joined.raw));
    expect_a_way_back(a, b, received);
    must(ibv_detach_mcast(b.qp.get(), &joined, kGroupLid));
  });
}

TEST(Infiniband, AnAddressThatNoPortCanHaveIsRefused) {
  run_on_infiniband([] {
    const Device device;
    for (ibv_ah_attr route : {route_by_lid(0), route_by_lid(0x8001), route_by_lid(0xc000),
                              route_by_lid(1, 16), with_routing_header(route_by_lid(1), {})}) {
      EXPECT_EQ(refusal(ibv_create_ah(device.pd(), &route)), EINVAL) << route.dlid;
    }
  });
}

TEST(Infiniband, ARocePortThatIsGivenALidSuggestsTheProfile) {
  const std::string log = run_scene({{"SOFTHCA_VERBOSE", "1"}}, [] {
    Endpoint a;
    EXPECT_EQ(connect_along(a, a, route_by_lid(1)), EINVAL);
  });
  EXPECT_TRUE(says(log, "is_global is 0[^\n]*--firmware infiniband"));
}

}  // namespace
}  // namespace softhca::test
