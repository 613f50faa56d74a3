softhca_layer(USES memory wire)
