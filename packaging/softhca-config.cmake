# find_package(softhca) gives these targets:
#   softhca::softhca   the launcher, for add_test()
#   softhca::dv        softhcadv.h
#   softhca::rtrs      the RTRS library
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/softhca-targets.cmake")
