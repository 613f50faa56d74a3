# Written against the stock headers, as tests/verbs is, but about what only softhca does.
add_executable(fault_tests
  cause_test.cpp
  checker_test.cpp
  firmware_test.cpp
  hostile_test.cpp
  infiniband_test.cpp
  message_test.cpp
  rule_test.cpp
  scene.cpp
)
target_include_directories(fault_tests PRIVATE "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(fault_tests PRIVATE verbs_fixture rdmacm)
target_compile_definitions(fault_tests PRIVATE
  SOFTHCA_ERRORS_MANUAL="${PROJECT_SOURCE_DIR}/docs/errors.md")
set_target_properties(fault_tests PROPERTIES UNITY_BUILD ON)

softhca_verbs_test(faults.rings fault_tests)
softhca_verbs_test(faults.udp fault_tests --link udp)
