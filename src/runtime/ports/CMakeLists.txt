softhca_layer(USES os config)
