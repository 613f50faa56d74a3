// Whether a preloaded library can reach a program.
#include <elf.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <optional>

#include <fmt/format.h>

#include "cli/inspect/checkup.hpp"
#include "cli/launch/child.hpp"
#include "core/base/words.hpp"

namespace softhca::cli {
namespace {

/// Reading beyond its end gives zeroes, so a damaged file is merely one with nothing in it.
class ElfFile {
 public:
  explicit ElfFile(const std::string& path) : file_{path, std::ios::binary} {}

  template <typename T>
  T read(std::uint64_t offset) {
    T value{};
    file_.clear();
    file_.seekg(static_cast<std::streamoff>(offset))
        .read(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }
  std::string text_at(std::uint64_t offset) {
    const auto letters = read<std::array<char, 256>>(offset);
    return {letters.data(), strnlen(letters.data(), letters.size())};
  }

  std::optional<std::string> loader() {
    const auto header = read<Elf64_Ehdr>(0);
    for (std::uint64_t index = 0; index < header.e_phnum; ++index) {
      const auto segment = read<Elf64_Phdr>(header.e_phoff + index * header.e_phentsize);
      if (segment.p_type == PT_INTERP) return text_at(segment.p_offset);
    }
    return std::nullopt;
  }

  /// As far as its symbol tables tell.
  bool defines_function(std::string_view name) {
    const auto header = read<Elf64_Ehdr>(0);
    const auto section_at = [&](std::uint64_t index) {
      return read<Elf64_Shdr>(header.e_shoff + index * header.e_shentsize);
    };
    for (std::uint64_t index = 0; index < header.e_shnum; ++index) {
      const Elf64_Shdr table = section_at(index);
      if (table.sh_type != SHT_SYMTAB && table.sh_type != SHT_DYNSYM) continue;
      const std::uint64_t names = section_at(table.sh_link).sh_offset;
      for (std::uint64_t at = 0; at < table.sh_size; at += sizeof(Elf64_Sym)) {
        const auto symbol = read<Elf64_Sym>(table.sh_offset + at);
        if (!file_) break;
        const bool is_defined =
            symbol.st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol.st_info) == STT_FUNC;
        if (!is_defined) continue;
        const std::string found = text_at(names + symbol.st_name);
        if (found.substr(0, found.find('@')) == name) return true;
      }
    }
    return false;
  }

 private:
  std::ifstream file_;
};

bool gains_privileges(const std::string& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  return ((status.st_mode & S_ISUID) != 0 && status.st_uid != getuid()) ||
         ((status.st_mode & S_ISGID) != 0 && status.st_gid != getgid()) ||
         (getuid() != 0 && getxattr(path.c_str(), "security.capability", nullptr, 0) > 0);
}

}  // namespace

Diagnosis check_program(const std::string& name) {
  using enum Diagnosis::Level;
  const auto path = find_program(name);
  const auto diagnosis = [&](Diagnosis::Level level, std::string_view what,
                             std::string advice = {}) {
    return Diagnosis{level, "program", fmt::format("{} {}", quote_word(path.value_or(name)), what),
                     std::move(advice)};
  };
  if (!path) return diagnosis(kProblem, "was not found, or is not executable", "Check the path.");
  if (access(path->c_str(), R_OK) != 0)
    return diagnosis(kWarning, "cannot be read, so it was not checked");

  ElfFile file{*path};
  if (!file.text_at(0).starts_with(ELFMAG)) {
    return diagnosis(kOk, "is a script; the programs that it starts get the device");
  }
  const auto header = file.read<Elf64_Ehdr>(0);
  if (header.e_ident[EI_CLASS] != ELFCLASS64 ||
      header.e_machine != ElfFile{"/proc/self/exe"}.read<Elf64_Ehdr>(0).e_machine) {
    return diagnosis(kProblem, "is for another processor or word size than softhca",
                     "Build it for this machine, in 64 bits.");
  }
  const std::optional<std::string> loader = file.loader();
  if (!loader) {
    return diagnosis(kProblem, "is statically linked, so no library can be preloaded into it",
                     "Link it dynamically, without -static.");
  }
  if (loader->find("musl") != std::string::npos) {
    return diagnosis(kProblem, "uses musl, and softhca needs glibc", "Build it against glibc.");
  }
  if (file.defines_function("ibv_get_device_list")) {
    return diagnosis(kProblem, "has libibverbs statically linked into it, out of softhca's reach",
                     "Link it with the shared libibverbs and librdmacm.");
  }
  if (gains_privileges(*path)) {
    return diagnosis(kProblem, "is setuid, setgid or has capabilities, so LD_PRELOAD is ignored",
                     "Run a plain copy of it; softhca needs no privileges.");
  }
  return diagnosis(kOk, "is dynamically linked");
}

}  // namespace softhca::cli
