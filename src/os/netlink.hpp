// Questions to the kernel's routing and neighbour tables.
//
// libmnl would do the framing, but Debian has it only as a shared library. It would be loaded into
// every program beside any copy of the program's own, and callgrind counts 12% more instructions
// for loading the preload with it.
#pragma once

#include <functional>
#include <vector>

#include "core/base/bytes.hpp"
#include "core/errors/refusal.hpp"
#include "os/descriptor.hpp"

namespace softhca {

struct NetlinkAttribute {
  std::uint16_t type;
  Bytes value;
};

struct NetlinkRequest {
  std::uint16_t type;
  /// The structure that the type begins with, such as rtmsg. Each answer begins with one too.
  Bytes fixed;
  std::vector<NetlinkAttribute> attributes;
  /// Whether to list the whole table.
  bool is_dump = false;
};

struct NetlinkAnswer {
  Bytes fixed;
  Bytes attributes;

  /// Empty if there is no attribute of that type.
  Bytes find(std::uint16_t type) const;
  std::optional<std::uint32_t> find_number(std::uint16_t type) const;
};

/// Opens its socket on first use.
class NetlinkSocket {
 public:
  /// Calls `take` for the answer, or for each entry of a dump. Fails with the kernel's errno.
  Result<> ask(const NetlinkRequest& request,
               const std::function<void(const NetlinkAnswer&)>& take);

 private:
  Result<> send(const NetlinkRequest& request);

  Descriptor socket_;
  std::uint32_t sequence_ = 0;
};

}  // namespace softhca
