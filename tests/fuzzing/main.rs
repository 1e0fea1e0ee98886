//! libFuzzer brings `main`. The rest is in the library, which clippy sees without compiling libFuzzer.

#![no_main]

use muster_fuzz as _;
