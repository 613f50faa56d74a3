// How `softhca ps`, `top`, `stat` and `fault` reach a running process. A request is one line of
// text. Its answer is a JSON object, in replies that each hold a ControlReply and a piece of it.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "os/event_loop.hpp"

namespace softhca::runtime {

namespace control_request {
inline constexpr std::string_view kCounters = "counters";
inline constexpr std::string_view kObjects = "objects";
/// The rule follows.
inline constexpr std::string_view kAddFault = "add-fault ";
inline constexpr std::string_view kClearFaults = "clear-faults";
}  // namespace control_request

/// Says whether a piece ends an answer, and of which kind. A provisional answer stands if no final
/// one follows: the request may end the process.
enum class ControlReply : std::uint8_t { kFinal, kProvisional, kMoreFollows };

/// A reply fits the smallest buffer that a socket can have.
inline constexpr std::size_t kLongestControlPiece = 4096;

class ControlSocket {
 public:
  using Foretell = std::function<void(const std::string& provisional_answer)>;
  using Answerer = std::function<std::string(std::string_view request, const Foretell&)>;

  /// Each request is answered on a thread of its own, so that no packet waits for it.
  ControlSocket(EventLoop& loop, Answerer answerer) : loop_{loop}, answerer_{std::move(answerer)} {}

  Result<> listen(const std::string& name);

 private:
  void serve(const Descriptor& connection) const;

  EventLoop& loop_;
  Answerer answerer_;
  Descriptor listener_;
};

}  // namespace softhca::runtime
