/* The kernel maps a program's code 64 KiB at a time. Code that a node's agent seldom runs is kept apart, so that it
   does not come along with its neighbours. Each pattern is the start of a mangled name. One busy function in here
   costs 64 KiB, so shared generic code stays out. */
SECTIONS {
  .text.seldom : {
    *(.text._ZN12muster_agent5serve* .text._ZN12muster_agent3net6server* .text._ZN12muster_agent8balancer*)
    *(.text._ZN12muster_agent4disk* .text._ZN12muster_agent6config6import*)
    *(.text._ZN8async_io* .text._ZN14async_executor* .text._ZN10async_task* .text._ZN10async_tftp* .text._ZN8dhcproto*)
    *(.text._ZN17prometheus_client* .text._ZN3csv* .text._ZN8csv_core* .text._ZN6rustls6server*)
    *(.text._ZN13hickory_proto* .text._ZN11hickory_net* .text._ZN16hickory_resolver* .text._ZN4moka*)
    *(.text._ZN13data_encoding* .text._ZN17annotate_snippets* .text._ZN11miniz_oxide* .text._ZN6flate2*)
    *(.text._ZN12clap_builder6output13help_template* .text._ZN12clap_builder5error* .text._ZN11encoding_rs7variant*)
    *(.text._R*5gimli4read* .text._R*9addr2line[0-9]* .text._R*14rustc_demangle2v0* .text._R*12backtrace_rs*)
    *(.text._ZN*LT$hickory_* .text._ZN*LT$moka..* .text._ZN*LT$rustls..server..tls1* .text._ZN*LT$muster_agent..serve..[a-r]*)
    *(.text._ZN*drop_in_place$LT$hickory_* .text._ZN*drop_in_place$LT$moka..* .text._ZN*drop_in_place$LT$muster_agent..serve..[a-r]*)
    *(.text._ZN6rustls6client5tls12* .text._ZN*LT$rustls..client..tls12..* .text._ZN3tar*)
    *(.text._ZN12muster_agent6config9discovery* .text._ZN12muster_agent6attest*)
    *(.text.avx.rtm .text.sse4.2 .text.ssse3)
    *libc.a:gconv_simple*(.text) *libc.a:vfwprintf*(.text) *libc.a:strto[fdl]*_l.o(.text) *libc.a:printf_fp*(.text)
    *edwards25519_*(.text) *chacha*_x86_64*(.text) *mldsa_*(.text)
  }
} INSERT AFTER .text;
