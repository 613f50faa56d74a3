#pragma once

#include "base/settings.hpp"

namespace softhca::host {

class Capture;
class Faults;
class Log;
class Network;
class Port;
class Switchboard;

/// The parts of a device that its lanes share.
struct Surroundings {
  const Settings& settings;
  Log& log;
  Port& port;
  Switchboard& switchboard;
  Network& network;
  Faults& faults;
  Capture& capture;
};

}  // namespace softhca::host
