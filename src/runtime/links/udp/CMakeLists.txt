softhca_layer(USES directory observe ports)
