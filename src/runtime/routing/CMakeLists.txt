softhca_layer(USES ring_files udp)
