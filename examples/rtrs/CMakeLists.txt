cmake_minimum_required(VERSION 3.16)
project(shout LANGUAGES CXX)

if(NOT TARGET softhca::rtrs)
  find_package(softhca REQUIRED)
endif()

add_executable(shout shout.cpp)
target_link_libraries(shout PRIVATE softhca::rtrs)
