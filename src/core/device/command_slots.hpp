#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace softhca::adapter {

/// Pairs the firmware's answers with the commands that wait for them. A token is not used again
/// for a long time, so the late answer to a command that timed out is not taken for another's.
class CommandSlots {
 public:
  using Token = std::uint16_t;

  Token take() {
    while (std::ranges::count(waiting_, next_) != 0) ++next_;
    waiting_.push_back(next_);
    return next_++;
  }

  /// Returns false, and changes nothing, if no command waits with that token.
  bool answer(Token token) { return std::erase(waiting_, token) != 0; }
  void abandon(Token token) { std::erase(waiting_, token); }

 private:
  Token next_ = 0;
  std::vector<Token> waiting_;
};

}  // namespace softhca::adapter
