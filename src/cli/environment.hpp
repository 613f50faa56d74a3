#pragma once

#include <map>
#include <string>

namespace softhca::cli {

/// Values by the name of their option: {"--link", "udp"}.
using Choices = std::map<std::string, std::string>;

/// Values by the name of their variable.
using Environment = std::map<std::string, std::string>;

/// The variables that give a program the device. Settings in our own environment are kept, unless
/// `choices` overrides them. Throws a Failure if a setting of either kind is bad.
Environment device_environment(const Choices& choices);

}  // namespace softhca::cli
