softhca_layer(TARGET preload_interpose USES os)
target_sources(softhca_preload_interpose PRIVATE dlopen_stub.S)
target_link_libraries(softhca_preload_interpose PUBLIC ${CMAKE_DL_LIBS})

# These would rename the functions that the hooks define, or define them inline.
target_compile_options(softhca_preload_interpose PUBLIC -U_FORTIFY_SOURCE -U_FILE_OFFSET_BITS)
target_link_options(softhca_preload_interpose INTERFACE
  LINKER:--exclude-libs,ALL,--as-needed,-Bsymbolic-functions,-z,now,-z,nodelete
  LINKER:-z,start-stop-visibility=hidden
)
if(NOT SOFTHCA_SANITIZE)
  # A shared libstdc++ would be loaded before the program could load a newer one of its own.
  target_link_options(softhca_preload_interpose INTERFACE
                      -static-libstdc++ -static-libgcc LINKER:-z,defs)
  target_compile_definitions(softhca_preload_interpose INTERFACE SOFTHCA_PRIVATE_RUNTIME)
endif()
