softhca_layer(TARGET runtime USES cm_service xrc)
