#include "runtime/directory/xrc_membership.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <thread>

#include <fmt/format.h>

#include "os/clock.hpp"
#include "os/random.hpp"
#include "os/raw_call.hpp"

namespace softhca::runtime {
namespace {

constexpr std::uint32_t kMostOpenings = 1024;

/// Lets one process at a time look at a domain's names.
Result<Descriptor> wait_for_turn(const std::string& name) {
  for (const Instant deadline = now() + 30s;; std::this_thread::sleep_for(1ms)) {
    if (Descriptor turn = hold_name(name)) return turn;
    if (errno != EADDRINUSE || now() > deadline) return system_error("open the XRC domain");
  }
}

/// Takes the first free name. Checks whether any is held, if that must or must not be so.
Result<Descriptor> take_opening(const std::string& prefix, std::optional<bool> must_exist) {
  Descriptor taken;
  bool exists = false;
  for (std::uint32_t index = 0; index < kMostOpenings; ++index) {
    Descriptor name = hold_name(prefix + std::to_string(index));
    if (!name && errno != EADDRINUSE) return system_error("open the XRC domain");
    exists |= !name;
    if (!taken) taken = std::move(name);
    if (taken && (exists || !must_exist)) break;
  }

  // Linux gives these two error numbers.
  if (must_exist == true && !exists) {
    return refuse(EAGAIN, refusal::BadValue{"oflags", 0, "the file has no domain; add O_CREAT"});
  }
  if (must_exist == false && exists) {
    return bad_value("oflags", O_CREAT | O_EXCL, "the file has a domain already");
  }
  if (!taken) return refuse(ENOMEM, refusal::TooMany{"opening of a domain", kMostOpenings});
  return taken;
}

}  // namespace

Result<XrcMembership> XrcMembership::open(const Directory& directory, int file, int flags) {
  XrcMembership membership;
  if (file == -1) {
    if ((flags & O_CREAT) == 0) return bad_value("oflags", flags, "with no file, give O_CREAT");
    membership.domain_ = {~std::uint64_t{0}, random_number()};
    return membership;
  }

  struct stat status{};
  if (fstat(file, &status) != 0) return system_error("examine the XRC domain's file");
  membership.domain_ = {status.st_dev, status.st_ino};
  const std::string prefix =
      directory.name_for(fmt::format("xrc/{:x}.{:x}/", status.st_dev, status.st_ino));

  std::optional<bool> must_exist;
  if ((flags & O_CREAT) == 0) {
    must_exist = true;
  } else if ((flags & O_EXCL) != 0) {
    must_exist = false;
  }
  const auto turn = wait_for_turn(prefix);
  SOFTHCA_TRY(turn);
  auto name = take_opening(prefix, must_exist);
  SOFTHCA_TRY(name);
  membership.name_ = std::move(*name);

  // Closing a duplicate of the descriptor would release the program's locks on the file.
  const std::string path = fmt::format("/proc/self/fd/{}", file);
  membership.file_ = Descriptor{
      static_cast<int>(raw_call(SYS_openat, AT_FDCWD, path.c_str(), O_PATH | O_CLOEXEC))};
  return membership;
}

}  // namespace softhca::runtime
