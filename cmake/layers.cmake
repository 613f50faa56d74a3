# Most of a small layer's time goes on the headers that it shares with its neighbours.
option(SOFTHCA_MERGE_LAYERS "Compile neighbouring layers as one unit, which is quicker" OFF)

# A link that an earlier configuration left could show a layer headers that it may not use.
file(REMOVE_RECURSE "${PROJECT_BINARY_DIR}/layers")

# softhca_layer([HOT] [TARGET name] [USES layer...] [WITHOUT file...] [APART file...])
#
# Declares the current folder, with its subfolders, as the static library softhca_NAME. NAME is that
# of the folder unless it is given. The headers are included by their path from src/, through a
# directory that holds nothing but a link to this folder. So a layer that includes one which it does
# not use fails to compile. The layer is one unit, but for the files APART. A HOT layer has
# the path of a message.
#
# With SOFTHCA_MERGE_LAYERS, a layer is compiled in the unit of the earlier one that `softhca_group`
# names, if any. Nothing checks the includes within that group then.
function(softhca_layer)
  cmake_parse_arguments(PARSE_ARGV 0 layer "HOT" "TARGET" "USES;WITHOUT;APART")
  if(NOT layer_TARGET)
    cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME layer_TARGET)
  endif()
  set(target softhca_${layer_TARGET})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.cpp)
  list(REMOVE_ITEM sources "" ${layer_WITHOUT})
  list(TRANSFORM layer_USES PREPEND softhca_)
  if(SOFTHCA_MERGE_LAYERS AND TARGET "${softhca_group}")
    softhca_merge_layer(${target} "${sources}" "${layer_USES}")
    set(target ${softhca_group})
  else()
    add_library(${target} STATIC ${sources})
    # One unit parses the headers once, and lets the data path be inlined across files.
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
    softhca_show_headers(${target})
    target_link_libraries(${target} PUBLIC ${layer_USES})
    softhca_steer_fuzzers(${target})
  endif()
  if(layer_HOT AND NOT SOFTHCA_MERGE_LAYERS AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # GCC would pack pairs of fields into vectors, save registers around each copy, and pad loops
    # that seldom turn twice. Each of those adds instructions to a message.
    target_compile_options(${target} PRIVATE -fno-tree-slp-vectorize -fno-caller-saves
                                             -fno-align-loops)
  endif()
  foreach(file IN LISTS layer_APART)
    set_source_files_properties(${file} TARGET_DIRECTORY ${target}
                                PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endforeach()
endfunction()

# softhca_add_group(FIRST PARENT folder...): adds the layers in these folders of PARENT. FIRST is the
# target of the first, with which the others may be merged.
function(softhca_add_group softhca_group parent)
  foreach(folder IN LISTS ARGN)
    add_subdirectory(${parent}/${folder})
  endforeach()
endfunction()

function(softhca_merge_layer target sources uses)
  add_library(${target} INTERFACE)
  target_link_libraries(${target} INTERFACE ${softhca_group})
  target_sources(${softhca_group} PRIVATE ${sources})
  softhca_show_headers(${softhca_group})
  list(REMOVE_ITEM uses ${softhca_group})
  foreach(used IN LISTS uses)
    get_target_property(links ${used} INTERFACE_LINK_LIBRARIES)
    if(NOT links STREQUAL softhca_group)
      target_link_libraries(${softhca_group} PUBLIC ${used})
    endif()
  endforeach()
endfunction()

# softhca_show_headers(TARGET): TARGET and its users can include the current folder.
function(softhca_show_headers target)
  file(RELATIVE_PATH folder "${PROJECT_SOURCE_DIR}/src" "${CMAKE_CURRENT_SOURCE_DIR}")
  set(view "${PROJECT_BINARY_DIR}/layers/${target}")
  cmake_path(GET folder PARENT_PATH parent)
  file(MAKE_DIRECTORY "${view}/${parent}")
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}" "${view}/${folder}" SYMBOLIC)
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${view}>")
endfunction()

# softhca_steer_fuzzers(TARGET): the fuzzers are steered by the branches that TARGET takes.
function(softhca_steer_fuzzers target)
  if(SOFTHCA_FUZZ)
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link
      "-fsanitize-coverage-ignorelist=${PROJECT_SOURCE_DIR}/cmake/not_steering.txt")
  endif()
endfunction()
