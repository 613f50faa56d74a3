softhca_layer(USES memory)
target_link_libraries(softhca_os PUBLIC Threads::Threads)
