softhca_layer(TARGET ring_files USES directory transport)
