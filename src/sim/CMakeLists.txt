softhca_layer(sim USES transport SOURCES
  endpoint.cpp
  faulty_wire.cpp
  host.cpp
  scheduler.cpp
)
