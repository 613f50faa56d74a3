#include "os/mappings.hpp"

#include <sys/ioctl.h>

#include <array>
#include <cinttypes>
#include <cstdio>
#include <span>

#include "os/raw_call.hpp"

namespace softhca {
namespace {

/// The argument of the PROCMAP_QUERY ioctl of Linux 6.11, which older headers lack.
struct MappingQuery {
  static constexpr std::uint64_t kReadable = 0x1;
  static constexpr std::uint64_t kWritable = 0x2;
  static constexpr std::uint64_t kShared = 0x8;
  static constexpr std::uint64_t kCoveringOrNext = 0x10;

  std::uint64_t size = sizeof(MappingQuery);
  std::uint64_t query_flags = kCoveringOrNext;
  std::uint64_t address = 0;
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t flags = 0;
  std::uint64_t page_size = 0;
  std::uint64_t file_offset = 0;
  std::uint64_t inode = 0;
  std::uint64_t unused[4] = {};
};
static_assert(sizeof(MappingQuery) == 104);
constexpr unsigned long kQueryMapping = _IOWR('f', 17, MappingQuery);

std::optional<Mapping> parse_mapping(const char* line) {
  Mapping mapping;
  std::array<char, 4> rights{};
  if (std::sscanf(line, "%" SCNxPTR "-%" SCNxPTR " %4c %*x %*x:%*x %" SCNu64, &mapping.pages.start,
                  &mapping.pages.end, rights.data(), &mapping.inode) != 4) {
    return std::nullopt;
  }
  mapping.is_readable = rights[0] == 'r';
  mapping.is_writable = rights[1] == 'w';
  mapping.is_shared = rights[3] == 's';
  return mapping;
}

}  // namespace

int open_mappings() { return raw_open("/proc/thread-self/maps"); }

Result<Mapping> query_mapping(int mappings, std::uintptr_t address) {
  MappingQuery query{.address = address};
  if (const long result = raw_call(SYS_ioctl, mappings, kQueryMapping, &query); result != 0) {
    return system_error("query a mapping", static_cast<int>(-result));
  }
  return Mapping{.pages = {query.start, query.end},
                 .is_readable = (query.flags & MappingQuery::kReadable) != 0,
                 .is_writable = (query.flags & MappingQuery::kWritable) != 0,
                 .is_shared = (query.flags & MappingQuery::kShared) != 0,
                 .inode = query.inode};
}

Mappings::~Mappings() {
  if (is_open()) raw_call(SYS_close, file_);
}

std::optional<Mapping> Mappings::at_or_after(std::uintptr_t address) const {
  const auto answer = query_mapping(file_, address);
  if (answer) return *answer;
  return answer.error().error == ENOENT ? std::nullopt : search_list(address);
}

std::optional<Mapping> Mappings::search_list(std::uintptr_t address) const {
  std::array<char, 1024> text{};
  // Only the start of a line matters. The rest is a path.
  std::array<char, 128> line{};
  std::size_t line_length = 0;
  raw_call(SYS_lseek, file_, 0, SEEK_SET);
  for (;;) {
    const long count = raw_call(SYS_read, file_, text.data(), text.size());
    if (count <= 0) return std::nullopt;
    for (const char character : std::span{text}.first(count)) {
      if (character != '\n') {
        if (line_length < line.size() - 1) line[line_length++] = character;
        continue;
      }
      line[line_length] = '\0';
      line_length = 0;
      const std::optional<Mapping> mapping = parse_mapping(line.data());
      if (mapping && mapping->pages.end > address) return mapping;
    }
  }
}

}  // namespace softhca
