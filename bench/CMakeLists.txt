set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bench")

add_executable(rtrs_rate rtrs_rate.cpp)
target_link_libraries(rtrs_rate PRIVATE softhca::rtrs)

add_executable(connection_rate connection_rate.cpp)
target_link_libraries(connection_rate PRIVATE rdmacm ibverbs)
