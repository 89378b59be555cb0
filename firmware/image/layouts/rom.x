/* The boot ROM. It has no variables, and keeps its stack above the longest image that it loads. */
ENTRY(_start)
SECTIONS {
    . = 0x10000000;
    .text : { KEEP(*(.entry)) *(.text .text.*) }
    .rodata : ALIGN(8) { *(.srodata .srodata.* .rodata .rodata.*) . = ALIGN(8); }
    .data : { *(.sdata .sdata.* .data .data.* .sbss .sbss.* .bss .bss.*) }
    . = 0x20080000 - 4K;
    .stack (NOLOAD) : { _stack_bottom = .; . += 4K; _stack_top = .; }
    /DISCARD/ : { *(.eh_frame) }
}
ASSERT(SIZEOF(.data) == 0, "the ROM cannot have variables")
