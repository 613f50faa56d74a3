softhca_layer(congestion USES base SOURCES
  loss_window.cpp
)
