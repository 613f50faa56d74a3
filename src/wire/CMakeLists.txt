softhca_layer(wire USES base SOURCES
  icrc.cpp
  ip_header.cpp
)
target_link_libraries(softhca_wire PRIVATE "${ISAL_LIBRARY}")
