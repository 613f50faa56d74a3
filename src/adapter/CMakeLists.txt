softhca_layer(adapter USES transport SOURCES
  commands.cpp
  firmware.cpp
  firmware_memory.cpp
  firmware_queues.cpp
  firmware_xrc.cpp
  qp_numbers.cpp
  verb_checks.cpp
)
