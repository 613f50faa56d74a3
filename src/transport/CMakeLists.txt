softhca_layer(transport USES wire congestion SOURCES
  completion_queue.cpp
  explanation.cpp
  key_table.cpp
  placement.cpp
  qp_transitions.cpp
  queue_pair.cpp
  receive_queue.cpp
  reply_queue.cpp
  requester.cpp
  responder.cpp
  send_queue.cpp
  send_window.cpp
  shard.cpp
  timer.cpp
)
