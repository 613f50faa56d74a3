softhca_layer(host SOURCES
  fault_guard.cpp
  memory_check.cpp
  USES base
)
target_link_libraries(softhca_host PUBLIC Threads::Threads)
