softhca_layer(WITHOUT fmt_once.cpp)
target_include_directories(softhca_base SYSTEM PUBLIC "${VERBS_INCLUDE_DIR}")
target_link_libraries(softhca_base PUBLIC nlohmann_json::nlohmann_json tl::expected)

# What fmt_once.cpp must instantiate changes with fmt's major version.
if(fmt_VERSION MATCHES "^9\\.")
  target_sources(softhca_base PRIVATE fmt_once.cpp)
  set_source_files_properties(fmt_once.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_include_directories(softhca_base SYSTEM PUBLIC
                             $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)
else()
  target_link_libraries(softhca_base PUBLIC fmt::fmt-header-only)
endif()
