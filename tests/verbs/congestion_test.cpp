// Choosing and watching congestion control through softhcadv.h.
#include <softhcadv.h>

#include <cstdlib>

#include "fixture/fixture.hpp"

namespace softhca::test {
namespace {

constexpr std::array kOffered{SOFTHCADV_CC_DCQCN, SOFTHCADV_CC_LDCP, SOFTHCADV_CC_DIP,
                              SOFTHCADV_CC_SWIFT, SOFTHCADV_CC_NONE};

class Congestion : public testing::Test {
 protected:
  void SetUp() override {
    if (!softhcadv_is_supported()) GTEST_SKIP() << "this adapter is not softhca";
  }

  static ibv_qp* create_with(const Endpoint& like, std::uint32_t algorithm,
                             std::uint64_t mask = SOFTHCADV_QP_INIT_ATTR_CC) {
    ibv_qp_init_attr_ex wanted{.send_cq = like.send_cq.get(),
                               .recv_cq = like.receive_cq.get(),
                               .cap = like.granted,
                               .qp_type = like.options.type,
                               .comp_mask = IBV_QP_INIT_ATTR_PD,
                               .pd = like.device.pd()};
    const softhcadv_qp_init_attr extras{mask, algorithm};
    return softhcadv_create_qp(like.device.context(), &wanted, &extras);
  }

  static softhcadv_cc_state state_of(const Endpoint& endpoint) {
    softhcadv_cc_state state{};
    EXPECT_EQ(softhcadv_query_qp_cc(endpoint.qp.get(), &state), 0);
    return state;
  }
};

TEST_F(Congestion, TheDeviceListsItsAlgorithmsAndAQueuePairTakesTheDefault) {
  const Endpoint endpoint;
  softhcadv_device_attr offer{};
  ASSERT_EQ(softhcadv_query_device(endpoint.device.context(), &offer), 0);
  EXPECT_EQ(offer.cc_mask, 0b111011U);
  EXPECT_EQ(offer.default_cc, SOFTHCADV_CC_DCQCN);
  EXPECT_EQ(state_of(endpoint).cc, SOFTHCADV_CC_DCQCN);
}

TEST_F(Congestion, EachAlgorithmCarriesDataToAPeerThatUsesAnother) {
  const char* link = std::getenv("SOFTHCA_LINK");
  const bool is_udp = link != nullptr && std::string_view{link} == "udp";
  for (const softhcadv_cc algorithm : kOffered) {
    Endpoint a;
    Endpoint b;
    a.qp = own(create_with(a, algorithm));
    connect(a, b);
    expect_delivery(a, b);

    const softhcadv_cc_state state = state_of(a);
    EXPECT_EQ(state.cc, algorithm);
    EXPECT_EQ(state.is_active == 1, is_udp);
    EXPECT_EQ(state.window_packets >= 1, is_udp);
    EXPECT_EQ(state.rate_bps, 0U);
  }
}

TEST_F(Congestion, AnUnknownAlgorithmIsInvalidAndHc3IsUnsupported) {
  const Endpoint endpoint;
  for (const std::uint32_t unknown : {6U, 256U, 0xffff'ffffU}) {
    EXPECT_EQ(refusal(create_with(endpoint, unknown)), EINVAL);
  }
  EXPECT_EQ(refusal(create_with(endpoint, SOFTHCADV_CC_DCQCN, 2)), EINVAL);
  EXPECT_EQ(refusal(create_with(endpoint, 99, 0)), 0);
  EXPECT_EQ(refusal(create_with(endpoint, SOFTHCADV_CC_HC3)), EOPNOTSUPP);
}

TEST_F(Congestion, DatagramsUseOnlyDcqcnAndAWindowNeedsAcknowledgements) {
  const Endpoint datagrams{{.type = IBV_QPT_UD}};
  const Endpoint unreliable{{.type = IBV_QPT_UC}};
  for (const softhcadv_cc algorithm : kOffered) {
    const bool is_window = algorithm == SOFTHCADV_CC_LDCP || algorithm == SOFTHCADV_CC_SWIFT;
    EXPECT_EQ(refusal(create_with(datagrams, algorithm)),
              algorithm == SOFTHCADV_CC_DCQCN ? 0 : EOPNOTSUPP);
    EXPECT_EQ(refusal(create_with(unreliable, algorithm)), is_window ? EOPNOTSUPP : 0);
  }
}

}  // namespace
}  // namespace softhca::test
