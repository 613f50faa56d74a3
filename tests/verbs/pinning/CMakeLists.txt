# tests/interop runs the same program on Soft-RoCE, and tests/programs under other allocators.
add_executable(pinning_tests release_test.cpp sharing_test.cpp)
target_link_libraries(pinning_tests PRIVATE verbs_fixture)
set_target_properties(pinning_tests PROPERTIES UNITY_BUILD ON)

# A sanitizer's allocator makes its system calls without the C library.
if(NOT SOFTHCA_SANITIZE)
  target_sources(pinning_tests PRIVATE allocator_test.cpp cache_test.cpp)
endif()

softhca_verbs_test(verbs.pinning.rings pinning_tests)
softhca_verbs_test(verbs.pinning.udp pinning_tests --link udp)
