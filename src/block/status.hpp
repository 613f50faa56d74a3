// What `softhca block status` shows of one process: a table, or one JSON object.
#pragma once

#include "block/exports.hpp"
#include "softhca/rtrs/client.hpp"
#include "softhca/rtrs/server.hpp"

namespace softhca::block {

struct MappingStatus {
  std::string disk;
  std::string nbd_socket;
  std::string session;
  AccessMode mode;
  std::uint64_t size;
  rtrs::Policy policy;
  std::vector<rtrs::ClientPathStatus> paths;
  /// Empty unless the mapping has stopped.
  std::string stop_reason;
};

struct ServerStatus {
  std::string directory;
  std::vector<rtrs::Address> addresses;
  std::vector<rtrs::SessionStatus> sessions;
  std::vector<Exports::Use> disks;
};

std::string as_text(const MappingStatus& status);
std::string as_json(const MappingStatus& status);
std::string as_text(const ServerStatus& status);
std::string as_json(const ServerStatus& status);

}  // namespace softhca::block
