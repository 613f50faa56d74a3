# Tests of shortages and of the program's descriptors, and programs for those of tests/programs.
if(SOFTHCA_SANITIZE MATCHES address)
  return()
endif()

find_library(RDMACM_LIBRARY rdmacm REQUIRED)

add_executable(crowd_member crowd_member.cpp)
target_link_libraries(crowd_member PRIVATE "${RDMACM_LIBRARY}" "${VERBS_LIBRARY}")

add_executable(trust_tests descriptor_test.cpp shortage_test.cpp)
target_link_libraries(trust_tests PRIVATE verbs_fixture ${CMAKE_DL_LIBS})
set_target_properties(trust_tests PROPERTIES UNITY_BUILD ON)
# It calls a function whose parameter types no installed header declares.
target_compile_options(trust_tests PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
softhca_verbs_test(trust.rings trust_tests)
softhca_verbs_test(trust.udp trust_tests --link udp)
# Over UDP a datagram needs no connection.
set_tests_properties(trust.udp PROPERTIES ENVIRONMENT "GTEST_FILTER=-*FromTheMomentThatTheyAreOpened")

add_executable(busy_hosts busy_hosts.cpp)
target_link_libraries(busy_hosts PRIVATE verbs_fixture)

add_executable(in_transit in_transit.cpp)
target_link_libraries(in_transit PRIVATE verbs_fixture)

add_executable(older_kernel older_kernel.c)
add_test(NAME trust.older_kernel
         COMMAND older_kernel offloads,ipv6,buffers,procmap,populate,pwait2
                 "${CMAKE_CURRENT_SOURCE_DIR}/../verbs/launch" "$<TARGET_FILE:softhca_cli>"
                 --link udp -- "$<TARGET_FILE:verbs_tests>" --gtest_brief=1
                 "--gtest_filter=Reg*:LostMemory*:Segmentation*:Reading*:Writing*:Notification*")
set_tests_properties(trust.older_kernel PROPERTIES LABELS verbs TIMEOUT 600)

add_executable(xrc_roles xrc_roles.c)
target_link_libraries(xrc_roles PRIVATE "${VERBS_LIBRARY}")

add_executable(two_ids two_ids.c)
target_link_libraries(two_ids PRIVATE "${RDMACM_LIBRARY}" Threads::Threads)

add_executable(two_threads two_threads.c)
target_link_libraries(two_threads PRIVATE "${VERBS_LIBRARY}" Threads::Threads)
if(NOT SOFTHCA_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  foreach(sanitizer address thread)
    add_executable(two_threads_${sanitizer} two_threads.c)
    target_compile_options(two_threads_${sanitizer} PRIVATE -fsanitize=${sanitizer})
    target_link_libraries(two_threads_${sanitizer} PRIVATE -fsanitize=${sanitizer} "${VERBS_LIBRARY}")
  endforeach()
endif()
