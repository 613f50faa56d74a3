softhca_layer(base SOURCES
  algorithm.cpp
  catalogue.cpp
  gid.cpp
  names.cpp
  refusal.cpp
  guarded_copy.cpp
  guarded_copy_${CMAKE_SYSTEM_PROCESSOR}.S
  options.cpp
  quantities.cpp
  words.cpp
)
target_include_directories(softhca_base SYSTEM PUBLIC "${VERBS_INCLUDE_DIR}")
target_link_libraries(softhca_base PUBLIC fmt::fmt-header-only tl::expected)
