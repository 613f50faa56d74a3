# softhca_program_test(NAME argument...): a test that gives these arguments to ./run.
function(softhca_program_test name)
  add_test(NAME programs.${name}
           COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/run" --build "${PROJECT_BINARY_DIR}" ${ARGN})
  set_tests_properties(programs.${name} PROPERTIES LABELS programs TIMEOUT 900 SKIP_RETURN_CODE 77)
endfunction()

softhca_program_test(harness test_harness)
softhca_program_test(hosts test_hosts)
softhca_program_test(rdmacm_utils test_rdmacm_utils)
softhca_program_test(faults test_faults)
softhca_program_test(block test_block)
softhca_program_test(block_failures test_block_failures)
softhca_program_test(rtrs_package test_rtrs_package)
softhca_program_test(applications test_applications)
softhca_program_test(libfabric test_libfabric)
softhca_program_test(mpi test_mpi)
softhca_program_test(pyverbs test_pyverbs)
softhca_program_test(ucx test_ucx)

add_subdirectory("${PROJECT_SOURCE_DIR}/examples/mpi" mpi)
softhca_program_test(congestion test_congestion)
