# softhca_layer(NAME SOURCES file... [USES layer...])
#
# Declares the folder src/NAME as the static library softhca_NAME. Its headers are included as
# "NAME/file.hpp" through a directory that holds nothing but a link to that folder. So a layer
# that includes one which it does not use fails to compile.
function(softhca_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "SOURCES;USES")
  add_library(softhca_${name} STATIC ${layer_SOURCES})
  # One unit parses the headers once, and lets the data path be inlined across files.
  set_target_properties(softhca_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  softhca_include_as(softhca_${name} ${name})
  list(TRANSFORM layer_USES PREPEND softhca_)
  target_link_libraries(softhca_${name} PUBLIC ${layer_USES})
endfunction()

# softhca_include_as(TARGET NAME): TARGET and its users see the current folder as "NAME/".
function(softhca_include_as target name)
  set(view "${PROJECT_BINARY_DIR}/layers/${name}")
  file(MAKE_DIRECTORY "${view}")
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}" "${view}/${name}" SYMBOLIC)
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${view}>")
endfunction()
