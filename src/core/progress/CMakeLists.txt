softhca_layer(USES faults)
