softhca_layer(USES device)
