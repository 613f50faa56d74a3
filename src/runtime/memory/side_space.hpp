#pragma once

#include "os/mappings.hpp"
#include "runtime/memory/mapping_change.hpp"

namespace softhca::runtime {

/// The addresses to which registered pages are set aside before the program gives them up. They lie
/// far from where the kernel puts new mappings, so that the program finds its holes where it left
/// them. Nothing here calls malloc().
class SideSpace {
 public:
  /// Pages of one mapping, and where they can be reached from now on.
  struct Kept {
    PageRange from;
    /// 0 if the pages could not be kept.
    std::uintptr_t to = 0;
    /// Whether the program's mapping has lost them already.
    bool is_moved = false;
    bool has_all_rights = false;
  };

  SideSpace();

  /// Keeps `pages` of `mapping` from `effect`. Absent if they can stay where they are.
  std::optional<Kept> keep(PageRange pages, const Mapping& mapping, MappingChange::Effect effect);
  /// The change has been made.
  static void commit(const Kept& kept);
  /// The change has failed, so the program must have what it had.
  static void undo(const Kept& kept);
  static void release(PageRange pages);

  /// Memory for our own use, which is never freed. Null if there is none.
  void* allocate(std::size_t size);

 private:
  std::uintptr_t map(PageRange like, int protection);
  std::uintptr_t remap(PageRange pages, std::uint64_t old_size, int flags);
  std::uintptr_t alias(PageRange pages);
  std::uintptr_t move(PageRange pages);
  std::uintptr_t copy(PageRange pages);

  PageRange space_;
  std::uintptr_t next_;
};

}  // namespace softhca::runtime
