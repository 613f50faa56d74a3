# A link that an earlier configuration left could show a layer headers that it may not use.
file(REMOVE_RECURSE "${PROJECT_BINARY_DIR}/layers")

# softhca_layer([TARGET name] [USES layer...] [WITHOUT file...])
#
# Declares the current folder, with its subfolders, as the static library softhca_NAME. NAME is that
# of the folder unless it is given. The headers are included by their path from src/, through a
# directory that holds nothing but a link to this folder. So a layer that includes one which it does
# not use fails to compile.
function(softhca_layer)
  cmake_parse_arguments(PARSE_ARGV 0 layer "" "TARGET" "USES;WITHOUT")
  if(NOT layer_TARGET)
    cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME layer_TARGET)
  endif()
  set(target softhca_${layer_TARGET})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.cpp)
  list(REMOVE_ITEM sources "" ${layer_WITHOUT})
  add_library(${target} STATIC ${sources})
  # One unit parses the headers once, and lets the data path be inlined across files.
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  softhca_show_headers(${target})
  list(TRANSFORM layer_USES PREPEND softhca_)
  target_link_libraries(${target} PUBLIC ${layer_USES})
  softhca_steer_fuzzers(${target})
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
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
  endif()
endfunction()
