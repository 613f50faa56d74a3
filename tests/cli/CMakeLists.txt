add_test(NAME programs.launcher COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/test_launcher.py")
set_tests_properties(programs.launcher PROPERTIES
  LABELS programs TIMEOUT 300 ENVIRONMENT "TESTBED_BUILD=${PROJECT_BINARY_DIR}")
