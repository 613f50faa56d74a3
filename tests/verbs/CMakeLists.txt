find_library(VERBS_LIBRARY ibverbs REQUIRED)

add_library(verbs_fixture STATIC
  fixture/check.cpp
  fixture/endpoint.cpp
  fixture/main.cpp
  fixture/objects.cpp
  fixture/peer.cpp
  fixture/work.cpp
)
target_include_directories(verbs_fixture PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(verbs_fixture PUBLIC "${VERBS_LIBRARY}" GTest::gtest Threads::Threads)

add_executable(verbs_tests
  atomic_test.cpp
  congestion_test.cpp
  cq_test.cpp
  datagram_test.cpp
  departure_test.cpp
  lifetime_test.cpp
  local_error_test.cpp
  lost_memory_test.cpp
  multicast_test.cpp
  notification_test.cpp
  posting_test.cpp
  process_test.cpp
  progress_test.cpp
  qp_attribute_test.cpp
  qp_create_test.cpp
  qp_state_test.cpp
  query_test.cpp
  rdma_test.cpp
  region_test.cpp
  remote_error_test.cpp
  retry_test.cpp
  scale_test.cpp
  segmentation_test.cpp
  send_queue_state_test.cpp
  send_test.cpp
  srq_test.cpp
  thread_test.cpp
  waiting_test.cpp
)
target_include_directories(verbs_tests PRIVATE "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(verbs_tests PRIVATE verbs_fixture)

# Most of the time to compile a test file goes on GoogleTest's headers, so files share a compilation.
set_target_properties(verbs_fixture verbs_tests PROPERTIES UNITY_BUILD ON)
if(NOT CMAKE_UNITY_BUILD)
  set_target_properties(verbs_tests PROPERTIES UNITY_BUILD_BATCH_SIZE 7)
endif()

# softhca_verbs_test(NAME TARGET [RUN_OPTION...]): runs a test program under the launcher.
function(softhca_verbs_test name target)
  add_test(NAME ${name} COMMAND "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/launch"
           "$<TARGET_FILE:softhca_cli>" ${ARGN} -- "$<TARGET_FILE:${target}>" --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES LABELS verbs TIMEOUT 600)
endfunction()

softhca_verbs_test(verbs.rings verbs_tests)
softhca_verbs_test(verbs.udp verbs_tests --link udp)

add_subdirectory(extended)
add_subdirectory(pinning)
