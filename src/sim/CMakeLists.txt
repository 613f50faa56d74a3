# Scenario files and results. Their libraries are slow to optimise, and nothing here is hot.
set(files report/json_output.cpp report/text_output.cpp scenario_file.cpp)
softhca_layer(USES config progress WITHOUT ${files})

add_library(softhca_sim_files STATIC ${files} report/report_assets.S)
target_link_libraries(softhca_sim_files PUBLIC softhca_sim)
set_target_properties(softhca_sim_files PROPERTIES UNITY_BUILD ON)
target_compile_options(softhca_sim_files PRIVATE -O0)

if(NOT SOFTHCA_WITH_CHARTJS)
  set(CHART_JS "")
endif()
set(page "${CMAKE_CURRENT_SOURCE_DIR}/report/report.html")
set(script "${CMAKE_CURRENT_SOURCE_DIR}/report/report.js")
set_source_files_properties(report/report_assets.S PROPERTIES
  COMPILE_DEFINITIONS "REPORT_HTML=\"${page}\";REPORT_SCRIPT=\"${script}\";CHART_SCRIPT=\"${CHART_JS}\""
  OBJECT_DEPENDS "${page};${script};${CHART_JS}")
