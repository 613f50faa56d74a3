softhca_layer(congestion USES base SOURCES
  dcqcn.cpp
  engine.cpp
  ldcp.cpp
  loss_window.cpp
  parameters.cpp
  swift.cpp
)
