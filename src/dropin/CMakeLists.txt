# The hooks on the C library. They reach the device only through device_description.hpp and
# character_devices.hpp, so tests/guest can put another behind them.
add_library(softhca_hooks OBJECT
  device_files.cpp
  device_path.cpp
  device_tree.cpp
  dlopen_hook.cpp
  dlopen_stub.S
  listing_hooks.cpp
  netlink_hook.cpp
  next_symbol.cpp
  open_hooks.cpp
  path_hooks.cpp
  signal_hooks.cpp
  tree_mirror.cpp
)
softhca_include_as(softhca_hooks dropin)
target_link_libraries(softhca_hooks PUBLIC softhca_host ${CMAKE_DL_LIBS})
# These would rename the functions that the hooks define, or define them inline.
target_compile_options(softhca_hooks PUBLIC -U_FORTIFY_SOURCE -U_FILE_OFFSET_BITS)
target_link_options(softhca_hooks INTERFACE
  LINKER:--exclude-libs,ALL,--as-needed,-Bsymbolic-functions,-z,now,-z,nodelete
  LINKER:-z,start-stop-visibility=hidden
)
if(NOT SOFTHCA_SANITIZE)
  # A shared libstdc++ would be loaded before the program could load a newer one of its own.
  target_link_options(softhca_hooks INTERFACE -static-libstdc++ -static-libgcc LINKER:-z,defs)
  target_compile_definitions(softhca_hooks INTERFACE SOFTHCA_PRIVATE_RUNTIME)
endif()

# The library that `softhca run` preloads.
add_library(softhca_preload SHARED
  address_verbs.cpp
  adversary.cpp
  character_devices.cpp
  data_verbs.cpp
  descriptor_hooks.cpp
  device_description.cpp
  device_verbs.cpp
  direct_verbs.cpp
  domain_verbs.cpp
  event_verbs.cpp
  extended_polling.cpp
  helper_verbs.cpp
  last_words.cpp
  loaded_libraries.cpp
  lost_wakeups.cpp
  memory_verbs.cpp
  name_verbs.cpp
  objects.cpp
  port_counters.cpp
  process_device.cpp
  query_verbs.cpp
  queue_creation.cpp
  queue_verbs.cpp
  rdma_cm_abi.cpp
  rdma_cm_channels.cpp
  rdma_cm_commands.cpp
  rdma_cm_hooks.cpp
  rdma_cm_waits.cpp
  spare_memory.cpp
  stuck_destroy.cpp
  unsupported_verbs.cpp
  verb.cpp
  watched_verbs.cpp
  watcher.cpp
  work_request_builder.cpp
  xrc_verbs.cpp
)
# librdmacm's header and the kernel's define the same constants.
set_source_files_properties(rdma_cm_waits.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_definitions(softhca_preload PRIVATE SOFTHCA_VERSION="${PROJECT_VERSION}")
target_include_directories(softhca_preload PRIVATE "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(softhca_preload PRIVATE softhca_hooks softhca_check)

set(exports "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(softhca_preload PROPERTIES OUTPUT_NAME softhca LINK_DEPENDS "${exports}")
target_link_options(softhca_preload PRIVATE "LINKER:--version-script=${exports}")

install(TARGETS softhca_preload LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")

set_target_properties(softhca_hooks softhca_preload PROPERTIES
                      UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
