softhca_layer(base SOURCES
  gid.cpp
  options.cpp
  words.cpp
)
target_include_directories(softhca_base SYSTEM PUBLIC "${VERBS_INCLUDE_DIR}")
target_link_libraries(softhca_base PUBLIC fmt::fmt-header-only tl::expected)
