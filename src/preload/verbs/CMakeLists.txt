softhca_layer(TARGET preload_verbs USES preload_libc)
