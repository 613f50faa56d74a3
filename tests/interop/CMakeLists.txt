# The guest is an ordinary program's peer, so a sanitized build has nothing more to show here.
if(NOT SOFTHCA_SANITIZE)
  # test_rnbd is left out: it takes minutes, and is run by hand.
  add_test(NAME interop.linux
           COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/run" "${PROJECT_BINARY_DIR}" test_linux)
  set_tests_properties(interop.linux PROPERTIES LABELS interop TIMEOUT 1500 SKIP_RETURN_CODE 77)
endif()
