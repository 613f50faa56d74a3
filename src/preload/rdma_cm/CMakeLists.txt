softhca_layer(TARGET preload_rdma_cm USES preload_instrument)
# librdmacm's header and the kernel's define the same constants.
set_source_files_properties(waits.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
