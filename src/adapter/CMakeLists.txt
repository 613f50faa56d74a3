softhca_layer(adapter USES transport SOURCES
  bring_up.cpp
  built_in_profiles.cpp
  command_catalogue.cpp
  commands.cpp
  fault_plan.cpp
  fault_rule.cpp
  firmware.cpp
  firmware_memory.cpp
  firmware_queues.cpp
  firmware_xrc.cpp
  profile_file.cpp
  profile_keys.cpp
  qp_numbers.cpp
  traffic.cpp
  verb_checks.cpp
)

# toml++ is compiled into the one file that uses it. As a shared library it would be loaded, with
# libstdc++, into every program that softhca runs.
find_path(TOML_INCLUDE_DIR toml++/toml.h REQUIRED)
target_include_directories(softhca_adapter SYSTEM PRIVATE "${TOML_INCLUDE_DIR}")
set_source_files_properties(profile_file.cpp PROPERTIES
  COMPILE_OPTIONS -Og
  SKIP_UNITY_BUILD_INCLUSION ON)
