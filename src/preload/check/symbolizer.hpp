#pragma once

#include <string>
#include <vector>

#include "preload/check/stacks.hpp"

struct Dwfl;

namespace softhca::check {

/// What is unknown is empty, or 0.
struct Frame {
  std::string function;
  std::string file;
  int line = 0;
  std::string module;
  std::uintptr_t offset = 0;
};

/// Turns addresses into source lines with libdw, of elfutils. That is loaded on first use, so that
/// only programs with findings pay for it. Without it, frames have exported names and no lines.
class Symbolizer {
 public:
  /// The program's frames, those of inlined calls among them, from its call to us out to main().
  std::vector<Frame> frames_of(const Stack& stack);

 private:
  void learn_modules();
  void describe(std::uintptr_t address, std::vector<Frame>& frames) const;

  Dwfl* session_ = nullptr;
};

}  // namespace softhca::check
