add_executable(extended_verbs_tests
  builder_test.cpp
  extended_cq_test.cpp
  region_kinds_test.cpp
  released_memory_test.cpp
  sysfs_counter_test.cpp
  window_test.cpp
  xrc_test.cpp
)
target_link_libraries(extended_verbs_tests PRIVATE verbs_fixture)
set_target_properties(extended_verbs_tests PROPERTIES UNITY_BUILD ON)

softhca_verbs_test(verbs.extended.rings extended_verbs_tests)
softhca_verbs_test(verbs.extended.udp extended_verbs_tests --link udp)

# A sanitizer's allocator never shrinks a block in place.
if(NOT SOFTHCA_SANITIZE)
  softhca_verbs_test(verbs.extended.check extended_verbs_tests --check)
  set_tests_properties(verbs.extended.check PROPERTIES ENVIRONMENT "GTEST_FILTER=ReleasedMemory.*")
endif()
