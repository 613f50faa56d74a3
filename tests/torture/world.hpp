#pragma once

#include <deque>
#include <map>

#include "torture/network.hpp"

namespace softhca::torture {

class Endpoint;
struct Inbox;

/// What the parts of a run share. The seed decides its character before anything happens, so that
/// some runs are all of one kind, where a mixture would seldom get far.
struct World {
  explicit World(std::uint64_t seed);

  /// A `wr_id`. A receive has an inbox.
  std::uint64_t new_id(Inbox* inbox = nullptr) {
    inbox_by_id.push_back(inbox);
    return inbox_by_id.size() - 1;
  }

  Dice dice;
  sim::Scheduler scheduler;
  Network network;

  ibv_mtu port_mtu;
  /// Of every receive, and so the most that a message can rightly have.
  std::uint32_t receive_size;
  /// The chance of a deliberate mistake in a request.
  double clumsiness;
  /// Whether the programs stop, reset and destroy what is in use.
  bool is_restless;
  /// Whether other traffic fills the rings, and takes them round.
  bool crowds_rings;
  bool has_faults;
  bool uses_cm;

  std::vector<Inbox*> inbox_by_id{nullptr};
  /// The latest to have each QP number.
  std::map<std::uint32_t, Endpoint*> endpoint_by_number;
};

}  // namespace softhca::torture
