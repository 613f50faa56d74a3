# Each example becomes NAME and NAME-fixed, in this folder's part of the build tree.
cmake_minimum_required(VERSION 3.16)
project(bugs LANGUAGES C)
find_package(Threads REQUIRED)

# Compiled from a generated file, an example would miss the .clang-tidy of this folder.
set(CMAKE_UNITY_BUILD OFF)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
add_compile_options(-g -O1)

add_library(bug_loopback STATIC loopback.c)
target_link_libraries(bug_loopback PUBLIC ibverbs rdmacm Threads::Threads)

add_custom_target(bug_examples)
file(GLOB bugs RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS *.c)
list(REMOVE_ITEM bugs loopback.c)
list(TRANSFORM bugs REPLACE "\\.c$" "")
foreach(bug IN LISTS bugs)
  foreach(program ${bug} ${bug}-fixed)
    add_executable(${program} ${bug}.c)
    target_link_libraries(${program} PRIVATE bug_loopback)
    add_dependencies(bug_examples ${program})
  endforeach()
  target_compile_definitions(${bug}-fixed PRIVATE FIXED=1)
endforeach()
