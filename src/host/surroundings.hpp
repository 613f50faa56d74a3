#pragma once

#include "base/settings.hpp"

namespace softhca::host {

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
};

}  // namespace softhca::host
