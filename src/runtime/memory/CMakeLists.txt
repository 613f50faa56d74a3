softhca_layer(TARGET pinning USES os)
