// A fault rule: comma-separated words, of which one is an action and the rest are matchers.
// docs/faults.md is the reference.
#pragma once

#include <string>

#include "core/base/verbs.hpp"
#include "core/device/command_catalogue.hpp"
#include "core/faults/traffic.hpp"

namespace softhca::adapter {

enum class FaultAction : std::uint8_t {
  // What happens to a packet that is sent.
  kDrop,
  kReorder,
  kDuplicate,
  kCorrupt,
  kMark,
  kDelay,
  kRate,
  // What happens to a firmware command, a send request or a connection request.
  kCommand,
  kComplete,
  kCmReject,
  // What happens once.
  kQpError,
  kPortDown,
  kFatal,
  kDeviceRemoval,
};

/// A queue pair by its number, or by its place in the order of creation, counted from 1.
struct QpSelector {
  std::optional<Qpn> number;
  std::optional<std::uint32_t> ordinal;
};

struct FaultRule {
  /// As the user wrote it.
  std::string text;
  FaultAction action{};

  double probability = 1;
  /// Of a packet, or of a command's answer. A command that is never answered has the maximum.
  Duration delay{};
  double bits_per_second = 0;
  std::string_view command;
  const FirmwareStatus* command_status = nullptr;
  ibv_wc_status completion_status{};

  std::optional<Gid> peer;
  std::optional<OpcodeFilter> opcode;
  std::optional<QpSelector> qp;
  std::optional<std::string> device;
  std::optional<PortNumber> port;
  std::optional<std::uint64_t> nth;
  Duration after{};
  /// `for=`: how long the rule applies, or how long the port or the device stays away.
  std::optional<Duration> length;
  /// Whether a port that it takes down is down for the other processes of the fabric too.
  bool is_fabric_wide = false;

  PortSet ports() const { return port ? PortSet::of(*port) : PortSet::all(); }
  bool acts_on_packets() const { return action <= FaultAction::kRate; }
  bool happens_once() const { return action >= FaultAction::kQpError; }
};

std::vector<std::string_view> fault_action_names();
/// "the actions are drop, ..., and the other words are ..."
std::string describe_rule_words();

/// An error quotes the bad word and says what would do.
Parsed<FaultRule> parse_fault_rule(std::string_view text);

}  // namespace softhca::adapter
