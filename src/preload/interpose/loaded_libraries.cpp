#include "preload/interpose/loaded_libraries.hpp"

#include <dlfcn.h>
#include <link.h>

namespace softhca::preload {
namespace {

bool is_file_of(std::string_view path, std::string_view library) {
  return path.substr(path.rfind('/') + 1).starts_with(library);
}

}  // namespace

const char* path_of_library(std::string_view library) {
  struct Search {
    std::string_view library;
    const char* path = nullptr;
  } search{library};
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* state) {
        auto& [wanted, path] = *static_cast<Search*>(state);
        if (is_file_of(object->dlpi_name, wanted)) path = object->dlpi_name;
        return path != nullptr ? 1 : 0;
      },
      &search);
  return search.path;
}

bool is_in_library(const void* code, std::string_view library) {
  Dl_info place{};
  return dladdr(code, &place) != 0 && is_file_of(place.dli_fname, library);
}

}  // namespace softhca::preload
