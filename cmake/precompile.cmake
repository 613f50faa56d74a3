# A third of the time to compile a typical unit goes on the headers of the standard library and of
# GoogleTest. A precompiled header hides a missing #include, so the linter does without.
option(SOFTHCA_PRECOMPILE "Precompile the library headers that most units include" OFF)

# Where the flags do not suit a precompiled header, GCC reads the headers themselves.
set(CMAKE_PCH_WARN_INVALID OFF)

# ccache stores nothing that uses a precompiled header unless it is told this.
if(SOFTHCA_PRECOMPILE AND CMAKE_CXX_COMPILER_LAUNCHER MATCHES "ccache$")
  list(PREPEND CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros)
  add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,Clang>:SHELL:-Xclang -fno-pch-timestamp>")
endif()

# softhca_precompile(HOLDER [LINKING regex] [HEADERS header...])
#
# Precompiles the common standard headers and HEADERS in the target HOLDER, which has no sources. They
# serve each target in or below the current folder that is compiled as HOLDER is, and whose
# libraries match LINKING.
function(softhca_precompile holder)
  cmake_parse_arguments(PARSE_ARGV 1 given "" "LINKING" "HEADERS")
  set(headers algorithm array atomic chrono condition_variable deque functional list map memory
              mutex optional random set span string thread unordered_map variant vector
              ${given_HEADERS})
  list(TRANSFORM headers REPLACE "^.+$" "$<$<COMPILE_LANGUAGE:CXX>:<\\0$<ANGLE-R>>")
  target_precompile_headers(${holder} PRIVATE ${headers})
  file(CONFIGURE OUTPUT ${holder}.cpp CONTENT "")
  target_sources(${holder} PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/${holder}.cpp")

  softhca_compilation_of(${holder} wanted)
  softhca_targets_below("${CMAKE_CURRENT_SOURCE_DIR}" targets)
  list(REMOVE_ITEM targets ${holder})
  foreach(target IN LISTS targets)
    softhca_compilation_of(${target} compilation)
    get_target_property(libraries ${target} LINK_LIBRARIES)
    if(compilation STREQUAL wanted AND libraries MATCHES "${given_LINKING}")
      softhca_reuse_headers(${target} ${holder})
    endif()
  endforeach()
endfunction()

function(softhca_compilation_of target result)
  get_target_property(type ${target} TYPE)
  get_target_property(options ${target} COMPILE_OPTIONS)
  string(REGEX REPLACE "(STATIC|SHARED|MODULE|OBJECT)_" "" type ${type})
  set(${result} "${type} ${options}" PARENT_SCOPE)
endfunction()

function(softhca_targets_below folder result)
  get_directory_property(targets DIRECTORY "${folder}" BUILDSYSTEM_TARGETS)
  get_directory_property(subfolders DIRECTORY "${folder}" SUBDIRECTORIES)
  foreach(subfolder IN LISTS subfolders)
    softhca_targets_below("${subfolder}" more)
    list(APPEND targets ${more})
  endforeach()
  set(${result} ${targets} PARENT_SCOPE)
endfunction()

function(softhca_reuse_headers target holder)
  target_precompile_headers(${target} REUSE_FROM ${holder})
  get_target_property(folder ${target} SOURCE_DIR)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY "${folder}")
    get_source_file_property(own_options "${source}" TARGET_DIRECTORY ${target} COMPILE_OPTIONS)
    if(own_options)
      set_source_files_properties("${source}" TARGET_DIRECTORY ${target}
                                  PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
    endif()
  endforeach()
endfunction()
