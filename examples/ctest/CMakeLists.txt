# A project whose RDMA test runs under CTest, on softhca.
cmake_minimum_required(VERSION 3.16)
project(rdma_test LANGUAGES C)

find_package(softhca REQUIRED)
enable_testing()

add_executable(send_test send_test.c ../bugs/loopback.c)
target_compile_options(send_test PRIVATE -g)
target_link_libraries(send_test PRIVATE ibverbs)

set(program $<TARGET_FILE:send_test>)
add_test(NAME checked COMMAND softhca::softhca run --check -- ${program})
add_test(NAME hostile COMMAND softhca::softhca sweep --seeds 10 --check -- ${program})
add_test(NAME lossy COMMAND softhca::softhca run --fault drop=2% --seed 1
                            --timeout-scale 0.1 -- ${program})
