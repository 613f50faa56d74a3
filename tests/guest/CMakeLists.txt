# The product's hooks on the C library, in front of a device that the tests control.
find_package(Python3 REQUIRED)

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
add_library(guest_device SHARED test_device.cpp
  "${PROJECT_SOURCE_DIR}/src/preload/libc/signal_hooks.cpp"
  $<TARGET_OBJECTS:softhca_preload_interpose> $<TARGET_OBJECTS:softhca_preload_sysfs>)
target_link_libraries(guest_device PRIVATE softhca_preload_sysfs)

add_library(guest_plugin MODULE plugin.cpp)

add_executable(guest_tests library_test.cpp signal_test.cpp)
target_link_libraries(guest_tests PRIVATE guest_device GTest::gtest_main ${CMAKE_DL_LIBS})
add_dependencies(guest_tests guest_plugin)

# A program that was built without AddressSanitizer must load its runtime first.
set(preload "$<TARGET_FILE:guest_device>")
if(SOFTHCA_SANITIZE MATCHES address)
  set(preload "${SOFTHCA_ASAN_RUNTIME}:${preload}")
endif()

# ThreadSanitizer defers signals and cannot be preloaded into a shell.
if(NOT SOFTHCA_SANITIZE MATCHES thread)
  add_test(NAME guest.library COMMAND guest_tests --gtest_brief=1)
  set_tests_properties(guest.library PROPERTIES LABELS verbs TIMEOUT 300
    ENVIRONMENT "LD_PRELOAD=${preload};TMPDIR=${CMAKE_CURRENT_BINARY_DIR}")

  add_test(NAME guest.paths COMMAND Python3::Interpreter "${CMAKE_CURRENT_SOURCE_DIR}/paths_test.py")
  set_tests_properties(guest.paths PROPERTIES LABELS verbs TIMEOUT 300
    ENVIRONMENT "TEST_PRELOAD=${preload}")
endif()
