/* The firmware, in SRAM. `cargo xtask image` checks it against the register map and the budget. */
ENTRY(_start)
SECTIONS {
    . = 0x20000000;
    .entry : { KEEP(*(.entry)) }
    /* At the bottom, where an overflow is a stray access. */
    .stack : { LONG(0); . = ADDR(.entry) + 8192; _stack_top = .; }
    .text : { *(.text .text.*) }
    .rodata : ALIGN(8) { *(.srodata .srodata.* .rodata .rodata.*) }
    .data : ALIGN(8) { *(.sdata .sdata.* .data .data.*) . = ALIGN(8); _program_end = .; }
    .bss (NOLOAD) : ALIGN(8) { *(.sbss .sbss.* .bss .bss.*) . = ALIGN(8); _bss_end = .; }
    .tables (NOLOAD) : ALIGN(8) { *(.tables) _tables_end = .; }
    /DISCARD/ : { *(.eh_frame) }
}
