softhca_layer(TARGET shards USES routing progress)
