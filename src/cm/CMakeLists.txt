softhca_layer(cm USES base wire SOURCES
  addressing.cpp
  agent.cpp
  channel.cpp
  connection.cpp
  explanation.cpp
  fabric_tag.cpp
  history.cpp
  id.cpp
  manager.cpp
  negotiation.cpp
  packet.cpp
  port_table.cpp
  prober.cpp
)
