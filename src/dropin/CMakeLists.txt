# The library that `softhca run` preloads.
add_library(softhca_preload SHARED
  signal_hooks.cpp
)
target_include_directories(softhca_preload PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(softhca_preload PRIVATE softhca_host ${CMAKE_DL_LIBS})

# These would rename the functions that the hooks define, or define them inline.
target_compile_options(softhca_preload PRIVATE -U_FORTIFY_SOURCE -U_FILE_OFFSET_BITS)

set(exports "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(softhca_preload PROPERTIES OUTPUT_NAME softhca LINK_DEPENDS "${exports}")
target_link_options(softhca_preload PRIVATE
  "LINKER:--version-script=${exports}"
  LINKER:--exclude-libs,ALL,--as-needed,-Bsymbolic-functions,-z,now,-z,nodelete
)
if(NOT SOFTHCA_SANITIZE)
  # A shared libstdc++ would be loaded before the program could load a newer one of its own.
  target_link_options(softhca_preload PRIVATE -static-libstdc++ -static-libgcc LINKER:-z,defs)
endif()

install(TARGETS softhca_preload LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")
