#include "collectives/reduce.h"

#include <math.h>
#include <string.h>

/* One version serves every CPU, since a fused multiply-add would round the two operands' terms differently. */
#define COMPLEX_PRODUCT(name, part)                                                                                    \
  static void name(void *target, const void *left, const void *right, size_t bytes) {                                  \
    for (size_t at = 0; at < bytes; at += 2 * sizeof(part)) {                                                          \
      part a[2];                                                                                                       \
      part b[2];                                                                                                       \
      memcpy(a, (const char *)left + at, sizeof a);                                                                    \
      memcpy(b, (const char *)right + at, sizeof b);                                                                   \
      part real = a[0] * b[0] - a[1] * b[1];                                                                           \
      part imaginary = a[0] * b[1] + a[1] * b[0];                                                                      \
      part result[] = {isnan(real) ? NAN : real, isnan(imaginary) ? NAN : imaginary};                                  \
      memcpy((char *)target + at, result, sizeof result);                                                              \
    }                                                                                                                  \
  }
COMPLEX_PRODUCT(complex64_product, float)
COMPLEX_PRODUCT(complex128_product, double)

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>

#define NAME(x) avx512_##x
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl")))
#define WIDTH 64
#define WIDEN_HALF(narrow) _mm512_cvtph_ps((__m256i)(narrow))
#define NARROW_HALF(bits) _mm512_cvtps_ph((__m512)(bits), _MM_FROUND_TO_NEAREST_INT)
#include "collectives/kernels.inc"

#define NAME(x) avx2_##x
#define TARGET __attribute__((target("avx2,f16c")))
#define WIDTH 32
#define WIDEN_HALF(narrow) _mm256_cvtph_ps((__m128i)(narrow))
#define NARROW_HALF(bits) _mm256_cvtps_ph((__m256)(bits), _MM_FROUND_TO_NEAREST_INT)
#include "collectives/kernels.inc"
#else
#include <arm_neon.h>

#define WIDEN_HALF(narrow) vcvt_f32_f16((float16x4_t)(narrow))
#define NARROW_HALF(bits) vcvt_f16_f32((float32x4_t)(bits))
#endif

/* SSE2 or NEON, which every CPU of its kind has. */
#define NAME(x) baseline_##x
#define TARGET
#define WIDTH 16
#include "collectives/kernels.inc"

int usable_kernel_sets(const kernel_set *sets[KERNEL_SETS]) {
  int count = 0;
#ifdef __x86_64__
  enum { YMM_STATE = 0x06, ZMM_STATE = 0xe6 };
  const unsigned avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | (unsigned)bit_AVX512VL;
  unsigned basic = 0;
  unsigned extended = 0;
  unsigned saved_state = 0;
  unsigned unused[3];
  __get_cpuid(1, &unused[0], &unused[1], &basic, &unused[2]);
  __get_cpuid_count(7, 0, &unused[0], &extended, &unused[1], &unused[2]);
  /* The CPU may have registers that the kernel does not save. */
  if (basic & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(saved_state) : "c"(0) : "edx");
  if ((extended & avx512) == avx512 && (saved_state & ZMM_STATE) == ZMM_STATE) sets[count++] = &avx512_kernels;
  if ((extended & bit_AVX2) && (basic & bit_F16C) && (saved_state & YMM_STATE) == YMM_STATE) {
    sets[count++] = &avx2_kernels;
  }
#endif
  sets[count++] = &baseline_kernels;
  return count;
}

static bool is_exactly_zero(const muster_number *number) {
  return number->exact == 0 && !(number->flags & MUSTER_NUMBER_OVERFLOWED);
}

/* No integer but zero brings a product back into range, so one that has left it only needs to be marked. */
static void multiply_exactly(muster_number *result, const muster_number *a, const muster_number *b) {
  const __int128 limit = (__int128)1 << 63;
  result->exact = a->exact * b->exact;
  if (is_exactly_zero(a) || is_exactly_zero(b)) {
    result->flags &= ~(uint64_t)MUSTER_NUMBER_OVERFLOWED;
  } else if (result->exact > limit || result->exact < -limit) {
    result->flags |= MUSTER_NUMBER_OVERFLOWED;
    result->exact = 1;
  }
}

static double scaled_down(const muster_number *number) {
  return number->flags & MUSTER_NUMBER_SCALED ? number->approximate : number->approximate * 0x1p-64;
}

/* A sum that is too large for a double is kept scaled, since later terms or a mean's division may bring it back. */
static void add_approximately(muster_number *result, const muster_number *a, const muster_number *b) {
  double sum = a->approximate + b->approximate;
  if (result->flags & MUSTER_NUMBER_SCALED || isinf(sum)) {
    double scaled = scaled_down(a) + scaled_down(b);
    sum = scaled * 0x1p64;
    result->flags &= ~(uint64_t)MUSTER_NUMBER_SCALED;
    if (isinf(sum)) {
      result->flags |= MUSTER_NUMBER_SCALED;
      sum = scaled;
    }
  }
  result->approximate = isnan(sum) ? NAN : sum;
}

static void fold_numbers(void *target, const void *left, const void *right, size_t bytes, int32_t op) {
  fold_kernel *fold_doubles = baseline_kernels.fold[MUSTER_FLOAT64][op];
  for (size_t at = 0; at < bytes; at += sizeof(muster_number)) {
    muster_number a;
    muster_number b;
    memcpy(&a, (const char *)left + at, sizeof a);
    memcpy(&b, (const char *)right + at, sizeof b);
    muster_number result = {.flags = a.flags | b.flags};
    if (op == MUSTER_SUM) {
      add_approximately(&result, &a, &b);
    } else if (fold_doubles) {
      fold_doubles(&result.approximate, &a.approximate, &b.approximate, sizeof(double));
    }
    switch (op) {
    case MUSTER_SUM: result.exact = a.exact + b.exact; break;
    case MUSTER_MIN: result.exact = a.exact < b.exact ? a.exact : b.exact; break;
    case MUSTER_MAX: result.exact = a.exact > b.exact ? a.exact : b.exact; break;
    case MUSTER_BAND: result.exact = a.exact & b.exact; break;
    case MUSTER_BOR: result.exact = a.exact | b.exact; break;
    case MUSTER_BXOR: result.exact = a.exact ^ b.exact; break;
    default: multiply_exactly(&result, &a, &b);
    }
    memcpy((char *)target + at, &result, sizeof result);
  }
}

#define NUMBER_FOLD(name, op)                                                                                          \
  static void name(void *target, const void *left, const void *right, size_t bytes) {                                  \
    fold_numbers(target, left, right, bytes, op);                                                                      \
  }
NUMBER_FOLD(number_sum, MUSTER_SUM)
NUMBER_FOLD(number_min, MUSTER_MIN)
NUMBER_FOLD(number_max, MUSTER_MAX)
NUMBER_FOLD(number_product, MUSTER_PRODUCT)
NUMBER_FOLD(number_band, MUSTER_BAND)
NUMBER_FOLD(number_bor, MUSTER_BOR)
NUMBER_FOLD(number_bxor, MUSTER_BXOR)

fold_kernel *find_fold(const kernel_set *set, int32_t type, int32_t op) {
  static fold_kernel *const number_folds[MUSTER_OPERATORS] = {
      [MUSTER_SUM] = number_sum,         [MUSTER_MIN] = number_min,   [MUSTER_MAX] = number_max,
      [MUSTER_PRODUCT] = number_product, [MUSTER_BAND] = number_band, [MUSTER_BOR] = number_bor,
      [MUSTER_BXOR] = number_bxor};
  if (type < 0 || type >= MUSTER_TYPES || op < 0 || op >= MUSTER_OPERATORS) return NULL;
  return type == MUSTER_NUMBER ? number_folds[op] : set->fold[type][op];
}

void copy_past_cache(char *target, const char *source, size_t bytes) {
  size_t done = 0;
#ifdef __x86_64__
  done = least(-(uintptr_t)target % CACHE_LINE, bytes);
  memcpy(target, source, done);
  for (; done + CACHE_LINE <= bytes; done += CACHE_LINE) {
    for (size_t at = done; at < done + CACHE_LINE; at += sizeof(__m128i)) {
      _mm_stream_si128((__m128i *)(target + at), _mm_loadu_si128((const __m128i *)(source + at)));
    }
  }
  /* Such stores are not ordered with the one that publishes them. */
  _mm_sfence();
#endif
  memcpy(target + done, source + done, bytes - done);
}

size_t type_bytes(int32_t type) {
  static const uint8_t sizes[MUSTER_TYPES] = {1, 1, 4, 4, 8, 8, 2, 2, 4, 8, 1, 2, 2, 8, 16, sizeof(muster_number)};
  return sizes[type];
}
