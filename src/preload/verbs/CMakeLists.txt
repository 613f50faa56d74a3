softhca_layer(TARGET preload_verbs USES preload_libc)
target_compile_definitions(softhca_preload_verbs PUBLIC SOFTHCA_VERSION="${PROJECT_VERSION}")
target_include_directories(softhca_preload_verbs PRIVATE "${PROJECT_SOURCE_DIR}/include")
