# A layer may use only those before it. docs/architecture.md gives the job of each.
foreach(layer base errors wire memory queues lossy transport cm device faults progress)
  add_subdirectory(core/${layer})
endforeach()
add_subdirectory(config)
add_subdirectory(sim)
add_subdirectory(os)
foreach(layer observe memory ports directory links/ring links/udp routing progress device cm xrc
              process)
  add_subdirectory(runtime/${layer})
endforeach()
add_subdirectory(preload)

add_subdirectory(rtrs)
add_subdirectory(block)
add_subdirectory(cli)
