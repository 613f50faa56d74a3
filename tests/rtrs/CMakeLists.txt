add_executable(rtrs_session_tests client_test.cpp server_test.cpp)
target_link_libraries(rtrs_session_tests PRIVATE softhca_rtrs GTest::gtest_main)
set_target_properties(rtrs_session_tests PROPERTIES UNITY_BUILD ON)

softhca_verbs_test(rtrs.rings rtrs_session_tests --quiet)
softhca_verbs_test(rtrs.udp rtrs_session_tests --quiet --link udp)
