softhca_layer(TARGET preload_instrument USES check preload_hostile)
