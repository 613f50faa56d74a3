set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bench")

add_executable(rtrs_rate rtrs_rate.cpp)
target_link_libraries(rtrs_rate PRIVATE softhca::rtrs)

add_executable(connection_rate connection_rate.cpp)
target_link_libraries(connection_rate PRIVATE rdmacm ibverbs)

add_executable(core_distance core_distance.cpp)
target_link_libraries(core_distance PRIVATE Threads::Threads)

add_executable(one_thread one_thread.cpp)
target_link_libraries(one_thread PRIVATE ibverbs)

add_executable(round_trip round_trip.cpp)
target_link_libraries(round_trip PRIVATE ibverbs)

add_executable(scale scale.cpp)
target_link_libraries(scale PRIVATE ibverbs Threads::Threads)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(MPI_FOUND)
  add_executable(allreduce allreduce.cpp)
  target_link_libraries(allreduce PRIVATE MPI::MPI_CXX)
endif()
