find_package(CLI11 REQUIRED)

add_executable(softhca_cli
  block.cpp
  child.cpp
  demo.cpp
  env.cpp
  environment.cpp
  main.cpp
  preload.cpp
  run.cpp
  sim.cpp
  usage.cpp
)
set_target_properties(softhca_cli PROPERTIES OUTPUT_NAME softhca)
softhca_include_as(softhca_cli cli)
target_link_libraries(softhca_cli PRIVATE softhca_base softhca_block softhca_sim_files CLI11::CLI11)
# CLI11 is slow to optimise, and nothing here is hot.
target_compile_options(softhca_cli PRIVATE -O0)
set_target_properties(softhca_cli PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

file(RELATIVE_PATH library_from_launcher
     "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
target_compile_definitions(softhca_cli PRIVATE
  SOFTHCA_VERSION="${PROJECT_VERSION}"
  SOFTHCA_LIBRARY_FROM_LAUNCHER="${library_from_launcher}"
)

add_dependencies(softhca_cli softhca_preload)
install(TARGETS softhca_cli)
