#include "preload/interpose/loaded_libraries.hpp"

#include <dlfcn.h>
#include <link.h>

#include <span>

#include "preload/interpose/next_symbol.hpp"

namespace softhca::preload {

void for_each_segment(std::function<void(const LoadedSegment&)> action) {
  const auto visit = [](dl_phdr_info* object, std::size_t, void* state) {
    const auto& act = *static_cast<decltype(action)*>(state);
    for (const auto& header : std::span{object->dlpi_phdr, object->dlpi_phnum}) {
      if (header.p_type != PT_LOAD) continue;
      act({object->dlpi_name, object->dlpi_addr + header.p_vaddr, header.p_memsz, header.p_offset});
    }
    return 0;
  };
  dl_iterate_phdr(visit, &action);
}

bool is_file_of(std::string_view path, std::string_view library) {
  return path.substr(path.rfind('/') + 1).starts_with(library);
}

const char* path_of_library(std::string_view library) {
  const char* path = nullptr;
  for_each_segment([&](const LoadedSegment& segment) {
    if (path == nullptr && is_file_of(segment.path, library)) path = segment.path;
  });
  return path;
}

bool is_in_library(const void* code, std::string_view library) {
  Dl_info place{};
  return dladdr(code, &place) != 0 && is_file_of(place.dli_fname, library);
}

void* real_dlopen(const char* name, int flags) { return SOFTHCA_NEXT(dlopen)(name, flags); }

}  // namespace softhca::preload
