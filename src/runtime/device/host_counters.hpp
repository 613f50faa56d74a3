#pragma once

#include <map>
#include <mutex>

#include "core/base/port_set.hpp"
#include "core/transport/counters.hpp"
#include "os/socket_names.hpp"

namespace softhca::runtime {

/// A device's counters, summed over the processes of the fabric on this host, past and present.
/// The data path counts only in its own process, which adds to the sums when another asks it to,
/// when it closes the device, and at exit.
class HostCounters {
 public:
  HostCounters(const SocketNames& names, std::string device)
      : names_{names}, device_{std::move(device)} {}

  /// `own` is all that this process has counted on the port.
  void publish(PortNumber port, const transport::Counters& own);
  /// Asks the other processes first. One that is stopped is left out until it goes on.
  transport::Counters read(PortNumber port, const transport::Counters& own);

 private:
  std::string row_name(PortNumber port) const;
  void ask_others_to_publish() const;

  const SocketNames& names_;
  std::string device_;

  std::mutex mutex_;
  std::map<PortNumber, transport::Counters> published_;
};

}  // namespace softhca::runtime
