// The extended reliable connection service, within a process and across several.

#include <fcntl.h>
#include <sys/mman.h>

#include "fixture/fixture.hpp"

namespace softhca::test {
namespace {

struct CloseXrcDomain {
  void operator()(ibv_xrcd* domain) const { EXPECT_EQ(ibv_close_xrcd(domain), 0); }
};
using XrcDomain = std::unique_ptr<ibv_xrcd, CloseXrcDomain>;

XrcDomain open_domain(const Device& device, int file, int flags = O_CREAT) {
  ibv_xrcd_init_attr init{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, file, flags};
  return XrcDomain{ibv_open_xrcd(device.context(), &init)};
}

ibv_qp* try_open_qp(const XrcDomain& domain, std::uint32_t number) {
  ibv_qp_open_attr init{
      .comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
      .qp_num = number,
      .xrcd = domain.get(),
      .qp_type = IBV_QPT_XRC_RECV};
  return ibv_open_qp(domain->context, &init);
}

ibv_qp_state state_of(const Owned<ibv_qp>& qp) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr init{};
  must(ibv_query_qp(qp.get(), &attributes, IBV_QP_STATE, &init));
  return attributes.qp_state;
}

struct InboxAddress {
  std::uint32_t number;
  Remote buffer;
};

/// A shared receive queue in the domain of `file`, with a context and a buffer of its own.
struct Inbox {
  explicit Inbox(int file) : domain{open_domain(device, file)} {
    ibv_srq_init_attr_ex init{.attr = {.max_wr = 256, .max_sge = 1},
                              .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                           IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                              .srq_type = IBV_SRQT_XRC,
                              .pd = device.pd(),
                              .xrcd = domain.get(),
                              .cq = cq.get()};
    srq = own(ibv_create_srq_ex(device.context(), &init));
    must(ibv_get_srq_num(srq.get(), &address.number));
  }

  void receive(std::size_t offset, std::size_t size, std::uint64_t id = 0) const {
    ibv_sge into = buffer.sge(offset, size);
    ibv_recv_wr request{.wr_id = id, .sg_list = &into, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    must(ibv_post_srq_recv(srq.get(), &request, &refused));
  }

  Device device;
  Region buffer{device, 6 * kMiB};
  Cq cq{device, 256};
  XrcDomain domain;
  Owned<ibv_srq> srq;
  InboxAddress address{0, buffer.remote()};
};

/// A send QP that is connected to a receive QP, whose domain has one queue in this process.
struct Xrc : testing::Test {
  Xrc() {
    ibv_qp_init_attr_ex sending{.send_cq = sender.send_cq.get(),
                                .cap = sender.granted,
                                .qp_type = IBV_QPT_XRC_SEND,
                                .comp_mask = IBV_QP_INIT_ATTR_PD,
                                .pd = sender.device.pd()};
    sender.qp = own(ibv_create_qp_ex(sender.device.context(), &sending));
    ibv_qp_init_attr_ex receiving{
        .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = near.domain.get()};
    receiver.qp = own(ibv_create_qp_ex(near.device.context(), &receiving));
    connect(sender, receiver);
    fill(sender.buffer.bytes(0, kMiB), 1);
  }

  void post(std::uint32_t queue, const Work& work) const {
    ibv_send_wr request = work.request();
    request.qp_type.xrc.remote_srqn = queue;
    ibv_send_wr* refused = nullptr;
    must(ibv_post_send(sender.qp.get(), &request, &refused));
  }

  void run(std::uint32_t queue, const Work& work, ibv_wc_status status = IBV_WC_SUCCESS,
           Where where = Where::current()) const {
    post(queue, work);
    sender.send_cq.next(status, where);
  }

  /// Another process, with a queue in the domain. It sends the queue's address first.
  Peer far_inbox(const std::function<void(const Inbox&, const Mailbox&)>& body) const {
    return Peer::forked([&](const Mailbox& parent) {
      const Inbox far{file.get()};
      parent.send(far.address);
      body(far, parent);
      parent.wait_for_hangup();
    });
  }

  /// Writes, reads back and adds, through a queue's protection domain.
  void expect_one_sided_work(const InboxAddress& inbox) const {
    constexpr std::size_t kSize = 100'000;
    post(inbox.number, Write{sender.buffer.sge(0, kSize), inbox.buffer});
    post(inbox.number, Read{sender.buffer.sge(kSize, kSize), inbox.buffer});
    for (const std::size_t result : {2 * kSize, 2 * kSize + 8}) {
      post(inbox.number, FetchAdd{sender.buffer.sge(result, 8), inbox.buffer + kSize, 5});
    }
    for (int request = 0; request < 4; ++request) sender.send_cq.next();
    EXPECT_TRUE(same(sender.buffer.bytes(kSize, kSize), pattern(kSize, 1)));
    EXPECT_EQ(sender.buffer.word(2 * kSize), 0U);
    EXPECT_EQ(sender.buffer.word(2 * kSize + 8), 5U);
  }

  Descriptor file{memfd_create("xrc-domain", MFD_CLOEXEC)};
  Inbox near{file.get()};
  Endpoint sender{{.buffer_size = 6 * kMiB}};
  Endpoint receiver{near.device};
};

TEST_F(Xrc, EachSendLandsInTheQueueThatItNames) {
  const Inbox other{file.get()};
  for (const Inbox* inbox : std::array<const Inbox*, 2>{&near, &other}) {
    inbox->receive(0, 5000, 7);
    run(inbox->address.number, Send{sender.buffer.sge(0, 5000)});
    const ibv_wc received = inbox->cq.expect(7);
    EXPECT_EQ(received.byte_len, 5000U);
    EXPECT_EQ(received.qp_num, receiver.qp->qp_num);
    EXPECT_TRUE(same(inbox->buffer.bytes(0, 5000), pattern(5000, 1)));
  }
}

TEST_F(Xrc, AKeyMustBeOfTheNamedQueuesProtectionDomain) {
  const Inbox other{file.get()};
  expect_one_sided_work(near.address);
  run(other.address.number, Write{sender.buffer.sge(0, 8), near.address.buffer},
      IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Xrc, AQueueOfAnotherDomainIsOutOfReach) {
  const Inbox stranger{-1};
  stranger.receive(0, 8);
  run(stranger.address.number, Send{}, IBV_WC_REM_INV_RD_REQ_ERR);
  near.device.expect_event(IBV_EVENT_QP_REQ_ERR, receiver.qp.get());
  EXPECT_TRUE(stranger.cq.stays_empty());
}

TEST_F(Xrc, MessagesForTwoProcessesKeepTheirOrder) {
  static constexpr std::size_t kSize = 40'000;
  static constexpr std::size_t kCount = 20;
  const auto expect_messages = [](const Inbox& inbox) {
    // The first messages find no receive, and are tried again.
    for (std::size_t index = 0; index < kCount; ++index) inbox.receive(index * kSize, kSize, index);
    for (std::size_t index = 0; index < kCount; ++index) inbox.cq.expect(index);
    EXPECT_TRUE(same(inbox.buffer.bytes(0, kCount * kSize), pattern(kCount * kSize, 1)));
  };
  const Peer peer = far_inbox([&](const Inbox& far, const Mailbox& parent) {
    parent.meet();
    expect_messages(far);
  });
  const auto far = peer.receive<InboxAddress>();
  for (std::size_t index = 0; index < kCount; ++index) {
    for (const std::uint32_t queue : {far.number, near.address.number}) {
      post(queue, Send{sender.buffer.sge(index * kSize, kSize)});
    }
  }
  EXPECT_TRUE(sender.send_cq.stays_empty());
  peer.meet();
  expect_messages(near);
  for (std::size_t index = 0; index < 2 * kCount; ++index) sender.send_cq.next();
}

TEST_F(Xrc, OneSidedWorkReachesAnotherProcess) {
  const Peer peer = far_inbox([](auto&, auto&) {});
  const auto far = peer.receive<InboxAddress>();
  expect_one_sided_work(far);
  run(far.number, Read{sender.buffer.sge(0, 8), near.address.buffer}, IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Xrc, AMessageLongerThanTheBacklogWaitsForAStoppedProcess) {
  const Peer peer = far_inbox([](const Inbox& far, const Mailbox&) {
    far.receive(0, far.buffer.size());
    far.cq.next();
    EXPECT_TRUE(same(far.buffer.bytes(), pattern(far.buffer.size(), 1)));
  });
  const auto far = peer.receive<InboxAddress>();
  fill(sender.buffer.bytes(), 1);
  peer.stop();
  post(far.number, Send{sender.buffer.sge()});
  EXPECT_TRUE(sender.send_cq.stays_empty(50ms));
  peer.resume();
  sender.send_cq.next();
}

TEST_F(Xrc, AShortReceiveInAnotherProcessFailsAtBothEnds) {
  const Peer peer = far_inbox([](const Inbox& far, const Mailbox&) {
    far.receive(0, 10);
    far.cq.next(IBV_WC_LOC_LEN_ERR);
  });
  run(peer.receive<InboxAddress>().number, Send{sender.buffer.sge(0, 11)}, IBV_WC_REM_INV_REQ_ERR);
}

TEST_F(Xrc, TheDeathOfAQueuesProcessFailsItsRequests) {
  Peer peer = far_inbox([](auto&, auto&) {});
  const auto far = peer.receive<InboxAddress>();
  peer.stop();
  post(far.number, Send{});
  EXPECT_TRUE(sender.send_cq.stays_empty());
  peer.kill();
  sender.send_cq.next(IBV_WC_REM_INV_RD_REQ_ERR);
}

TEST_F(Xrc, AReceiveQpLastsWhileAnyProcessHoldsIt) {
  const std::uint32_t number = receiver.qp->qp_num;
  Peer peer = far_inbox([&](const Inbox& far, const Mailbox& parent) {
    const auto opened = own(try_open_qp(far.domain, number));
    EXPECT_EQ(state_of(opened), IBV_QPS_RTS);
    parent.meet();
    far.device.expect_event(IBV_EVENT_QP_ACCESS_ERR, opened.get());
    EXPECT_EQ(state_of(opened), IBV_QPS_ERR);
    ibv_qp_attr reset{.qp_state = IBV_QPS_RESET};
    must(ibv_modify_qp(opened.get(), &reset, IBV_QP_STATE));
    parent.meet();
    parent.wait_for_hangup();
  });
  const auto far = peer.receive<InboxAddress>();
  peer.meet();
  receiver.qp.reset();
  expect_one_sided_work(far);
  run(far.number, Write{sender.buffer.sge(0, 8), {}}, IBV_WC_REM_ACCESS_ERR);
  peer.meet();
  EXPECT_EQ(state_of(own(try_open_qp(near.domain, number))), IBV_QPS_RESET);

  peer.kill();
  EXPECT_TRUE(eventually([&] { return refusal(try_open_qp(near.domain, number)) == EINVAL; }));
}

TEST_F(Xrc, AReceiveQpOpensOnlyInItsOwnDomain) {
  EXPECT_EQ(refusal(try_open_qp(open_domain(near.device, -1), receiver.qp->qp_num)), EINVAL);
  const XrcDomain again = open_domain(near.device, file.get());
  const auto opened = own(try_open_qp(again, receiver.qp->qp_num));
  EXPECT_EQ(ibv_close_xrcd(again.get()), EBUSY);
}

TEST(XrcDomains, OneExistsWhileAnyProcessHasItOpen) {
  const Descriptor file{memfd_create("xrc-domain", MFD_CLOEXEC)};
  const Device device;
  EXPECT_EQ(open_domain(device, file.get(), 0), nullptr);
  Peer peer = Peer::forked([&](const Mailbox& parent) {
    const Device own_device;
    const XrcDomain domain = open_domain(own_device, file.get(), O_CREAT | O_EXCL);
    EXPECT_NE(domain, nullptr);
    parent.meet();
    parent.wait_for_hangup();
  });
  peer.meet();
  EXPECT_EQ(open_domain(device, file.get(), O_CREAT | O_EXCL), nullptr);
  EXPECT_NE(open_domain(device, file.get(), 0), nullptr);
  peer.kill();
  EXPECT_NE(open_domain(device, file.get(), O_CREAT | O_EXCL), nullptr);
}

}  // namespace
}  // namespace softhca::test
