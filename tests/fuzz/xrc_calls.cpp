// Another process of an XRC domain, which calls a running device and answers its calls with what
// the input says. Runs under `softhca run --link local`.
#include "runtime/xrc/xrc_calls.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <future>
#include <set>

#include "core/errors/catalogue.hpp"
#include "core/errors/causes.hpp"
#include "live_device.hpp"
#include "runtime/directory/rpc.hpp"
#include "runtime/ports/ingress.hpp"

namespace softhca::fuzz {
namespace {

using runtime::XrcCall;
using runtime::XrcCommand;
using runtime::XrcResponse;
using transport::XrcRequest;

/// What every input shares. A domain that has a file goes by the file's numbers.
struct XrcDevice {
  XrcDevice() {
    struct stat status{};
    FUZZ_CHECK(fstat(file.get(), &status) == 0);
    identity = {status.st_dev, status.st_ino};
    ibv_xrcd_init_attr wanted{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, file.get(),
                              O_CREAT};
    xrc_domain = ibv_open_xrcd(context, &wanted);
    FUZZ_CHECK(xrc_domain != nullptr);
  }

  std::unique_ptr<ibv_context*, void (*)(ibv_context**)> list{rdma_get_devices(nullptr),
                                                              rdma_free_devices};
  ibv_context* context = *list;
  rtrs::Owned<ibv_pd> domain = rtrs::own(ibv_alloc_pd(context), "allocate a domain");
  GuardedRegion region{domain.get()};
  Descriptor file{memfd_create("XRC domain", 0)};
  transport::XrcDomain identity;
  ibv_xrcd* xrc_domain = nullptr;
};

/// What each input gets afresh: a queue with receives, and a sender that is connected to a
/// receiver.
struct XrcObjects {
  static constexpr std::uint32_t kReceives = 4;

  explicit XrcObjects(const XrcDevice& device)
      : sent{rtrs::own(ibv_create_cq(device.context, 4, nullptr, nullptr, 0), "create a CQ")},
        received{rtrs::own(ibv_create_cq(device.context, 64, nullptr, nullptr, 0), "create a CQ")} {
    ibv_srq_init_attr_ex wanted{.attr{kReceives, 1},
                                .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                             IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                                .srq_type = IBV_SRQT_XRC,
                                .pd = device.domain.get(),
                                .xrcd = device.xrc_domain,
                                .cq = received.get()};
    queue = ibv_create_srq_ex(device.context, &wanted);
    FUZZ_CHECK(queue != nullptr && ibv_get_srq_num(queue, &queue_number) == 0);
    ibv_sge buffer = device.region.first(GuardedRegion::kSize);
    for (ibv_recv_wr receive{0, nullptr, &buffer, 1}; receive.wr_id < kReceives; ++receive.wr_id) {
      ibv_recv_wr* refused = nullptr;
      FUZZ_CHECK(ibv_post_srq_recv(queue, &receive, &refused) == 0);
    }

    ibv_qp_init_attr_ex sending{.send_cq = sent.get(),
                                .cap{.max_send_wr = 1, .max_send_sge = 1},
                                .qp_type = IBV_QPT_XRC_SEND,
                                .sq_sig_all = 1,
                                .comp_mask = IBV_QP_INIT_ATTR_PD,
                                .pd = device.domain.get()};
    ibv_qp_init_attr_ex receiving{
        .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = device.xrc_domain};
    sender = ibv_create_qp_ex(device.context, &sending);
    receiver = ibv_create_qp_ex(device.context, &receiving);
    FUZZ_CHECK(sender != nullptr && receiver != nullptr);
  }
  ~XrcObjects() {
    FUZZ_CHECK(ibv_destroy_qp(sender) == 0 && ibv_destroy_qp(receiver) == 0 &&
               ibv_destroy_srq(queue) == 0);
  }

  rtrs::Owned<ibv_cq> sent;
  rtrs::Owned<ibv_cq> received;
  ibv_srq* queue = nullptr;
  std::uint32_t queue_number = 0;
  ibv_qp* sender = nullptr;
  ibv_qp* receiver = nullptr;
};

int send_frame(const Descriptor& channel, runtime::Topic topic, Bytes body) {
  const runtime::FrameHeader header{topic};
  return send_message(channel, std::array{bytes_of(header), body});
}

/// The body of the next frame, if one has come and is about `topic`.
std::optional<Bytes> receive_frame(const Descriptor& channel, runtime::Topic topic,
                                   Buffer& buffer) {
  buffer.resize(sizeof(runtime::FrameHeader) + runtime::PeerChannel::kLongestBody);
  std::vector<Descriptor> ignored;
  Bytes frame = Bytes{buffer}.first(std::max(receive_message(channel, buffer, ignored), 0L));
  const auto header = runtime::take_front<runtime::FrameHeader>(frame);
  return header && header->topic == topic ? std::optional{frame} : std::nullopt;
}

class XrcCaller {
 public:
  XrcCaller(const XrcDevice& device, const XrcObjects& objects)
      : device_{device},
        objects_{objects},
        channel_{connect_to(name_of_block(adapter::block_of(Qpn{objects.queue_number})))} {}
  ~XrcCaller() { hang_up_and_wait(channel_); }

  /// Every call must be answered. The device's own calls, about a QP's events, are passed over.
  Bytes call(Bytes request) {
    FUZZ_CHECK(send_frame(channel_, runtime::Topic::kCall, request) == 0);
    while (true) {
      pollfd readable{.fd = channel_.get(), .events = POLLIN};
      poll(&readable, 1, -1);
      FUZZ_CHECK((readable.revents & POLLHUP) == 0);
      if (const auto answer = receive_frame(channel_, runtime::Topic::kAnswer, answer_))
        return *answer;
    }
  }

  // These two fill in the numbers that no fuzzer would guess.

  Bytes send_request(XrcRequest request, Bytes payload) {
    request.domain = device_.identity;
    request.header.xrc_srq = objects_.queue_number;
    request.header.remote_key = device_.region.key();
    return call(runtime::compose(payload, XrcCall::kRequest, runtime::Ingress{}, request));
  }

  void send_command(XrcCommand command) {
    command.domain = device_.identity;
    command.qp = Qpn{objects_.receiver->qp_num};
    call(runtime::compose({}, XrcCall::kQpCommand, command));
  }

 private:
  const XrcDevice& device_;
  const XrcObjects& objects_;
  Descriptor channel_;
  Buffer answer_;
};

/// Holds a block that no device takes, and answers the calls to it.
class XrcCallee {
 public:
  static constexpr adapter::Block kBlock = runtime::Directory::kSlotCount;
  static constexpr Qpn kObject = adapter::first_qpn(kBlock, 0);

  XrcCallee() { FUZZ_CHECK(listener_); }

  /// An empty answer is a hang-up.
  void answer_until(Input& input, const std::function<bool()>& is_done) {
    while (!is_done()) {
      if (!channel_) channel_ = accept_from(listener_);
      if (!channel_ || !receive_frame(channel_, runtime::Topic::kCall, request_)) {
        std::this_thread::yield();
      } else if (const Buffer answer = input.block(); answer.empty()) {
        channel_ = {};
      } else {
        send_frame(channel_, runtime::Topic::kAnswer, answer);
      }
    }
  }

 private:
  Descriptor listener_ = listen_at(name_of_block(kBlock));
  Descriptor channel_;
  Buffer request_;
};

/// The device sends a request for a queue of the callee's, and so forwards it.
void ask_for_requests(const XrcDevice& device, const XrcObjects& objects, XrcCallee& callee,
                      Input& input) {
  constexpr std::array kOpcodes{IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
                                IBV_WR_ATOMIC_FETCH_AND_ADD};
  connect_on_loopback(*objects.receiver, *objects.sender);
  connect_on_loopback(*objects.sender, *objects.receiver);
  const ibv_wr_opcode opcode = input.pick(kOpcodes);
  const std::uint32_t size = input.take<std::uint16_t>() % (GuardedRegion::kSize + 1);
  ibv_sge buffer = device.region.first(opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : size);
  ibv_send_wr request{.sg_list = &buffer, .num_sge = 1, .opcode = opcode};
  request.qp_type.xrc.remote_srqn = XrcCallee::kObject.value();
  ibv_send_wr* refused = nullptr;
  FUZZ_CHECK(ibv_post_send(objects.sender, &request, &refused) == 0);

  ibv_wc done{};
  callee.answer_until(input, [&] { return ibv_poll_cq(objects.sent.get(), 1, &done) == 1; });
  FUZZ_CHECK(done.status == IBV_WC_SUCCESS || find_in_catalogue(done.vendor_err) != nullptr);
}

/// The device opens a receive QP of the callee's, and so calls it with commands.
void ask_for_commands(const XrcDevice& device, XrcCallee& callee, Input& input) {
  const auto use = std::async(std::launch::async, [&] {
    ibv_qp_open_attr wanted{
        .comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
        .qp_num = XrcCallee::kObject.value(),
        .xrcd = device.xrc_domain,
        .qp_type = IBV_QPT_XRC_RECV};
    errno = 0;
    ibv_qp* const qp = ibv_open_qp(device.context, &wanted);
    if (qp == nullptr) return FUZZ_CHECK(errno > 0);
    ibv_qp_attr values{};
    ibv_qp_init_attr initial{};
    FUZZ_CHECK(ibv_query_qp(qp, &values, IBV_QP_STATE, &initial) >= 0);
    FUZZ_CHECK(ibv_destroy_qp(qp) == 0);
  });
  callee.answer_until(input, [&] { return use.wait_for(0s) == std::future_status::ready; });
}

XrcRequest request_of(wire::Operation operation, std::uint32_t length = 0) {
  return {.header{.opcode = {wire::Service::kXrc, operation}, .length = length}};
}

/// Uses up the receives that are left. Whatever became of the others, each must have completed.
void check_receives(const XrcDevice& device, const XrcObjects& objects) {
  XrcCaller caller{device, objects};
  for (std::uint32_t i = 0; i < XrcObjects::kReceives; ++i) {
    caller.send_request(request_of(wire::Operation::kSendOnly), {});
  }
  std::set<std::uint64_t> completed;
  for (ibv_wc done{}; ibv_poll_cq(objects.received.get(), 1, &done) == 1;) {
    FUZZ_CHECK(completed.insert(done.wr_id).second);
  }
  FUZZ_CHECK(completed.size() == XrcObjects::kReceives);
}

enum class XrcStep : std::uint8_t {
  kRequest,
  kCommand,
  kAnyCall,
  kAnswerRequests,
  kAnswerCommands,
  kCount,
};

void run_xrc_calls(Input& input) {
  static const XrcDevice kDevice;
  static XrcCallee callee;
  const XrcObjects objects{kDevice};
  static const DescriptorCount kDescriptors;

  for (XrcCaller caller{kDevice, objects}; !input.empty();) {
    switch (input.choose<XrcStep>()) {
      case XrcStep::kRequest: {
        auto request = input.take<XrcRequest>();
        caller.send_request(request, input.block());
        break;
      }
      case XrcStep::kCommand: caller.send_command(input.take<XrcCommand>()); break;
      case XrcStep::kAnswerRequests: ask_for_requests(kDevice, objects, callee, input); break;
      case XrcStep::kAnswerCommands: ask_for_commands(kDevice, callee, input); break;
      default: {
        const std::uint8_t call = input.byte();
        caller.call(runtime::compose(input.block(), call));
      }
    }
  }
  check_receives(kDevice, objects);
  FUZZ_CHECK(kDevice.region.has_intact_guards());
  FUZZ_CHECK(kDescriptors.has_hardly_grown());
}

Seeds xrc_calls_seeds() {
  using enum wire::Operation;
  const Buffer word(8, 1);
  Seeds seeds;
  for (const auto& operations :
       std::vector<std::vector<wire::Operation>>{{kSendFirst, kSendLast},
                                                 {kWriteFirst, kWriteLastImmediate},
                                                 {kReadRequest, kFetchAdd, kFlush, kAtomicWrite},
                                                 {kSendFirst, kWriteOnly},
                                                 {kWriteFirst, kSendLast}}) {
    Seed& seed = seeds.emplace_back();
    for (const wire::Operation operation : operations) {
      const XrcRequest request = request_of(operation, operation == kWriteFirst ? 16 : 8);
      seed.bytes(XrcStep::kRequest).put(request).block(word);
    }
  }

  using enum XrcCommand::Action;
  Seed& holder = seeds.emplace_back();
  for (const XrcCommand::Action action : {kOpen, kModify, kQuery, kRelease}) {
    const XrcCommand command{
        .action = action, .mask = IBV_QP_STATE, .attributes{.qp_state = IBV_QPS_ERR}};
    holder.bytes(XrcStep::kCommand).put(command);
  }
  holder.bytes(XrcStep::kAnyCall, XrcCall::kQpEvent).block(bytes_of(runtime::XrcEvent{}));

  constexpr auto kFatal = static_cast<std::uint32_t>(transport::Rejection::Fault::kAccess);
  for (const std::uint32_t number : {0U, cause::UnknownXrcQueue::kNumber, 0xbadU}) {
    const XrcResponse report{.cause = number, .fault = kFatal};
    for (int opcode = 0; opcode < 4; ++opcode) {
      Seed& seed = seeds.emplace_back().bytes(XrcStep::kAnswerRequests, opcode, word.size(), 0);
      seed.block(bytes_of(report)).block(runtime::compose(word, report));
    }
  }
  for (const std::uint64_t error : std::array<std::uint64_t, 3>{0, EINVAL, 1ULL << 32}) {
    const runtime::XrcCommandReport report{error};
    seeds.emplace_back().bytes(XrcStep::kAnswerCommands).block(bytes_of(report));
  }
  return seeds;
}

}  // namespace

Target xrc_calls() { return {"xrc_calls", run_xrc_calls, xrc_calls_seeds}; }

}  // namespace softhca::fuzz
