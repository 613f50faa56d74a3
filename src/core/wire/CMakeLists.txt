softhca_layer(USES errors)
target_link_libraries(softhca_wire PRIVATE "${ISAL_LIBRARY}")
