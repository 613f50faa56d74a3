add_executable(torture
  connector.cpp
  coverage.cpp
  endpoint.cpp
  fault_rules.cpp
  main.cpp
  memory.cpp
  model.cpp
  network.cpp
  node.cpp
  process.cpp
  report.cpp
  requests.cpp
  run.cpp
  world.cpp
)
target_link_libraries(torture PRIVATE softhca_sim softhca_cm)
target_include_directories(torture PRIVATE "${PROJECT_SOURCE_DIR}/tests")
set_target_properties(torture PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# Unlike other tests, this one is worth as much as the seeds that it gets through.
target_compile_options(torture PRIVATE $<$<CONFIG:Release>:-O2>)

if(CMAKE_BUILD_TYPE STREQUAL "Release" AND NOT SOFTHCA_SANITIZE)
  add_test(NAME torture COMMAND torture 1-1000 --coverage)
else()
  add_test(NAME torture COMMAND torture 1-100)
endif()
set_tests_properties(torture PROPERTIES LABELS unit TIMEOUT 300)
