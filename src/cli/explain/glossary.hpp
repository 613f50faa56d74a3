// Every code that `softhca explain` knows, and that docs/errors.md lists.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace softhca::cli {

enum class CodeKind {
  kCause,
  kCompletion,
  kMlx5,
  kRejection,
  kFirmware,
  kErrno,
  kEvent,
  kCmEvent,
  kCommand
};

struct Term {
  CodeKind kind;
  /// Absent for a command, which is known by its name.
  std::optional<std::uint32_t> number;
  std::string name;
  std::string meaning;
  std::string advice;
  /// What libraries print for it, such as "transport retry counter exceeded".
  std::string phrase;
};

/// By kind, and then by number.
const std::vector<Term>& glossary();
const Term* find_term(CodeKind kind, std::uint64_t number);

struct KindNames {
  /// In JSON.
  std::string_view key;
  std::string_view title;
  bool is_hexadecimal;
};
KindNames names_of(CodeKind kind);
std::string number_text(const Term& term);

}  // namespace softhca::cli
