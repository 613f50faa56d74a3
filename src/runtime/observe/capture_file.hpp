// A pcapng file to which several processes append, and which is whole whenever one is killed.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/base/bytes.hpp"
#include "core/errors/refusal.hpp"
#include "os/descriptor.hpp"
#include "os/files.hpp"

namespace softhca::runtime {

class CaptureFile {
 public:
  enum class Opening : std::uint8_t {
    kAppend,
    /// Empties the file, unless a process that is still running records in it.
    kStartAfresh,
  };
  static Result<CaptureFile> open(const std::string& path, Opening opening);

  /// Keeps other processes out. Everything below needs it.
  void lock() const;
  void unlock() const;

  /// Adds an Ethernet frame, with the present time. Returns false if the file has no room.
  bool append(Bytes frame, std::string_view comment);

  // The file has a table of what its writers send, so that a receiver that shares the file does
  // not record a packet a second time. Readers skip it.
  void note_sender(std::uint64_t fingerprint) const;
  bool has_sender(std::uint64_t fingerprint) const;

 private:
  explicit CaptureFile(Descriptor file) : file_{std::move(file)} {}

  Result<> prepare(Opening opening);
  bool write_across_pages(std::uint64_t start);

  Descriptor file_;
  std::uint64_t largest_size_ = largest_file_size();
  std::vector<std::uint8_t> blocks_;
};

}  // namespace softhca::runtime
