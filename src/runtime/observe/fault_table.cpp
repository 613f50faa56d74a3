#include "runtime/observe/fault_table.hpp"

#include <sys/file.h>

#include <algorithm>

#include "os/clock.hpp"
#include "os/descriptor.hpp"
#include "os/files.hpp"
#include "os/mapped_file.hpp"
#include "os/raw_call.hpp"
#include "os/socket_names.hpp"

namespace softhca::runtime {
namespace {

/// The rule's text follows, and then zeros up to the next header.
struct RecordHeader {
  std::uint32_t text_size;
  FaultTable::Audience audience;
  std::atomic<bool> is_removed;
  std::uint64_t id;
  Instant added;
  adapter::RuleCounts counts;
};

std::size_t record_size(std::size_t text_size) {
  constexpr std::size_t kAlignment = alignof(RecordHeader);
  return sizeof(RecordHeader) + (text_size + kAlignment - 1) / kAlignment * kAlignment;
}

}  // namespace

Parsed<adapter::FaultRule> FaultTable::Record::rule() const {
  using enum adapter::FaultAction;
  return adapter::parse_fault_rule(text).map([&](adapter::FaultRule parsed) {
    parsed.id = id;
    parsed.counts = counts;
    // Any other rule of --fault is each process's own.
    const bool is_about_host = parsed.action == kPartition || parsed.action == kHostDown;
    parsed.is_shared = audience == Audience::kEveryone
                           ? parsed.is_outage()
                           : audience == Audience::kOption && is_about_host;
    return parsed;
  });
}

std::optional<FaultTable> FaultTable::of_cluster() {
  const std::string directory = cluster_directory();
  return directory.empty() ? std::nullopt : std::optional{FaultTable{directory + "/faults"}};
}

Result<> FaultTable::create() const {
  const int file = raw_open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL);
  if (file < 0) return system_error("make the table of fault rules", -file);
  raw_call(SYS_close, file);
  return {};
}

Result<std::uint64_t> FaultTable::add(std::string_view text, Audience audience,
                                      std::optional<std::uint64_t> id) const {
  const auto lock = Descriptor::from(open, path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (!lock) return system_error("open the table of fault rules");
  raw_call_through_signals(SYS_flock, lock.get(), LOCK_EX);
  const RecordHeader header{.text_size = static_cast<std::uint32_t>(text.size()),
                            .audience = audience,
                            .id = id ? *id : records().size() + 1,
                            .added = now()};
  std::string record{reinterpret_cast<const char*>(&header), sizeof header};
  record.append(text).resize(record_size(text.size()));
  const int error = append_to_file(path_, record);
  // A child that another thread has forked meanwhile may share the lock.
  raw_call(SYS_flock, lock.get(), LOCK_UN);
  if (error != 0) return system_error("write to the table of fault rules", error);
  return header.id;
}

std::vector<FaultTable::Record> FaultTable::records() const {
  const std::span<char> mapped = map_whole_file(path_);
  const std::shared_ptr<char> file{mapped.data(), [mapped](char*) { unmap_file(mapped); }};
  std::vector<Record> all;
  for (std::size_t at = 0; at + sizeof(RecordHeader) <= mapped.size();) {
    auto* const header = reinterpret_cast<RecordHeader*>(file.get() + at);
    const std::uint32_t text_size = header->text_size;
    const char* const text = file.get() + at + sizeof(RecordHeader);
    at += record_size(text_size);
    // The last may still be on its way.
    if (at > mapped.size()) break;
    all.push_back({.id = header->id,
                   .audience = header->audience,
                   .added = header->added,
                   .text = {text, text_size},
                   .counts = {file, &header->counts},
                   .is_removed = {file, &header->is_removed}});
  }
  return all;
}

std::optional<FaultTable::Record> FaultTable::find(std::uint64_t id) const {
  const std::vector<Record> all = records();
  const auto found = std::ranges::find(all, id, &Record::id);
  return found != all.end() ? std::optional{*found} : std::nullopt;
}

adapter::HostNames cluster_host_names() {
  const std::string directory = cluster_directory();
  if (directory.empty()) return {};
  const auto text_of = [&](const char* name) {
    return read_file((directory + name).c_str()).value_or("");
  };
  return adapter::HostNames{text_of("/hosts"), text_of("/devices")};
}

}  // namespace softhca::runtime
