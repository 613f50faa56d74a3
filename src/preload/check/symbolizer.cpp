#include "preload/check/symbolizer.hpp"

#include <cxxabi.h>
#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <unistd.h>

#include <cstdlib>
#include <memory>
#include <span>

namespace softhca::check {
namespace {

void* libdw() {
  static void* const library = dlopen("libdw.so.1", RTLD_NOW | RTLD_LOCAL);
  return library;
}

/// libdw's function `name`. Only if libdw() has succeeded.
#define SOFTHCA_LIBDW(name) (reinterpret_cast<decltype(&::name)>(dlsym(libdw(), #name)))

template <typename T>
using Malloced = std::unique_ptr<T, decltype([](T* memory) { std::free(memory); })>;

std::string text_or_empty(const char* text) { return text != nullptr ? text : ""; }

std::string readable_name(const char* symbol) {
  std::string name = text_or_empty(symbol);
  name = name.substr(0, name.find('@'));
  if (!name.starts_with("_Z")) return name;
  const Malloced<char> demangled{abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr)};
  return demangled ? demangled.get() : name;
}

Dwarf_Word number_in(Dwarf_Die& entry, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word number = 0;
  SOFTHCA_LIBDW(dwarf_formudata)(SOFTHCA_LIBDW(dwarf_attr)(&entry, name, &attribute), &number);
  return number;
}

/// Clang writes no index of addresses, without which older versions of libdw find no unit.
Dwarf_Die* unit_at(Dwfl_Module* module, Dwarf_Addr address, Dwarf_Addr& bias) {
  const auto has_address = SOFTHCA_LIBDW(dwarf_haspc);
  const auto next_unit = SOFTHCA_LIBDW(dwfl_module_nextcu);
  Dwarf_Die* unit = SOFTHCA_LIBDW(dwfl_module_addrdie)(module, address, &bias);
  if (unit != nullptr && has_address(unit, address - bias) > 0) return unit;
  for (unit = nullptr; (unit = next_unit(module, unit, &bias)) != nullptr;) {
    if (has_address(unit, address - bias) > 0) break;
  }
  return unit;
}

/// Adds a frame for each call that was inlined at `address`, and moves `frame` to the line of the
/// outermost.
void add_inlined_calls(Dwarf_Die* unit, Dwarf_Addr address, Frame& frame,
                       std::vector<Frame>& frames) {
  Dwarf_Die* found = nullptr;
  if (SOFTHCA_LIBDW(dwarf_getscopes)(unit, address, &found) <= 0) return;
  const Malloced<Dwarf_Die> lexical{found};
  // Those follow an inlined function to its definition. These lead to its callers.
  const int count = SOFTHCA_LIBDW(dwarf_getscopes_die)(lexical.get(), &found);
  if (count <= 0) return;
  const Malloced<Dwarf_Die> scopes{found};
  Dwarf_Files* files = nullptr;
  SOFTHCA_LIBDW(dwarf_getsrcfiles)(unit, &files, nullptr);

  for (Dwarf_Die& scope : std::span{scopes.get(), static_cast<std::size_t>(count)}) {
    const int tag = SOFTHCA_LIBDW(dwarf_tag)(&scope);
    if (tag == DW_TAG_subprogram) break;
    if (tag != DW_TAG_inlined_subroutine) continue;
    frames.push_back(frame);
    frames.back().function = text_or_empty(SOFTHCA_LIBDW(dwarf_diename)(&scope));
    frame.file = text_or_empty(
        SOFTHCA_LIBDW(dwarf_filesrc)(files, number_in(scope, DW_AT_call_file), nullptr, nullptr));
    frame.line = static_cast<int>(number_in(scope, DW_AT_call_line));
  }
}

bool is_ours(const Dl_info& place) {
  const std::string path = text_or_empty(place.dli_fname);
  return path.ends_with("libsofthca.so") || path.ends_with("libsofthca-check.so");
}

}  // namespace

/// The program may have loaded libraries since the last time.
void Symbolizer::learn_modules() {
  if (libdw() == nullptr) return;
  static const Dwfl_Callbacks callbacks{
      .find_elf = SOFTHCA_LIBDW(dwfl_linux_proc_find_elf),
      .find_debuginfo = SOFTHCA_LIBDW(dwfl_standard_find_debuginfo)};
  if (session_ == nullptr) session_ = SOFTHCA_LIBDW(dwfl_begin)(&callbacks);
  if (session_ == nullptr) return;
  SOFTHCA_LIBDW(dwfl_report_begin)(session_);
  SOFTHCA_LIBDW(dwfl_linux_proc_report)(session_, getpid());
  SOFTHCA_LIBDW(dwfl_report_end)(session_, nullptr, nullptr);
}

void Symbolizer::describe(std::uintptr_t address, std::vector<Frame>& frames) const {
  Dl_info place{};
  dladdr(reinterpret_cast<void*>(address), &place);
  if (is_ours(place)) {
    // Only the function that the program called means anything to its author.
    if (place.dli_sname == nullptr) return;
    frames.push_back({.function = place.dli_sname, .module = place.dli_fname});
    return;
  }

  Frame frame{.function = readable_name(place.dli_sname),
              .module = text_or_empty(place.dli_fname),
              .offset = address - reinterpret_cast<std::uintptr_t>(place.dli_fbase)};
  if (Dwfl_Module* module =
          session_ != nullptr ? SOFTHCA_LIBDW(dwfl_addrmodule)(session_, address) : nullptr) {
    if (const char* symbol = SOFTHCA_LIBDW(dwfl_module_addrname)(module, address)) {
      frame.function = readable_name(symbol);
    }
    Dwarf_Addr bias = 0;
    if (Dwarf_Die* unit = unit_at(module, address, bias)) {
      Dwarf_Line* line = SOFTHCA_LIBDW(dwarf_getsrc_die)(unit, address - bias);
      frame.file = text_or_empty(SOFTHCA_LIBDW(dwarf_linesrc)(line, nullptr, nullptr));
      SOFTHCA_LIBDW(dwarf_lineno)(line, &frame.line);
      add_inlined_calls(unit, address - bias, frame, frames);
    }
  }
  frames.push_back(std::move(frame));
}

std::vector<Frame> Symbolizer::frames_of(const Stack& stack) {
  learn_modules();
  std::vector<Frame> frames;
  for (const std::uintptr_t address : stack.addresses) {
    // The byte before a return address belongs to the call.
    describe(address - 1, frames);
    if (!frames.empty() && frames.back().function == "main") break;
  }
  return frames;
}

}  // namespace softhca::check
