add_subdirectory(check)

# The library that `softhca run` preloads. Its own file puts the real devices behind sysfs/.
add_library(softhca_preload SHARED devices.cpp)
set(softhca_group softhca_preload_common)
foreach(layer interpose sysfs common hostile instrument rdma_cm libc verbs)
  add_subdirectory(${layer})
  get_target_property(type softhca_preload_${layer} TYPE)
  if(type STREQUAL STATIC_LIBRARY)
    set(last_compiled softhca_preload_${layer})
    # From an archive, the linker would neither take nor export a hook or a verb.
    target_link_libraries(softhca_preload PRIVATE $<TARGET_OBJECTS:${last_compiled}>)
  endif()
  target_link_libraries(softhca_preload PRIVATE softhca_preload_${layer})
endforeach()
target_compile_definitions(${last_compiled} PUBLIC SOFTHCA_VERSION="${PROJECT_VERSION}")
target_include_directories(${last_compiled} PRIVATE "${PROJECT_SOURCE_DIR}/include")
softhca_steer_fuzzers(softhca_preload)

set(exports "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(softhca_preload PROPERTIES OUTPUT_NAME softhca LINK_DEPENDS "${exports}")
target_link_options(softhca_preload PRIVATE "LINKER:--version-script=${exports}")

install(TARGETS softhca_preload LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")
