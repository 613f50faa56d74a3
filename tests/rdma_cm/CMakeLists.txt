find_library(RDMACM_LIBRARY rdmacm REQUIRED)

add_executable(rdma_cm_tests
  connection_test.cpp
  ids.cpp
  notice_test.cpp
  process_test.cpp
  removal_test.cpp
)
target_link_libraries(rdma_cm_tests PRIVATE verbs_fixture "${RDMACM_LIBRARY}" GTest::gmock)
set_target_properties(rdma_cm_tests PROPERTIES UNITY_BUILD ON)

# Messages within a host take one way whatever the link. programs.hosts covers the network.
softhca_verbs_test(verbs.rdma_cm rdma_cm_tests)
softhca_verbs_test(verbs.rdma_cm.udp rdma_cm_tests --link udp)
set_tests_properties(verbs.rdma_cm.udp PROPERTIES ENVIRONMENT "GTEST_FILTER=Disconnection.*")

add_executable(idle_peer idle_peer.cpp)
target_link_libraries(idle_peer PRIVATE "${RDMACM_LIBRARY}")

# A sanitizer makes the cycles take minutes, and its allocator hides what they measure. And
# librdmacm leaks the event of a wait that is cancelled.
if(SOFTHCA_SANITIZE)
  set_tests_properties(verbs.rdma_cm PROPERTIES
    ENVIRONMENT "GTEST_FILTER=-Cycles.TenThousand*:Channel.*CanBeCancelled")
endif()
