// LDCP: Dai et al., draft-dai-tsvwg-pfc-free-congestion-control-01.
#pragma once

#include "core/lossy/congestion/controller.hpp"
#include "core/lossy/congestion/parameters.hpp"

namespace softhca::congestion {

/// A window that moves a little with every acknowledgement: down if it echoes a mark, else up.
/// With a peer that echoes none, each CNP counts as one mark.
class Ldcp final : public Controller {
 public:
  Ldcp(const Parameters& parameters, WindowRange range)
      : Controller(range.initial), parameters_{parameters}, largest_(range.largest) {}

  bool uses_marks() const override { return true; }
  bool wants_every_acknowledgement() const override { return true; }

  Instant on_sent(Instant now, std::uint32_t bytes) override;
  void on_round_trip(Instant /*now*/, Duration time) override { round_trip_ = time; }
  void on_acknowledged(std::uint32_t packets, bool echoes_mark) override;
  void on_cnp(Instant now) override;
  void on_loss(const Loss& loss) override;

 private:
  void on_mark();
  void resize(double window);

  const Parameters& parameters_;
  double largest_;
  Duration round_trip_{};
  bool peer_echoes_ = false;
  LossEpisode episode_;
};

}  // namespace softhca::congestion
