softhca_layer(TARGET preload_libc USES preload_rdma_cm)
