#pragma once

#include "core/base/bytes.hpp"

namespace softhca::transport {

/// A link's own way of copying a payload out of the program's memory, in the place of
/// guarded_copy().
class Copier {
 public:
  /// Returns false if it faulted. The same bytes may then arrive in some other way.
  [[nodiscard]] virtual bool copy(MutableBytes into, const std::uint8_t* from) = 0;

 protected:
  ~Copier() = default;
};

}  // namespace softhca::transport
