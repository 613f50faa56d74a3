foreach(name launcher explain)
  add_test(NAME programs.${name} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py")
  set_tests_properties(programs.${name} PROPERTIES
    LABELS programs TIMEOUT 300 ENVIRONMENT "TESTBED_BUILD=${PROJECT_BINARY_DIR}")
endforeach()
