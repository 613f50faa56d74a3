#include "block/mapped_disk.hpp"

#include <climits>
#include <filesystem>
#include <random>

#include "block/status.hpp"
#include "core/base/words.hpp"

namespace softhca::block {
namespace {

MapSettings with_session_name(MapSettings settings) {
  if (!settings.transport.session_name.empty()) return settings;
  char host[HOST_NAME_MAX + 1] = "";
  gethostname(host, HOST_NAME_MAX);
  const std::string_view name = host;
  settings.transport.session_name = std::string{name.substr(0, name.find_first_of("./"))} + "-" +
                                    std::to_string(getpid()) + "-" +
                                    std::to_string(std::random_device{}() % 1'000'000);
  return settings;
}

}  // namespace

MappedDisk::MappedDisk(MapSettings settings, rtrs::Log on_stop)
    : settings_{with_session_name(std::move(settings))},
      disk_{settings_, std::move(on_stop)},
      control_{std::bind_front(&MappedDisk::respond, this)} {}

template <typename Whole, typename Part>
int MappedDisk::split(std::uint64_t offset, std::uint64_t length, Whole whole, Part part) const {
  const std::uint64_t block = disk_.block_size();
  const std::uint64_t head = std::min(length, -offset % block);
  const std::uint64_t tail = (length - head) % block;
  int error = head > 0 ? part(offset, head) : 0;
  if (error == 0 && length > head + tail) error = whole(offset + head, length - head - tail);
  return error == 0 && tail > 0 ? part(offset + length - tail, tail) : error;
}

int MappedDisk::read(rtrs::MutableBytes data, std::uint64_t offset) {
  const auto whole = [&](std::uint64_t start, std::uint64_t length) {
    return disk_.read(data.subspan(start - offset, length), start);
  };
  const auto part = [&](std::uint64_t start, std::uint64_t length) {
    std::vector<std::uint8_t> block(disk_.block_size());
    const std::size_t inside = start % block.size();
    const int error = disk_.read(block, start - inside);
    std::copy_n(&block[inside], length, &data[start - offset]);
    return error;
  };
  return split(offset, data.size(), whole, part);
}

int MappedDisk::apply(const Change& change) {
  const auto whole = [&](std::uint64_t start, std::uint64_t length) {
    const RangeLock::Guard alone{changing_, start, length};
    return disk_.apply(change.part(start, length));
  };
  const auto part = [&](std::uint64_t start, std::uint64_t length) {
    return change.operation == Operation::kDiscard ? 0 : patch(change.part(start, length));
  };
  return split(change.offset, change.length, whole, part);
}

int MappedDisk::patch(const Change& change) {
  std::vector<std::uint8_t> block(disk_.block_size());
  const std::size_t inside = change.offset % block.size();
  const std::uint64_t start = change.offset - inside;
  const RangeLock::Guard alone{changing_, start, block.size()};
  if (const int error = disk_.read(block, start)) return error;
  if (change.operation == Operation::kWrite) {
    std::ranges::copy(change.data, &block[inside]);
  } else {
    std::fill_n(&block[inside], change.length, 0);
  }
  return disk_.apply({Operation::kWrite, start, block.size(), change.flags & Io::kFua, block});
}

std::string MappedDisk::respond(const std::string& command, const std::string& argument) {
  rtrs::Client& transport = disk_.transport();
  if (command == "text" || command == "json") {
    const MappingStatus status{
        settings_.disk,    settings_.nbd_socket, settings_.transport.session_name,
        disk_.mode(),      disk_.size(),         transport.policy(),
        transport.paths(), disk_.stop_reason()};
    return command == "text" ? as_text(status) : as_json(status);
  }
  if (command == "is-named") {
    return argument == settings_.disk || argument == settings_.transport.session_name ? "yes" : "";
  }
  if (command == "is-at") {
    std::error_code ignored;
    const auto ours = std::filesystem::canonical(settings_.nbd_socket, ignored);
    return !ours.empty() && ours == argument ? "yes" : "";
  }
  if (command == "add-path") {
    transport.add_path(accepted(parse_path(argument)));
  } else if (command == "remove-path") {
    transport.remove_path(accepted(parse_path(argument)));
  } else if (command == "policy") {
    transport.set_policy(accepted(parse_policy_word(argument)));
  } else {
    throw rtrs::Error{EINVAL, "a mapping has no command " + quote_word(command)};
  }
  return "";
}

}  // namespace softhca::block
