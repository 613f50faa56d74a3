softhca_layer(USES transport)
