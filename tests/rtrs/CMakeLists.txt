add_executable(rtrs_session_tests client_test.cpp remote_disk_test.cpp server_test.cpp)
target_link_libraries(rtrs_session_tests PRIVATE softhca_block_client GTest::gtest_main)
set_target_properties(rtrs_session_tests PROPERTIES UNITY_BUILD ON)

softhca_verbs_test(rtrs.rings rtrs_session_tests --quiet)
softhca_verbs_test(rtrs.udp rtrs_session_tests --quiet --link udp)

# The example is built against an installation. This tells the linter how to compile it.
add_executable(rtrs_example EXCLUDE_FROM_ALL "${PROJECT_SOURCE_DIR}/examples/rtrs/shout.cpp")
target_link_libraries(rtrs_example PRIVATE softhca_rtrs)
