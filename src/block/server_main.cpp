// The program behind `softhca block serve`. It is apart from the launcher because it links
// libibverbs. Its arguments are KEY=VALUE words.
#include <sys/resource.h>

#include <csignal>
#include <filesystem>

#include "block/control.hpp"
#include "block/report.hpp"
#include "block/session_handler.hpp"
#include "block/settings.hpp"
#include "block/status.hpp"
#include "core/base/words.hpp"

namespace softhca::block {
namespace {

ServeSettings read_settings(std::span<char*> words) {
  ServeSettings settings;
  for (const std::string_view word : words) {
    const std::size_t equals = word.find('=');
    if (equals == std::string_view::npos) {
      throw rtrs::Error{EINVAL, "this program is started by 'softhca block serve'"};
    }
    accepted(apply(settings, word.substr(0, equals), word.substr(equals + 1)));
  }
  accepted(check(settings));
  return settings;
}

std::unique_ptr<rtrs::Server> start_server(const ServeSettings& settings, Exports& exports) {
  rtrs::ServerOptions options = settings.transport;
  options.log = report_news;
  options.admit = [allowed = settings.allowed](const rtrs::Address& client) {
    return allowed.empty() ||
           std::ranges::any_of(allowed, [&](const Subnet& each) { return each.contains(client); });
  };
  const auto make_handler = [&exports](const std::string& session) {
    return std::make_unique<SessionHandler>(exports, session, report_news);
  };
  if (options.listen.empty()) {
    // RNBD has no authentication, so other hosts get in only when the user has said who or where.
    const bool is_local = settings.allowed.empty();
    options.listen = {rtrs::Address::parse(is_local ? "127.0.0.1" : "0.0.0.0", kDefaultPort),
                      rtrs::Address::parse(is_local ? "::1" : "::", kDefaultPort)};
    try {
      return std::make_unique<rtrs::Server>(options, make_handler);
    } catch (const rtrs::Error& error) {
      if (error.code() != EAFNOSUPPORT && error.code() != EADDRNOTAVAIL) throw;
      options.listen.pop_back();  // This host has no IPv6.
    }
  }
  return std::make_unique<rtrs::Server>(options, make_handler);
}

void announce(const ServeSettings& settings, const ServerStatus& status) {
  const auto join = [](const auto& items) {
    std::string text;
    for (const auto& item : items) text += (text.empty() ? "" : " and ") + item.to_string();
    return text;
  };
  const std::string rights = settings.read_only ? "read" : "read and write";
  std::string who = "clients from " + join(settings.allowed);
  if (settings.allowed.empty()) {
    who = settings.transport.listen.empty()
              ? "users of this host (--listen or --allow admits other hosts)"
              : "anyone who can reach that (--allow CIDR limits who)";
    const auto device = settings_from_environment(std::getenv);
    if (settings.transport.listen.empty() && device && device->link == LinkMode::kLocal) {
      who = "only this user (--listen or --allow admits others)";
    }
  }
  report_news("serving " + quote_word(status.directory) + " on " + join(status.addresses) + "; " +
              who + " can " + rights + " its disks");
}

void serve(const ServeSettings& settings) {
  sigset_t endings;
  sigemptyset(&endings);
  for (const int ending : {SIGINT, SIGTERM}) sigaddset(&endings, ending);
  pthread_sigmask(SIG_BLOCK, &endings, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // The client gets EFBIG instead.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }

  Exports exports{settings.directory, settings.read_only};
  const std::string directory = std::filesystem::canonical(settings.directory);
  const auto server = start_server(settings, exports);
  const auto status = [&] {
    return ServerStatus{directory, server->addresses(), server->sessions(), exports.uses()};
  };
  const ControlThread control{[&](const std::string& command, const std::string&) -> std::string {
    if (command == "text") return as_text(status());
    if (command == "json") return as_json(status());
    throw rtrs::Error{EINVAL, "a server has no command " + quote_word(command)};
  }};
  announce(settings, status());

  int ending = 0;
  sigwait(&endings, &ending);
  pthread_sigmask(SIG_UNBLOCK, &endings, nullptr);  // A second signal does not wait for a disk.
}

}  // namespace
}  // namespace softhca::block

int main(int argc, char** argv) {
  try {
    softhca::block::serve(softhca::block::read_settings({argv + std::min(argc, 1), argv + argc}));
    return 0;
  } catch (const std::exception& error) {
    softhca::block::report(error.what());
    return 1;
  }
}
