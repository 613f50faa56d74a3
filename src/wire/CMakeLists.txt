softhca_layer(wire USES base SOURCES
  cm_ip_header.cpp
  icrc.cpp
  ip_header.cpp
  mad.cpp
)
target_link_libraries(softhca_wire PRIVATE "${ISAL_LIBRARY}")
