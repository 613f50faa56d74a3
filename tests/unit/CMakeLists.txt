# softhca_unit_tests(FOLDER LAYER file...): one test program, for LAYER and those below it.
function(softhca_unit_tests layer linked)
  list(TRANSFORM ARGN PREPEND "${layer}/" OUTPUT_VARIABLE sources)
  add_executable(${layer}_tests ${sources})
  target_link_libraries(${layer}_tests PRIVATE softhca_${linked} GTest::gmock GTest::gtest_main)
  target_include_directories(${layer}_tests PRIVATE "${PROJECT_SOURCE_DIR}/tests")
  target_compile_definitions(${layer}_tests PRIVATE
    SOFTHCA_CAPTURES_DIR="${PROJECT_SOURCE_DIR}/tests/captures")
  add_test(NAME unit.${layer} COMMAND ${layer}_tests --gtest_brief=1)
  set_tests_properties(unit.${layer} PROPERTIES LABELS unit TIMEOUT 300)
endfunction()

softhca_unit_tests(base config
  chooser_test.cpp
  congestion_keys_test.cpp
  gid_test.cpp
  guarded_copy_test.cpp
  numbers_test.cpp
  options_test.cpp
  quantities_test.cpp
  words_test.cpp
)

softhca_unit_tests(wire wire
  infiniband_test.cpp
  mad_test.cpp
  packet_test.cpp
)

softhca_unit_tests(runtime check
  backlog_test.cpp
  descriptor_guard_test.cpp
  fault_guard_test.cpp
  gid_table_test.cpp
  limit_test.cpp
  memory_check_test.cpp
  peer_channel_test.cpp
  pin_table_test.cpp
  sockets_test.cpp
  stack_text_test.cpp
  trace_file_test.cpp
)

softhca_unit_tests(progress progress
  copy_chooser_test.cpp
  policy_test.cpp
  ring_test.cpp
)
set_target_properties(progress_tests PROPERTIES UNITY_BUILD ON)

softhca_unit_tests(cm cm
  agent_test.cpp
  manager_test.cpp
  state_table_test.cpp
)

softhca_unit_tests(congestion lossy
  algorithm_test.cpp
  send_window_test.cpp
  silence_judge_test.cpp
)

softhca_unit_tests(transport sim
  completion_queue_test.cpp
  congestion_state_test.cpp
  dma_engine_test.cpp
  faulty_wire.cpp
  flush_test.cpp
  reliable_test.cpp
  selective_repeat_test.cpp
  testbed.cpp
  unreliable_test.cpp
)

softhca_unit_tests(device config
  bring_up_test.cpp
  fault_test.cpp
  firmware_test.cpp
  profile_test.cpp
)
set_target_properties(device_tests PROPERTIES UNITY_BUILD ON)
target_link_options(device_tests PRIVATE LINKER:--wrap=_Znwm)

softhca_unit_tests(sim sim_files
  experiment_test.cpp
  rail_test.cpp
  scenario_test.cpp
)
set_target_properties(transport_tests sim_tests PROPERTIES UNITY_BUILD ON)

softhca_unit_tests(rtrs rtrs
  messages_test.cpp
  paths_test.cpp
)

softhca_unit_tests(block block
  extent_map_test.cpp
  formats_test.cpp
  session_handler_test.cpp
)

foreach(target rtrs_tests block_tests)
  target_link_libraries(${target} PRIVATE softhca_wire)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON)
endforeach()
