softhca_layer(TARGET devices USES shards pinning)
