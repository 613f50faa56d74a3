softhca_layer(TARGET cm_service USES devices)
