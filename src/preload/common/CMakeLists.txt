softhca_layer(TARGET preload_common USES preload_interpose runtime)
