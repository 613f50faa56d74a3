#pragma once

#include <map>

#include "block/exports.hpp"
#include "softhca/rtrs/server.hpp"

namespace softhca::block {

/// Answers the RNBD requests of one session.
class SessionHandler final : public rtrs::Handler {
 public:
  SessionHandler(Exports& exports, std::string session, rtrs::Log log)
      : exports_{exports}, session_{std::move(session)}, log_{std::move(log)} {}

  int handle(const rtrs::IncomingRequest& request) override;

 private:
  struct Opened {
    std::string name;
    std::shared_ptr<Disk> disk;
  };

  int answer(const Hello& hello, const rtrs::IncomingRequest& request);
  int answer(const Open& open, const rtrs::IncomingRequest& request);
  int answer(const Io& io, const rtrs::IncomingRequest& request);
  int answer(const Close& close, const rtrs::IncomingRequest& request);
  void log(const std::string& news) const;

  Exports& exports_;
  std::string session_;
  rtrs::Log log_;

  std::mutex mutex_;
  std::map<std::uint32_t, Opened> disks_;
  /// Numbers are not reused, so a request for a disk that was closed cannot reach another.
  std::uint32_t next_number_ = 0;
  std::atomic<int> last_io_error_ = 0;
};

}  // namespace softhca::block
