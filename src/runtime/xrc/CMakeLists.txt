softhca_layer(USES devices)
