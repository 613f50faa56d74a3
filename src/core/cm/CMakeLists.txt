softhca_layer(USES wire)
