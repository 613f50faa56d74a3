softhca_layer(HOT USES queues lossy)
