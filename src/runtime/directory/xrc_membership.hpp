#pragma once

#include "core/transport/xrc/xrc_queue.hpp"
#include "runtime/directory/directory.hpp"

namespace softhca::runtime {

/// One opening of an XRC domain. A domain is named by a file, and exists while any process of the
/// fabric has it open. Each opening holds a name, so that death closes it too.
class XrcMembership {
 public:
  /// As ibv_open_xrcd(): `file` may be -1 for a domain that is not shared, and `flags` may have
  /// O_CREAT and O_EXCL.
  static Result<XrcMembership> open(const Directory& directory, int file, int flags);

  const transport::XrcDomain& domain() const { return domain_; }

 private:
  transport::XrcDomain domain_;
  Descriptor name_;
  /// Keeps the inode's number from passing to another file.
  Descriptor file_;
};

}  // namespace softhca::runtime
