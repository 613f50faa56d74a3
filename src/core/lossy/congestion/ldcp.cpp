#include "core/lossy/congestion/ldcp.hpp"

namespace softhca::congestion {

Instant Ldcp::on_sent(Instant now, std::uint32_t /*bytes*/) {
  return now + spacing_for(window(), round_trip_);
}

void Ldcp::on_acknowledged(std::uint32_t packets, bool echoes_mark) {
  episode_.on_acknowledged(packets);
  if (echoes_mark) {
    // Each mark has an acknowledgement of its own, so any other packets in this one had none.
    peer_echoes_ = true;
    on_mark();
  } else if (window() >= 1) {
    resize(window() + packets * parameters_.ldcp_alpha / window());
  } else {
    resize(window() + parameters_.ldcp_gamma);
  }
}

void Ldcp::on_cnp(Instant /*now*/) {
  if (!peer_echoes_) on_mark();
}

void Ldcp::on_mark() {
  resize(window() >= 1 ? window() - parameters_.ldcp_beta : window() * parameters_.ldcp_eta);
}

void Ldcp::on_loss(const Loss& loss) {
  if (episode_.begin(loss)) resize(window() * parameters_.ldcp_eta);
}

void Ldcp::resize(double window) {
  set_window(std::clamp(window, parameters_.ldcp_gamma, largest_));
  set_paced(window < 1);
}

}  // namespace softhca::congestion
