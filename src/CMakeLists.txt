# A layer may use only those before it. docs/architecture.md gives the job of each.
add_subdirectory(base)
add_subdirectory(wire)
add_subdirectory(congestion)
add_subdirectory(transport)
add_subdirectory(cm)
add_subdirectory(adapter)
add_subdirectory(sim)
add_subdirectory(host)
add_subdirectory(check)
add_subdirectory(dropin)

add_subdirectory(rtrs)
add_subdirectory(block)
add_subdirectory(cli)

# The fuzzers are steered by the branches that these take.
if(SOFTHCA_FUZZ)
  foreach(layer base wire congestion transport cm adapter host check preload rtrs_protocol rtrs block)
    target_compile_options(softhca_${layer} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
endif()
