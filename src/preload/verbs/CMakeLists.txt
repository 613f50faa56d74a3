softhca_layer(HOT TARGET preload_verbs USES preload_libc)
