softhca_layer(USES queues lossy)
