// guarded_copy.hpp for AArch64. Nothing here touches the stack or the link register, so a fault at
// any instruction is recovered by a plain return. Stores whose order is promised are releases.

        .text

.macro  label name
        .globl  \name
        .hidden \name
\name:
.endm

.macro  function name
        .p2align 4
        .type   \name, %function
        label   \name
.endm

// Releases one piece if `bits` has the bit of its width set and as many bytes (x2) remain.
.macro  piece bits, log2_width, load, release
        tbz     \bits, \log2_width, 1f
        cmp     x2, 1 << \log2_width
        b.lo    1f
        \load   w4, [x1], 1 << \log2_width
        \release w4, [x0]
        add     x0, x0, 1 << \log2_width
        sub     x2, x2, 1 << \log2_width
1:
.endm

// Moves one piece of the body if its length (x3) has the bit of that width set.
.macro  body_piece log2_width, register
        tbz     x3, \log2_width, 1f
        ldr     \register, [x1], 1 << \log2_width
        str     \register, [x0], 1 << \log2_width
1:
.endm

        .p2align 6
        .cfi_startproc
label softhca_guarded_begin

// x0: to, x1: from, x2: size. The destination is a body of x3 bytes, then its last aligned word,
// then a tail of x5 bytes.
function softhca_guarded_copy
        add     x5, x0, x2
        and     x5, x5, 7
        add     x4, x5, 8
        subs    x3, x2, x4
        b.lo    .Lno_word
        b.eq    .Llast_word
        lsr     x6, x3, 6
        cbz     x6, .Lbody_under_64
.Lnext_64:
        ldp     q0, q1, [x1]
        ldp     q2, q3, [x1, 32]
        add     x1, x1, 64
        stp     q0, q1, [x0]
        stp     q2, q3, [x0, 32]
        add     x0, x0, 64
        subs    x6, x6, 1
        b.ne    .Lnext_64
.Lbody_under_64:
        tbz     x3, 5, .Lbody_under_32
        ldp     q0, q1, [x1], 32
        stp     q0, q1, [x0], 32
.Lbody_under_32:
        body_piece 4, q0
        body_piece 3, d0
        body_piece 2, s0
        body_piece 1, h0
        body_piece 0, b0
.Llast_word:
        ldr     x4, [x1], 8
        stlr    x4, [x0]
        cbz     x5, .Ldone
        add     x0, x0, 8
        mov     x2, x5
        b       .Lnarrowing

.Lno_word:
        piece   x0, 0, ldrb, stlrb
        piece   x0, 1, ldrh, stlrh
        piece   x0, 2, ldr, stlr
.Lnarrowing:
        piece   x2, 2, ldr, stlr
        piece   x2, 1, ldrh, stlrh
        piece   x2, 0, ldrb, stlrb
.Ldone:
        mov     w0, 1
        ret
        .size   softhca_guarded_copy, . - softhca_guarded_copy

// x0: word, x1: add, x2: &before.
function softhca_guarded_fetch_add
1:      ldaxr   x4, [x0]
        add     x5, x4, x1
        stlxr   w6, x5, [x0]
        cbnz    w6, 1b
        str     x4, [x2]
        mov     w0, 1
        ret
        .size   softhca_guarded_fetch_add, . - softhca_guarded_fetch_add

// x0: word, x1: compare, x2: swap, x3: &before. A mismatch stores the old value, so that
// read-only memory faults whatever it holds.
function softhca_guarded_compare_swap
1:      ldaxr   x4, [x0]
        cmp     x4, x1
        csel    x5, x2, x4, eq
        stlxr   w6, x5, [x0]
        cbnz    w6, 1b
        str     x4, [x3]
        mov     w0, 1
        ret
        .size   softhca_guarded_compare_swap, . - softhca_guarded_compare_swap

label softhca_guarded_end

label softhca_guarded_recovery
        mov     w0, 0
        ret
        .cfi_endproc

        .section .note.GNU-stack, "", %progbits
