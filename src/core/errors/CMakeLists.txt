softhca_layer(USES base)
