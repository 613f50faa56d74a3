#pragma once

#include <nlohmann/json_fwd.hpp>

#include "os/control_socket.hpp"
#include "runtime/cm/connection_service.hpp"
#include "runtime/device/device.hpp"

namespace softhca::runtime {

/// What a device tells `softhca ps`, `top`, `stat` and `fault`. Users' scripts rely on the names.
class StatusReport {
 public:
  StatusReport(Device& device, ConnectionService& connections, EventLoop& loop)
      : device_{device},
        connections_{connections},
        control_{loop, std::bind_front(&StatusReport::answer, this)} {}

  Result<> listen(const std::string& name) { return control_.listen(name); }

 private:
  std::string answer(std::string_view request, const ControlSocket::Foretell& foretell);
  nlohmann::ordered_json report_state();
  void report_objects(nlohmann::ordered_json& report);

  Device& device_;
  ConnectionService& connections_;
  ControlSocket control_;
  Instant opened_ = now();
};

}  // namespace softhca::runtime
