// The parts of the report, each as a string that ends with a zero byte. The build gives the paths,
// and an empty one for a part that is left out.

.macro text name, file
  .globl \name
  .hidden \name
\name:
  .ifnc "\file",""
    .incbin "\file"
  .endif
  .byte 0
.endm

  .section .rodata
  text softhca_report_html, REPORT_HTML
  text softhca_report_script, REPORT_SCRIPT
  text softhca_chart_script, CHART_SCRIPT

  .section .note.GNU-stack, "", %progbits
