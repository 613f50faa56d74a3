softhca_layer(TARGET preload_hostile USES preload_common)
