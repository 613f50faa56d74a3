// guarded_copy.hpp and crc_copy.hpp for x86-64. Nothing here touches the stack, so a fault at any
// instruction is recovered by a plain return. The processor makes stores visible in program order.
#include <cet.h>

// Values of CopyMethod.
#define METHOD_AVX 2
#define METHOD_AVX_AND_STRING 3

// Below this, `rep movsb` takes longer to start than the vector loop takes to finish.
#define STRING_THRESHOLD 8192

        .intel_syntax noprefix
        .text

.macro  label name
        .globl  \name
        .hidden \name
\name:
.endm

.macro  function name
        .p2align 4
        .type   \name, @function
        label   \name
        _CET_ENDBR
.endm

// Moves one piece if `bits` has the bit of its width set and as many bytes (rdx) remain.
.macro  piece bits, width, register
        test    \bits, \width
        jz      1f
        cmp     edx, \width
        jb      1f
        mov     \register, [rsi]
        mov     [rdi], \register
        add     rsi, \width
        add     rdi, \width
        sub     edx, \width
1:
.endm

// Moves a body of one to two times `width` bytes, as two pieces that may overlap.
.macro  both_ends move, width, first, second
        \move   \first, [rsi]
        \move   \second, [rsi + r9 - \width]
        \move   [rdi], \first
        \move   [rdi + r9 - \width], \second
.endm

// Moves what follows the body, and returns.
.macro  finish
        mov     rax, [rsi + r9]
        mov     [rdi + r9], rax
        test    r8d, r8d
        jnz     .Ltail
        mov     eax, 1
        ret
.endm

// Moves four vectors of the body, which start at the offset rcx.
.macro  four_vectors move, width, vector
        .irp    i, 0, 1, 2, 3
        \move   \vector\()\i, [rsi + rcx + \i * \width]
        .endr
        .irp    i, 0, 1, 2, 3
        \move   [rdi + rcx + \i * \width], \vector\()\i
        .endr
.endm

// Moves a body of two to four vectors.
.macro  few_vectors move, width, vector
        \move   \vector\()0, [rsi]
        \move   \vector\()1, [rsi + \width]
        \move   \vector\()2, [rsi + r9 - 2 * \width]
        \move   \vector\()3, [rsi + r9 - \width]
        \move   [rdi], \vector\()0
        \move   [rdi + \width], \vector\()1
        \move   [rdi + r9 - 2 * \width], \vector\()2
        \move   [rdi + r9 - \width], \vector\()3
.endm

// Moves a body of more than four vectors, upwards. The loop's stores are aligned.
.macro  many_vectors move, width, vector
        \move   \vector\()0, [rsi]
        \move   [rdi], \vector\()0
        mov     ecx, edi
        neg     ecx
        and     ecx, \width - 1
        lea     rax, [r9 - 4 * \width]
        cmp     rcx, rax
        jae     3f
        .p2align 4
2:      four_vectors \move, \width, \vector
        add     rcx, 4 * \width
        cmp     rcx, rax
        jb      2b
3:      mov     rcx, rax
        four_vectors \move, \width, \vector
.endm

// Moves `sum` on by the distance that `factors` stand for, and adds `next` to it.
.macro  fold vector, sum, factors, next
        vpclmulqdq \vector\()6, \vector\sum, \vector\factors, 0x00
        vpclmulqdq \vector\sum, \vector\sum, \vector\factors, 0x11
        vpxor   \vector\()6, \vector\()6, \vector\next
        vpxor   \vector\sum, \vector\sum, \vector\()6
.endm

// CopyAndFold of crc_copy.cpp. rdi: to, rsi: from, rdx: size, ecx: the CRC register, r8: factors,
// r9: rest. Four sums hide the multiplier's latency. Each byte is loaded once, so the CRC is that
// of what was stored even if the program is changing its buffer.
.macro  copy_and_fold vector, width, load_factors
        vmovd   xmm5, ecx
        xor     ecx, ecx
        four_vectors vmovdqu, \width, \vector
        vpxor   \vector\()0, \vector\()0, \vector\()5
        \load_factors \vector\()4, [r8]
        jmp     2f
        .p2align 4
1:      .irp    i, 0, 1, 2, 3
        vmovdqu \vector\()5, [rsi + rcx + \i * \width]
        vmovdqu [rdi + rcx + \i * \width], \vector\()5
        fold    \vector, \i, 4, 5
        .endr
2:      add     rcx, 4 * \width
        cmp     rcx, rdx
        jb      1b
        \load_factors \vector\()4, [r8 + 16]
        .irp    i, 1, 2, 3
        fold    \vector, 0, 4, \i
        .endr
        vmovdqu [r9], \vector\()0
        vzeroupper
        mov     eax, 1
        ret
.endm

        .p2align 6
        .cfi_startproc
label softhca_guarded_begin

// rdi: to, rsi: from, rdx: size. The destination is a body of r9 bytes, then its last aligned
// word, then a tail of r8 bytes.
function softhca_guarded_copy
        lea     r8d, [rdi + rdx]
        and     r8d, 7
        lea     r9, [rdx - 8]
        sub     r9, r8
        jl      .Lno_word
        jz      .Llast_word
        cmp     r9, 32
        ja      .Lbody_over_32
        cmp     r9d, 16
        jb      .Lbody_under_16
        both_ends movups, 16, xmm0, xmm1
.Llast_word:
        finish

.Lbody_under_16:
        cmp     r9d, 8
        jb      .Lbody_under_8
        both_ends mov, 8, rax, rcx
        finish
.Lbody_under_8:
        cmp     r9d, 4
        jb      .Lbody_under_4
        both_ends mov, 4, eax, ecx
        finish
.Lbody_under_4:
        movzx   eax, byte ptr [rsi]
        mov     [rdi], al
        cmp     r9d, 1
        je      .Llast_word
        movzx   eax, word ptr [rsi + r9 - 2]
        mov     [rdi + r9 - 2], ax
        finish

.Lbody_over_32:
        cmp     r9, 64
        ja      .Lbody_over_64
        few_vectors movups, 16, xmm
        finish

.Lbody_over_64:
        movzx   eax, byte ptr [rip + softhca_copy_method]
        cmp     eax, METHOD_AVX
        jb      .Lwithout_avx
        cmp     r9, 128
        ja      .Lbody_over_128
        few_vectors vmovups, 32, ymm
        vzeroupper
        finish
.Lbody_over_128:
        cmp     r9, STRING_THRESHOLD
        jae     .Llong_body
.Lavx:
        many_vectors vmovups, 32, ymm
        vzeroupper
        finish
.Lwithout_avx:
        test    eax, eax
        jz      softhca_decide_and_copy
        many_vectors movups, 16, xmm
        finish

.Llong_body:
        cmp     eax, METHOD_AVX_AND_STRING
        jne     .Lavx
        // `rep movsb` falls to a third of the loop's speed between two cores when source and
        // destination lie differently within their cache lines.
        mov     eax, edi
        xor     eax, esi
        test    al, 63
        jnz     .Lavx
        // Its stores have no order among themselves, but all precede the next instruction's.
        mov     rcx, r9
        rep movsb
        xor     r9d, r9d
        finish

.Ltail:
        lea     rsi, [rsi + r9 + 8]
        lea     rdi, [rdi + r9 + 8]
        mov     edx, r8d
        jmp     .Lnarrowing
.Lno_word:
        test    dil, 7
        jz      .Lnarrowing
        piece   dil, 1, al
        piece   dil, 2, ax
        piece   dil, 4, eax
.Lnarrowing:
        piece   dl, 4, eax
        piece   dl, 2, ax
        piece   dl, 1, al
        mov     eax, 1
        ret
        .size   softhca_guarded_copy, . - softhca_guarded_copy

// rdi: to, rsi: from, rdx: size. Memory is the limit here, so wider vectors would gain nothing.
function softhca_guarded_stream_lines
        xor     ecx, ecx
        .p2align 4
1:      .irp    i, 0, 1, 2, 3
        movups  xmm\i, [rsi + rcx + \i * 16]
        .endr
        .irp    i, 0, 1, 2, 3
        movntps [rdi + rcx + \i * 16], xmm\i
        .endr
        add     rcx, 64
        cmp     rcx, rdx
        jb      1b
        sfence
        mov     eax, 1
        ret
        .size   softhca_guarded_stream_lines, . - softhca_guarded_stream_lines

function softhca_guarded_fold_128
        copy_and_fold xmm, 16, vmovdqu
        .size   softhca_guarded_fold_128, . - softhca_guarded_fold_128

function softhca_guarded_fold_256
        copy_and_fold ymm, 32, vbroadcasti128
        .size   softhca_guarded_fold_256, . - softhca_guarded_fold_256

// rdi: word, rsi: add, rdx: &before.
function softhca_guarded_fetch_add
        lock xadd [rdi], rsi
        mov     [rdx], rsi
        mov     eax, 1
        ret
        .size   softhca_guarded_fetch_add, . - softhca_guarded_fetch_add

// rdi: word, rsi: compare, rdx: swap, rcx: &before.
function softhca_guarded_compare_swap
        mov     rax, rsi
        lock cmpxchg [rdi], rdx
        mov     [rcx], rax
        mov     eax, 1
        ret
        .size   softhca_guarded_compare_swap, . - softhca_guarded_compare_swap

label softhca_guarded_end

label softhca_guarded_recovery
        sfence
        cmp     byte ptr [rip + softhca_copy_method], METHOD_AVX
        jb      1f
        vzeroupper
1:      xor     eax, eax
        ret
        .cfi_endproc

        .section .note.GNU-stack, "", @progbits
