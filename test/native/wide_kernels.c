/*
 * Stands in for ffi/collectives/reduce.c, to check the 64-byte-wide kernels on a CPU without AVX-512. It is the same
 * source, but the compiler splits each operation into narrower ones, and float16 is converted without the CPU's help.
 */
#define usable_kernel_sets native_kernel_sets
#include "collectives/reduce.c" // NOLINT(bugprone-suspicious-include)
#undef usable_kernel_sets

#define NAME(x) wide_##x
#define TARGET
#define WIDTH 64
#pragma GCC diagnostic ignored "-Wpsabi"
#include "collectives/kernels.inc"

int usable_kernel_sets(const kernel_set *sets[KERNEL_SETS]) {
  sets[0] = &wide_kernels;
  return 1;
}
