// The hook on dlopen. The C library finds RUNPATH and $ORIGIN from the return address, so the real
// function must be reached by a jump, which C++ cannot promise.
#if defined(__x86_64__)
#include <cet.h>
#endif

        .text
        .p2align 4
        .globl  dlopen
        .type   dlopen, %function
dlopen:
        .cfi_startproc
#if defined(__x86_64__)
        .intel_syntax noprefix
        _CET_ENDBR
        push    rsi
        .cfi_adjust_cfa_offset 8
        call    softhca_plan_dlopen
        pop     rsi
        .cfi_adjust_cfa_offset -8
        mov     rdi, rax
        jmp     rdx
#else
        stp     x1, x30, [sp, -16]!
        .cfi_adjust_cfa_offset 16
        .cfi_rel_offset x30, 8
        bl      softhca_plan_dlopen
        // Branch target identification lets a jump enter a function only through x16 or x17.
        mov     x16, x1
        ldp     x1, x30, [sp], 16
        .cfi_adjust_cfa_offset -16
        .cfi_restore x30
        br      x16
#endif
        .cfi_endproc
        .size   dlopen, . - dlopen

        .section .note.GNU-stack, "", %progbits
