// Both ends of a connection in one thread, for bench/instructions to count what a message takes.
//
// Usage: one_thread send|write|read|atomic MESSAGES ROUNDS
#include <map>
#include <string_view>

#include "endpoint.hpp"

namespace {

inline void await_one(ibv_cq* cq, ibv_wc& completion) {
  while (ibv_poll_cq(cq, 1, &completion) == 0) {
  }
  bench::check(completion.status == IBV_WC_SUCCESS, "a request");
}

}  // namespace

/// Only this is counted. Each request has 8 bytes that are not inline, and is signalled.
extern "C" [[gnu::noinline]] void counted_messages(long count, ibv_qp* from, ibv_send_wr* request,
                                                   ibv_qp* to, ibv_recv_wr* receive) {
  ibv_send_wr* refused_request = nullptr;
  ibv_recv_wr* refused_receive = nullptr;
  ibv_wc completion;
  ibv_cq* const sends = from->send_cq;
  ibv_cq* const receives = to->recv_cq;
  if (request->opcode == IBV_WR_SEND) {
    for (; count > 0; --count) {
      bench::check(ibv_post_recv(to, receive, &refused_receive) == 0, "ibv_post_recv");
      bench::check(ibv_post_send(from, request, &refused_request) == 0, "ibv_post_send");
      await_one(receives, completion);
      await_one(sends, completion);
    }
  }
  for (; count > 0; --count) {
    bench::check(ibv_post_send(from, request, &refused_request) == 0, "ibv_post_send");
    ibv_poll_cq(receives, 1, &completion);
    await_one(sends, completion);
  }
}

int main(int argc, char** argv) {
  const std::map<std::string_view, ibv_wr_opcode> opcodes{{"send", IBV_WR_SEND},
                                                          {"write", IBV_WR_RDMA_WRITE},
                                                          {"read", IBV_WR_RDMA_READ},
                                                          {"atomic", IBV_WR_ATOMIC_FETCH_AND_ADD}};
  if (argc != 4 || !opcodes.contains(argv[1])) {
    std::fputs("Usage: one_thread send|write|read|atomic MESSAGES ROUNDS\n", stderr);
    return 2;
  }

  const bench::Endpoint sender;
  const bench::Endpoint receiver{sender, 1024};
  const auto [from, to] = sender.connect(receiver);
  ibv_sge source = sender.first_word();
  ibv_sge target = receiver.first_word();
  ibv_recv_wr receive{.sg_list = &target, .num_sge = 1};
  ibv_send_wr request{.sg_list = &source,
                      .num_sge = 1,
                      .opcode = opcodes.at(argv[1]),
                      .send_flags = IBV_SEND_SIGNALED,
                      .wr = {.rdma = {from.peer.buffer, from.peer.key}}};
  if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
    request.wr.atomic = {from.peer.buffer, 1, 0, from.peer.key};
  for (long round = std::atol(argv[3]); round > 0; --round) {
    // These show the device that the program polls. It would otherwise have its own thread do some
    // of the work, which callgrind would not count.
    for (int poll = 0; poll < 16; ++poll)
      bench::check(sender.poll() + receiver.poll() == 0, "a poll");
    counted_messages(std::atol(argv[2]), from.qp, &request, to.qp, &receive);
  }
}
