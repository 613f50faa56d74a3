# find_package(softhca) gives the target softhca::rtrs.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/softhca-targets.cmake")
