softhca_layer(host USES adapter SOURCES
  data_path.cpp
  descriptor.cpp
  device.cpp
  event_loop.cpp
  fault_guard.cpp
  interfaces.cpp
  lane.cpp
  links.cpp
  local_socket.cpp
  log.cpp
  memory_check.cpp
  network.cpp
  port.cpp
  progress_thread.cpp
  ring.cpp
  ring_link.cpp
  ring_reader.cpp
  spin_lock.cpp
  switchboard.cpp
  udp_port.cpp
  udp_reader.cpp
  udp_sender.cpp
  udp_socket.cpp
)
target_link_libraries(softhca_host PUBLIC Threads::Threads)
