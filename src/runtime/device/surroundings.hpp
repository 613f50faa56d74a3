#pragma once

#include "config/settings.hpp"

namespace softhca::runtime {

class Capture;
class Faults;
class Log;
class Network;
class Port;
class Directory;

/// The parts of a device that its lanes share.
struct Surroundings {
  const Settings& settings;
  Log& log;
  Port& port;
  Directory& directory;
  Network& network;
  Faults& faults;
  Capture& capture;
};

}  // namespace softhca::runtime
