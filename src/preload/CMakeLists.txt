# The hooks on the C library. They reach the device only through device_description.hpp and
# character_devices.hpp, so tests/guest can put another behind them.
add_library(softhca_hooks OBJECT
  hooks/device_files.cpp
  hooks/device_path.cpp
  hooks/device_tree.cpp
  hooks/dlopen_hook.cpp
  hooks/dlopen_stub.S
  hooks/listing_hooks.cpp
  hooks/netlink_hook.cpp
  hooks/next_symbol.cpp
  hooks/open_hooks.cpp
  hooks/path_hooks.cpp
  hooks/signal_hooks.cpp
  hooks/tree_mirror.cpp
)
softhca_show_headers(softhca_hooks)
target_link_libraries(softhca_hooks PUBLIC softhca_runtime ${CMAKE_DL_LIBS})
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
  last_words.cpp
  loaded_libraries.cpp
  objects.cpp
  process_device.cpp
  spare_memory.cpp
  stuck_destroy.cpp
  verb.cpp
  hooks/character_devices.cpp
  hooks/descriptor_hooks.cpp
  hooks/device_description.cpp
  hooks/ending_hooks.cpp
  hooks/function_patch.cpp
  hooks/port_counters.cpp
  hooks/system_call_hooks.cpp
  rdma_cm/abi.cpp
  rdma_cm/channels.cpp
  rdma_cm/commands.cpp
  rdma_cm/hooks.cpp
  rdma_cm/waits.cpp
  verbs/address_verbs.cpp
  verbs/data_verbs.cpp
  verbs/device_verbs.cpp
  verbs/direct_verbs.cpp
  verbs/domain_verbs.cpp
  verbs/event_verbs.cpp
  verbs/extended_polling.cpp
  verbs/helper_verbs.cpp
  verbs/memory_verbs.cpp
  verbs/name_verbs.cpp
  verbs/query_verbs.cpp
  verbs/queue_creation.cpp
  verbs/queue_verbs.cpp
  verbs/unsupported_verbs.cpp
  verbs/work_request_builder.cpp
  verbs/xrc_verbs.cpp
  watch/adversary.cpp
  watch/lost_wakeups.cpp
  watch/watched_verbs.cpp
  watch/watcher.cpp
)
# librdmacm's header and the kernel's define the same constants.
set_source_files_properties(rdma_cm/waits.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_definitions(softhca_preload PRIVATE SOFTHCA_VERSION="${PROJECT_VERSION}")
target_include_directories(softhca_preload PRIVATE "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(softhca_preload PRIVATE softhca_hooks softhca_check)

softhca_steer_fuzzers(softhca_preload)

set(exports "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(softhca_preload PROPERTIES OUTPUT_NAME softhca LINK_DEPENDS "${exports}")
target_link_options(softhca_preload PRIVATE "LINKER:--version-script=${exports}")

install(TARGETS softhca_preload LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")

set_target_properties(softhca_hooks softhca_preload PROPERTIES
                      UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
