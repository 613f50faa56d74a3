# Programs that the tests in tests/programs run.
find_library(RDMACM_LIBRARY rdmacm REQUIRED)

add_executable(crowd_member crowd_member.cpp)
target_link_libraries(crowd_member PRIVATE "${RDMACM_LIBRARY}" "${VERBS_LIBRARY}")

add_executable(trust_tests descriptor_test.cpp shortage_test.cpp)
target_link_libraries(trust_tests PRIVATE verbs_fixture ${CMAKE_DL_LIBS})
set_target_properties(trust_tests PROPERTIES UNITY_BUILD ON)
softhca_verbs_test(trust.rings trust_tests)
softhca_verbs_test(trust.udp trust_tests --link udp)
