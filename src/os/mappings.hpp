// What is mapped where in this process. Nothing here allocates, so it works inside malloc().
#pragma once

#include <optional>

#include "core/errors/refusal.hpp"
#include "os/descriptor_guards.hpp"
#include "os/page_range.hpp"

namespace softhca {

struct Mapping {
  PageRange pages;
  bool is_readable = false;
  bool is_writable = false;
  bool is_shared = false;
  /// 0 for anonymous private memory. A System V segment has its id here, which may be 0 too.
  std::uint64_t inode = 0;
};

/// Opens the file that describes the mappings. Returns a descriptor, or a negated error number.
int open_mappings();

/// The mapping that holds `address`, or else the next one. The error is ENOENT if there is neither,
/// and any other before Linux 6.11.
Result<Mapping> query_mapping(int mappings, std::uintptr_t address);

/// Answers on any kernel, by reading the list where it cannot ask.
class Mappings {
 public:
  Mappings() = default;
  Mappings(const Mappings&) = delete;
  Mappings& operator=(const Mappings&) = delete;
  ~Mappings();

  /// False without /proc, or with no descriptor to spare.
  bool is_open() const { return file_ >= 0; }
  std::optional<Mapping> at_or_after(std::uintptr_t address) const;

 private:
  std::optional<Mapping> search_list(std::uintptr_t address) const;

  OpeningGuard guard_;
  int file_ = open_mappings();
};

}  // namespace softhca
