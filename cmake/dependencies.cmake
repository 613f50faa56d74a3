# What the product is built from, with the oldest version of each that serves. scripts/setup
# installs it all. Every library here is compiled in, so that nothing but the C library has to be
# loaded into a program.

include(CheckCSourceCompiles)

set(SOFTHCA_WITHOUT "" CACHE STRING "Optional parts to leave out: any of chartjs;libdw;nbdkit")
option(SOFTHCA_REQUIRE_ALL "Fail rather than leave out a part for which something is missing" OFF)

# softhca_require(NAME NEED CODE): fails, naming NEED, unless the C source CODE compiles.
function(softhca_require name need code)
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  set(CMAKE_REQUIRED_INCLUDES "${VERBS_INCLUDE_DIR}")
  set(CMAKE_REQUIRED_QUIET ON)
  check_c_source_compiles("${code}" SOFTHCA_HAS_${name})
  if(NOT SOFTHCA_HAS_${name})
    unset(SOFTHCA_HAS_${name} CACHE)
    message(FATAL_ERROR "softhca needs ${need}. scripts/setup names the packages.")
  endif()
endfunction()

# softhca_optional(NAME FOUND PART NEED): sets SOFTHCA_WITH_<NAME>, or says that PART is left out.
function(softhca_optional name found part need)
  string(TOUPPER "SOFTHCA_WITH_${name}" variable)
  set(${variable} OFF PARENT_SCOPE)
  if(name IN_LIST SOFTHCA_WITHOUT)
    message(STATUS "Left out, as SOFTHCA_WITHOUT asks: ${part}")
  elseif(found)
    set(${variable} ON PARENT_SCOPE)
  elseif(SOFTHCA_REQUIRE_ALL)
    message(FATAL_ERROR "Cannot build ${part} without ${need}. scripts/setup names the packages.")
  else()
    message(STATUS "Left out, for want of ${need}: ${part}")
  endif()
endfunction()

# ---- The adapter ----

set(oldest_GNU 11)
set(oldest_Clang 19)
if(CMAKE_CXX_COMPILER_VERSION VERSION_LESS "${oldest_${CMAKE_CXX_COMPILER_ID}}")
  message(FATAL_ERROR "softhca needs GCC ${oldest_GNU} or clang ${oldest_Clang}, or later. "
                      "${CMAKE_CXX_COMPILER} is version ${CMAKE_CXX_COMPILER_VERSION}.")
endif()

find_package(Threads REQUIRED)
find_package(CLI11 2.1 REQUIRED)
find_package(fmt 8.1 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(tl-expected REQUIRED)
find_path(VERBS_INCLUDE_DIR infiniband/verbs.h REQUIRED)

# Only its headers are used, so they need not have been installed as a CMake package.
find_path(TOML_INCLUDE_DIR toml++/toml.h)
set(toml_version)
file(GLOB toml_version_header "${TOML_INCLUDE_DIR}/toml++/impl/version.h*")
if(toml_version_header)
  list(GET toml_version_header 0 toml_version_header)
  file(STRINGS "${toml_version_header}" toml_version REGEX "^#define TOML_LIB_M")
  list(TRANSFORM toml_version REPLACE "[^0-9]" "")
  list(JOIN toml_version . toml_version)
endif()
if("${toml_version}" VERSION_LESS 3.3)
  unset(TOML_INCLUDE_DIR CACHE)
  message(FATAL_ERROR "softhca needs toml++ 3.3 or later. If this system has no such package, as "
                      "Ubuntu 22.04 has none, copy the folder include/toml++ of a release from "
                      "https://github.com/marzer/tomlplusplus to /usr/local/include.")
endif()

softhca_require(GLIBC "glibc 2.28 or later" "
  #include <features.h>
  _Static_assert(__GLIBC_PREREQ(2, 28), \"\");")
softhca_require(LINUX "the headers of Linux 5.14 or later" "
  #include <linux/mman.h>
  int newest_advice = MADV_POPULATE_READ;")
softhca_require(VERBS "the headers of libibverbs and librdmacm, from rdma-core 39 or later" "
  #include <rdma/rdma_cma.h>
  void *newest_verb = ibv_query_qp_data_in_order;")

# ---- The parts that it can do without ----

foreach(name IN LISTS SOFTHCA_WITHOUT)
  if(NOT name MATCHES "^(chartjs|libdw|nbdkit)$")
    message(FATAL_ERROR "SOFTHCA_WITHOUT has '${name}', but takes only chartjs, libdw and nbdkit.")
  endif()
endforeach()

find_file(CHART_JS NAMES chart.min.js chart.umd.js
          PATHS /usr/share/javascript/chart.js /usr/share/nodejs/chart.js/dist
          DOC "Chart.js 3 or later, to go inside reports")
softhca_optional(chartjs "${CHART_JS}" "the plots of --report" "Chart.js")

# Only for the declarations: libdw is loaded when there is a stack to show.
find_path(LIBDW_INCLUDE_DIR elfutils/libdwfl.h)
softhca_optional(libdw "${LIBDW_INCLUDE_DIR}" "source lines in stacks" "the headers of libdw")

find_path(NBDKIT_INCLUDE_DIR nbdkit-plugin.h)
set(nbdkit_block_size)
if(NBDKIT_INCLUDE_DIR)
  file(STRINGS "${NBDKIT_INCLUDE_DIR}/nbdkit-plugin.h" nbdkit_block_size REGEX "\\*block_size\\)"
       LIMIT_COUNT 1)
endif()
softhca_optional(nbdkit "${nbdkit_block_size}" "softhca block map"
                 "the plugin header of nbdkit 1.30 or later")
