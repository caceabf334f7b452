/*
 * The kernels for one instruction set, written once with the compilers' vector types. The includer defines
 * NAME(x), TARGET, WIDTH (bytes in a register) and, if the CPU converts float16 itself, WIDEN_HALF and NARROW_HALF.
 */

#define VECTOR(name, lane, bytes) typedef lane NAME(name) __attribute__((vector_size(bytes)))
VECTOR(i8, int8_t, WIDTH);
VECTOR(u8, uint8_t, WIDTH);
VECTOR(i16, int16_t, WIDTH);
VECTOR(u16, uint16_t, WIDTH);
VECTOR(i32, int32_t, WIDTH);
VECTOR(u32, uint32_t, WIDTH);
VECTOR(i64, int64_t, WIDTH);
VECTOR(u64, uint64_t, WIDTH);
VECTOR(f32, float, WIDTH);
VECTOR(f64, double, WIDTH);
VECTOR(halves, uint16_t, WIDTH / 2);

#define HELPER static inline TARGET __attribute__((always_inline))
#define SELECT(mask, yes, no) (((mask) & (yes)) | (~(mask) & (no)))

/* A format is how lanes lie in memory: a load, a store, and the bytes that they cover. */
#define INTEGER_FORMAT(type)                                                                                           \
  enum { NAME(type##_step) = WIDTH };                                                                                  \
  HELPER NAME(type) NAME(type##_load)(const void *from) {                                                              \
    NAME(type) value;                                                                                                  \
    memcpy(&value, from, WIDTH);                                                                                       \
    return value;                                                                                                      \
  }                                                                                                                    \
  HELPER void NAME(type##_store)(void *to, NAME(type) value) {                                                         \
    memcpy(to, &value, WIDTH);                                                                                         \
  }

#define FLOAT_FORMAT(type, bits, quiet_nan)                                                                            \
  enum { NAME(type##_step) = WIDTH };                                                                                  \
  HELPER NAME(type) NAME(type##_load)(const void *from) {                                                              \
    return (NAME(type))NAME(bits##_load)(from);                                                                        \
  }                                                                                                                    \
  HELPER NAME(bits) NAME(type##_bits)(NAME(type) value) {                                                              \
    return SELECT((NAME(bits))(value != value), quiet_nan, (NAME(bits))value);                                         \
  }                                                                                                                    \
  HELPER void NAME(type##_store)(void *to, NAME(type) value) {                                                         \
    NAME(bits##_store)(to, NAME(type##_bits)(value));                                                                  \
  }

INTEGER_FORMAT(i8)
INTEGER_FORMAT(u8)
INTEGER_FORMAT(i16)
INTEGER_FORMAT(u16)
INTEGER_FORMAT(i32)
INTEGER_FORMAT(u32)
INTEGER_FORMAT(i64)
INTEGER_FORMAT(u64)
FLOAT_FORMAT(f32, u32, 0x7fc00000U)
FLOAT_FORMAT(f64, u64, 0x7ff8000000000000U)

/* The 16-bit floats are worked on as float32, which holds every sum and product closely enough to round once. */
enum { NAME(bf16_step) = WIDTH / 2, NAME(f16_step) = WIDTH / 2 };

HELPER NAME(f32) NAME(bf16_load)(const void *from) {
  NAME(halves) narrow;
  memcpy(&narrow, from, sizeof narrow);
  return (NAME(f32))(__builtin_convertvector(narrow, NAME(u32)) << 16);
}

HELPER void NAME(bf16_store)(void *to, NAME(f32) value) {
  NAME(u32) bits = NAME(f32_bits)(value);
  NAME(halves) narrow = __builtin_convertvector((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16, NAME(halves));
  memcpy(to, &narrow, sizeof narrow);
}

HELPER NAME(f32) NAME(f16_load)(const void *from) {
  NAME(halves) narrow;
  memcpy(&narrow, from, sizeof narrow);
#ifdef WIDEN_HALF
  return (NAME(f32))WIDEN_HALF(narrow);
#else
  NAME(u32) bits = __builtin_convertvector(narrow, NAME(u32));
  NAME(u32) shifted = (bits & 0x7fffU) << 13;
  /* Scaling moves the exponent's bias, for subnormals too; infinities and NaNs keep an exponent of all ones. */
  NAME(u32) scaled = (NAME(u32))((NAME(f32))shifted * 0x1p112F);
  NAME(u32) special = (NAME(u32))(shifted >= 0x0f800000U) & 0x7f800000U;
  return (NAME(f32))(scaled | special | ((bits & 0x8000U) << 16));
#endif
}

HELPER void NAME(f16_store)(void *to, NAME(f32) value) {
  NAME(u32) bits = NAME(f32_bits)(value);
#ifdef NARROW_HALF
  NAME(halves) narrow = (NAME(halves))NARROW_HALF(bits);
#else
  NAME(u32) size = bits & 0x7fffffffU;
  NAME(u32) normal = (size - 0x38000000U + 0xfffU + ((size >> 13) & 1U)) >> 13;
  /* Next to one half, a float32 has steps of 2^-24, so the addition rounds just as a subnormal float16 does. */
  NAME(u32) subnormal = (NAME(u32))((NAME(f32))size + 0.5F) - 0x3f000000U;
  NAME(u32) special = ((NAME(u32))(size > 0x7f800000U) & 0x200U) | 0x7c00U;
  NAME(u32) finite = SELECT((NAME(u32))(size < 0x38800000U), subnormal, normal);
  NAME(u32) wide = SELECT((NAME(u32))(size >= 0x47800000U), special, finite) | ((bits >> 16) & 0x8000U);
  NAME(halves) narrow = __builtin_convertvector(wide, NAME(halves));
#endif
  memcpy(to, &narrow, sizeof narrow);
}

/* The tail goes through the same instructions as the rest, by way of a padded copy. */
#define ELEMENTWISE(name, format, type, expression)                                                                    \
  HELPER void NAME(name##_once)(void *target, const void *left, const void *right, double divisor) {                   \
    NAME(type) a = NAME(format##_load)(left);                                                                          \
    NAME(type) b = NAME(format##_load)(right);                                                                         \
    (void)b, (void)divisor;                                                                                            \
    NAME(format##_store)(target, (NAME(type))(expression));                                                            \
  }                                                                                                                    \
  HELPER void NAME(name##_each)(void *target, const void *left, const void *right, size_t bytes, double divisor) {     \
    size_t whole = bytes - bytes % NAME(format##_step);                                                                \
    _Pragma("GCC unroll 2") for (size_t at = 0; at < whole; at += NAME(format##_step)) {                               \
      NAME(name##_once)((char *)target + at, (const char *)left + at, (const char *)right + at, divisor);              \
    }                                                                                                                  \
    if (whole == bytes) return;                                                                                        \
    char tails[2][WIDTH] = {{0}};                                                                                      \
    memcpy(tails[0], (const char *)left + whole, bytes - whole);                                                       \
    memcpy(tails[1], (const char *)right + whole, bytes - whole);                                                      \
    NAME(name##_once)(tails[0], tails[0], tails[1], divisor);                                                          \
    memcpy((char *)target + whole, tails[0], bytes - whole);                                                           \
  }

#define FOLD(name, format, type, expression)                                                                           \
  ELEMENTWISE(name, format, type, expression)                                                                          \
  static TARGET void NAME(name)(void *target, const void *left, const void *right, size_t bytes) {                     \
    NAME(name##_each)(target, left, right, bytes, 1);                                                                  \
  }

#define ORDER_FOLDS(type)                                                                                              \
  FOLD(type##_min, type, type, SELECT((NAME(type))(a < b), a, b))                                                      \
  FOLD(type##_max, type, type, SELECT((NAME(type))(a > b), a, b))

/* Signed integers share these: wrapping arithmetic is the same on their bits. */
#define UNSIGNED_FOLDS(type)                                                                                           \
  ORDER_FOLDS(type)                                                                                                    \
  FOLD(type##_sum, type, type, a + b)                                                                                  \
  FOLD(type##_product, type, type, (a * b))                                                                            \
  FOLD(type##_all, type, type, (a != 0) & (b != 0) & 1)                                                                \
  FOLD(type##_any, type, type, ((a | b) != 0) & 1)

/* Equal operands differ at most in the sign of zero, which `tie` settles. Unordered ones give all ones, a NaN. */
#define EXTREME(bits, first, second, tie)                                                                              \
  SELECT((NAME(bits))(first), (NAME(bits))a,                                                                           \
         SELECT((NAME(bits))(second), (NAME(bits))b, ((NAME(bits))a tie(NAME(bits)) b) | (NAME(bits))(a != b)))

#define FLOAT_FOLDS(format, type, bits, one)                                                                           \
  FOLD(format##_sum, format, type, a + b)                                                                              \
  FOLD(format##_product, format, type, (a * b))                                                                        \
  FOLD(format##_min, format, type, EXTREME(bits, a < b, b < a, |))                                                     \
  FOLD(format##_max, format, type, EXTREME(bits, a > b, b > a, &))                                                     \
  FOLD(format##_all, format, type, (NAME(bits))((a != 0) & (b != 0)) & (one))                                          \
  FOLD(format##_any, format, type, (NAME(bits))((a != 0) | (b != 0)) & (one))

#define BEYOND(bits, value, limit) ((NAME(bits))((value) > (limit)) | (NAME(bits))((value) < -(limit)))
#define WITHIN(bits, value, limit) ((NAME(bits))((value) <= (limit)) & (NAME(bits))((value) >= -(limit)))

#define MEAN_KERNELS(format, type, lane, bits, largest)                                                                \
  ELEMENTWISE(format##_divide, format, type, a / (lane)divisor)                                                        \
  static TARGET void NAME(format##_divide)(void *target, const void *source, size_t bytes, double divisor) {           \
    NAME(format##_divide_each)(target, source, source, bytes, divisor);                                                \
  }                                                                                                                    \
  /* In a world of more ranks than the type can count, rounding can carry a mean past the largest value. */            \
  HELPER NAME(bits) NAME(format##_bounded_quotient)(NAME(type) sum, lane divisor) {                                    \
    NAME(type) quotient = sum / divisor;                                                                               \
    NAME(type) highest = (NAME(type)){0} + (largest);                                                                  \
    NAME(bits) bound = SELECT((NAME(bits))(sum < 0), (NAME(bits))(-highest), (NAME(bits))highest);                     \
    return SELECT(WITHIN(bits, sum, largest) & BEYOND(bits, quotient, largest), bound, (NAME(bits))quotient);          \
  }                                                                                                                    \
  ELEMENTWISE(format##_recover, format, type,                                                                          \
              SELECT(WITHIN(bits, a, largest), (NAME(bits))a, NAME(format##_bounded_quotient)(b, (lane)divisor)))      \
  static TARGET void NAME(format##_recover)(void *target, const void *source, size_t bytes, double divisor) {          \
    NAME(format##_recover_each)(target, target, source, bytes, divisor);                                               \
  }                                                                                                                    \
  static TARGET bool NAME(format##_overflows)(const void *data, size_t bytes, double factor) {                         \
    size_t whole = bytes - bytes % NAME(format##_step);                                                                \
    lane limit = (largest) / (lane)factor;                                                                             \
    char tail[WIDTH] = {0};                                                                                            \
    memcpy(tail, (const char *)data + whole, bytes - whole);                                                           \
    NAME(bits) fits = WITHIN(bits, NAME(format##_load)(tail), limit);                                                  \
    for (size_t at = 0; at < whole; at += NAME(format##_step)) {                                                       \
      NAME(type) value = NAME(format##_load)((const char *)data + at);                                                 \
      fits &= WITHIN(bits, value, limit);                                                                              \
    }                                                                                                                  \
    bool all_fit = true;                                                                                               \
    for (size_t index = 0; index < WIDTH / sizeof(lane); index++) all_fit &= fits[index] != 0;                         \
    return !all_fit;                                                                                                   \
  }

ORDER_FOLDS(i8)
ORDER_FOLDS(i16)
ORDER_FOLDS(i32)
ORDER_FOLDS(i64)
UNSIGNED_FOLDS(u8)
UNSIGNED_FOLDS(u16)
UNSIGNED_FOLDS(u32)
UNSIGNED_FOLDS(u64)
FLOAT_FOLDS(f16, f32, u32, 0x3f800000U)
FLOAT_FOLDS(bf16, f32, u32, 0x3f800000U)
FLOAT_FOLDS(f32, f32, u32, 0x3f800000U)
FLOAT_FOLDS(f64, f64, u64, 0x3ff0000000000000U)
MEAN_KERNELS(f16, f32, float, u32, 0x1.ffcp15F)
MEAN_KERNELS(bf16, f32, float, u32, 0x1.fep127F)
MEAN_KERNELS(f32, f32, float, u32, 0x1.fffffep127F)
MEAN_KERNELS(f64, f64, double, u64, 0x1.fffffffffffffp1023)
FOLD(band, u8, u8, (a & b))
FOLD(bor, u8, u8, a | b)
FOLD(bxor, u8, u8, a ^ b)
FOLD(bool_xor, u8, u8, ((a != 0) ^ (b != 0)) & 1)

#define ORDERED_ROW(ordered, type)                                                                                     \
  [MUSTER_SUM] = NAME(type##_sum), [MUSTER_MIN] = NAME(ordered##_min), [MUSTER_MAX] = NAME(ordered##_max),             \
  [MUSTER_PRODUCT] = NAME(type##_product), [MUSTER_ALL] = NAME(type##_all), [MUSTER_ANY] = NAME(type##_any)
#define INTEGER_ROW(ordered, type)                                                                                     \
  { ORDERED_ROW(ordered, type), [MUSTER_BAND] = NAME(band), [MUSTER_BOR] = NAME(bor), [MUSTER_BXOR] = NAME(bxor) }
#define FLOAT_ROW(format)                                                                                              \
  { ORDERED_ROW(format, format), [MUSTER_MEAN] = NAME(format##_sum) }
/* But for their product, complex numbers are pairs of floats. */
#define COMPLEX_ROW(part, product)                                                                                     \
  { [MUSTER_SUM] = NAME(part##_sum), [MUSTER_PRODUCT] = (product), [MUSTER_MEAN] = NAME(part##_sum) }
#define MEAN_ROW(format)                                                                                               \
  { NAME(format##_divide), NAME(format##_recover), NAME(format##_overflows) }

static const kernel_set NAME(kernels) = {
    .fold = {[MUSTER_INT8] = INTEGER_ROW(i8, u8),
             [MUSTER_UINT8] = INTEGER_ROW(u8, u8),
             [MUSTER_INT16] = INTEGER_ROW(i16, u16),
             [MUSTER_UINT16] = INTEGER_ROW(u16, u16),
             [MUSTER_INT32] = INTEGER_ROW(i32, u32),
             [MUSTER_UINT32] = INTEGER_ROW(u32, u32),
             [MUSTER_INT64] = INTEGER_ROW(i64, u64),
             [MUSTER_UINT64] = INTEGER_ROW(u64, u64),
             [MUSTER_FLOAT16] = FLOAT_ROW(f16),
             [MUSTER_BFLOAT16] = FLOAT_ROW(bf16),
             [MUSTER_FLOAT32] = FLOAT_ROW(f32),
             [MUSTER_FLOAT64] = FLOAT_ROW(f64),
             [MUSTER_COMPLEX64] = COMPLEX_ROW(f32, complex64_product),
             [MUSTER_COMPLEX128] = COMPLEX_ROW(f64, complex128_product),
             [MUSTER_BOOL] = {[MUSTER_SUM] = NAME(u8_any),
                              [MUSTER_MIN] = NAME(u8_all),
                              [MUSTER_MAX] = NAME(u8_any),
                              [MUSTER_PRODUCT] = NAME(u8_all),
                              [MUSTER_ALL] = NAME(u8_all),
                              [MUSTER_ANY] = NAME(u8_any),
                              [MUSTER_BAND] = NAME(u8_all),
                              [MUSTER_BOR] = NAME(u8_any),
                              [MUSTER_BXOR] = NAME(bool_xor)}},
    .mean = {[MUSTER_FLOAT16] = MEAN_ROW(f16),
             [MUSTER_BFLOAT16] = MEAN_ROW(bf16),
             [MUSTER_FLOAT32] = MEAN_ROW(f32),
             [MUSTER_FLOAT64] = MEAN_ROW(f64),
             [MUSTER_COMPLEX64] = MEAN_ROW(f32),
             [MUSTER_COMPLEX128] = MEAN_ROW(f64)},
    .merge = NAME(bor),
};

#undef NAME
#undef TARGET
#undef WIDTH
#undef WIDEN_HALF
#undef NARROW_HALF
