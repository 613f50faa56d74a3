softhca_layer(USES faults ring)
