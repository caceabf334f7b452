/* Checks every kernel of every set that this CPU can run against scalar arithmetic, and prints how many sets. */
#include "check.h"
#include "collectives/reduce.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

char current_case[512];

typedef struct {
  size_t bytes;
  int fraction_bits; /* 0 for an integer */
  bool is_signed;
} format;

/* A complex number counts as two floats. */
static const format formats[MUSTER_NUMBER] = {
    [MUSTER_INT8] = {1, 0, true},     [MUSTER_UINT8] = {1, 0, false},     [MUSTER_INT32] = {4, 0, true},
    [MUSTER_UINT32] = {4, 0, false},  [MUSTER_INT64] = {8, 0, true},      [MUSTER_UINT64] = {8, 0, false},
    [MUSTER_FLOAT16] = {2, 10, true}, [MUSTER_BFLOAT16] = {2, 7, true},   [MUSTER_FLOAT32] = {4, 23, true},
    [MUSTER_FLOAT64] = {8, 52, true}, [MUSTER_BOOL] = {1, 0, false},      [MUSTER_INT16] = {2, 0, true},
    [MUSTER_UINT16] = {2, 0, false},  [MUSTER_COMPLEX64] = {4, 23, true}, [MUSTER_COMPLEX128] = {8, 52, true}};

/* More things to check, numbered after the operators. */
enum { DIVIDE = MUSTER_OPERATORS, RECOVER, MERGE };
enum { EDGES = 32, RANDOM_PAIRS = 1 << 16, PAIRS = EDGES * EDGES + RANDOM_PAIRS, WIDEST = 64 };

static uint64_t sign_bit(const format *format) {
  return (uint64_t)1 << (format->bytes * 8 - 1);
}

static uint64_t infinity_bits(const format *format) {
  return sign_bit(format) - ((uint64_t)1 << format->fraction_bits);
}

static int bias(const format *format) {
  return (int)(infinity_bits(format) >> format->fraction_bits) / 2;
}

static double decode(const format *format, uint64_t bits) {
  uint64_t size = bits & (sign_bit(format) - 1);
  uint64_t exponent = most(size >> format->fraction_bits, 1);
  uint64_t significand = size - ((exponent - 1) << format->fraction_bits);
  double value = ldexp((double)significand, (int)exponent - bias(format) - format->fraction_bits);
  if (size >= infinity_bits(format)) value = size == infinity_bits(format) ? INFINITY : NAN;
  return bits & sign_bit(format) ? -value : value;
}

/* To the nearest, ties to even. A double has over twice the digits of the narrower types, so they round but once. */
static uint64_t encode(const format *format, double value) {
  if (isnan(value)) return infinity_bits(format) | (uint64_t)1 << (format->fraction_bits - 1);
  uint64_t sign = signbit(value) ? sign_bit(format) : 0;
  if (value == 0 || isinf(value)) return sign | (value == 0 ? 0 : infinity_bits(format));
  int exponent = ilogb(value) + bias(format) > 1 ? ilogb(value) + bias(format) : 1;
  uint64_t significand = (uint64_t)rint(ldexp(fabs(value), format->fraction_bits + bias(format) - exponent));
  return sign | least(((uint64_t)(exponent - 1) << format->fraction_bits) + significand, infinity_bits(format));
}

static double float_reference(int op, double a, double b) {
  bool a_is_less = a < b || (a == b && signbit(a));
  switch (op) {
  case MUSTER_MEAN:
  case MUSTER_SUM: return a + b;
  case MUSTER_PRODUCT: return a * b;
  case MUSTER_ALL: return a != 0 && b != 0;
  case MUSTER_ANY: return a != 0 || b != 0;
  default: return isnan(a) || isnan(b) ? NAN : a_is_less == (op == MUSTER_MIN) ? a : b;
  }
}

static bool is_complex(int type) {
  return type == MUSTER_COMPLEX64 || type == MUSTER_COMPLEX128;
}

static bool has_operator(int type, int op) {
  if (is_complex(type)) return op == MUSTER_SUM || op == MUSTER_PRODUCT || op == MUSTER_MEAN;
  return formats[type].fraction_bits ? op < MUSTER_BAND : op != MUSTER_MEAN;
}

static double largest(const format *format) {
  return decode(format, infinity_bits(format) - 1);
}

static double recovered(const format *format, double mean, double scaled_sum, double divisor) {
  if (isfinite(mean)) return mean;
  return isfinite(scaled_sum) ? fmax(fmin(scaled_sum / divisor, largest(format)), -largest(format)) : scaled_sum;
}

static uint64_t reference(int type, int op, uint64_t a, uint64_t b, double divisor) {
  static const int for_bool[] = {MUSTER_ANY, MUSTER_ALL, MUSTER_ANY, MUSTER_ALL, MUSTER_ALL,
                                 MUSTER_ANY, 0,          MUSTER_ALL, MUSTER_ANY, MUSTER_BXOR};
  const format *format = &formats[type];
  if (op == MERGE) return a | b;
  if (op == DIVIDE) return encode(format, decode(format, a) / divisor);
  if (op == RECOVER) return encode(format, recovered(format, decode(format, a), decode(format, b), divisor));
  if (format->fraction_bits) return encode(format, float_reference(op, decode(format, a), decode(format, b)));
  if (type == MUSTER_BOOL) op = for_bool[op];
  uint64_t flip = format->is_signed ? sign_bit(format) : 0;
  switch (op) {
  case MUSTER_SUM: return a + b;
  case MUSTER_PRODUCT: return a * b;
  case MUSTER_ALL: return a && b;
  case MUSTER_ANY: return a || b;
  case MUSTER_BAND: return a & b;
  case MUSTER_BOR: return a | b;
  case MUSTER_BXOR: return type == MUSTER_BOOL ? !a != !b : a ^ b;
  default: return ((a ^ flip) < (b ^ flip)) == (op == MUSTER_MIN) ? a : b;
  }
}

/* Zeros, subnormals, the least normal, values around 1 and its rounding, the largest, infinities and NaNs. */
static uint64_t edge(const format *format, size_t index) {
  int digits = format->fraction_bits ? format->fraction_bits : 3;
  uint64_t unit = (uint64_t)1 << digits;
  uint64_t top = sign_bit(format) - unit;
  uint64_t one = top / unit / 2 * unit;
  uint64_t half_step = one - (uint64_t)(digits + 1) * unit;
  uint64_t edges[EDGES / 2] = {
      0,       1,   3,       unit - 1,       unit,          one - unit, one - 1, one, one + 1, half_step, half_step + 1,
      top - 1, top, top + 1, top + unit / 2, top + unit - 1};
  return edges[index / 2] | (index % 2 ? sign_bit(format) : 0);
}

static uint8_t left[PAIRS * 8];
static uint8_t right[PAIRS * 8];
static uint8_t expected[PAIRS * 8];

static uint64_t element_at(const uint8_t *data, size_t bytes, size_t index) {
  uint64_t bits = 0;
  memcpy(&bits, data + index * bytes, bytes);
  return bits;
}

/* All pairs of edges, and then every 16-bit value with a partner that is random, or close enough to cancel or tie. */
static void make_operands(const format *format, uint64_t *random) {
  for (size_t index = 0; index < PAIRS; index++) {
    uint64_t a = next_random(random) << 16 | index % RANDOM_PAIRS;
    uint64_t b = next_random(random);
    if (b >> 63) b = a ^ (b & (sign_bit(format) | (((uint64_t)8 << format->fraction_bits) - 1)));
    if (index >= RANDOM_PAIRS) {
      a = edge(format, index / EDGES % EDGES);
      b = edge(format, index % EDGES);
    }
    memcpy(left + index * format->bytes, &a, format->bytes);
    memcpy(right + index * format->bytes, &b, format->bytes);
  }
}

typedef struct {
  int type;
  int op;
  double divisor;
} operation;

/* The copy ends where its memory does, so that a sanitizer sees any overrun. */
static uint8_t *shifted_copy(const uint8_t *data, size_t bytes, size_t shift) {
  uint8_t *memory = malloc(most(shift + bytes, 1));
  CHECK(memory, "out of memory");
  return memcpy(memory + shift, data, bytes);
}

/* `variant` decides the alignment, the order of the operands, and whether the target is one of them. */
static void check_range(const kernel_set *set, operation operation, size_t first, size_t count, size_t variant) {
  static uint8_t room[sizeof expected + (size_t)2 * WIDEST];
  size_t element = formats[operation.type].bytes;
  size_t bytes = count * element;
  size_t shift = variant % WIDEST;
  uint8_t *a = shifted_copy(left + first * element, bytes, shift / 2);
  uint8_t *b = shifted_copy(right + first * element, bytes, shift / 3);
  uint8_t *target = (uint8_t *)memset(room, 0xa5, shift + bytes + WIDEST) + shift;
  const uint8_t *own = variant % 3 && operation.op != RECOVER ? a : memcpy(target, a, bytes);
  if (operation.op == DIVIDE) {
    set->mean[operation.type].divide(target, own, bytes, operation.divisor);
  } else if (operation.op == RECOVER) {
    set->mean[operation.type].recover(target, b, bytes, operation.divisor);
  } else {
    fold_kernel *fold = operation.op == MERGE ? set->merge : find_fold(set, operation.type, operation.op);
    fold(target, variant % 2 ? own : b, variant % 2 ? b : own, bytes);
  }
  for (size_t at = 0; at < count; at++) {
    uint64_t got = element_at(target, element, at);
    uint64_t wanted = element_at(expected, element, first + at);
    CHECK(got == wanted, "%#lx and %#lx give %#lx, not %#lx, at %zu of %zu", element_at(a, element, at),
          element_at(b, element, at), got, wanted, at, count);
  }
  for (size_t at = 0; at < shift + WIDEST; at++) {
    CHECK(room[at < shift ? at : at + bytes] == 0xa5, "a byte outside %zu elements is overwritten", count);
  }
  free(a - shift / 2);
  free(b - shift / 3);
}

/* Each product is rounded before the two are added. */
static uint64_t complex_product_part(const format *format, size_t at) {
  double terms[2];
  for (size_t part = 0; part < 2; part++) {
    double a = decode(format, element_at(left, format->bytes, at / 2 * 2 + part));
    double b = decode(format, element_at(right, format->bytes, at ^ part));
    terms[part] = decode(format, encode(format, a * b));
  }
  return encode(format, at % 2 ? terms[0] + terms[1] : terms[0] - terms[1]);
}

static void check_operation(const kernel_set *const *sets, int count, operation operation, uint64_t *random) {
  size_t element = formats[operation.type].bytes;
  size_t parts = is_complex(operation.type) ? 2 : 1;
  for (size_t at = 0; at < PAIRS; at++) {
    uint64_t result = reference(operation.type, operation.op, element_at(left, element, at),
                                element_at(right, element, at), operation.divisor);
    if (is_complex(operation.type) && operation.op == MUSTER_PRODUCT) {
      result = complex_product_part(&formats[operation.type], at);
    }
    memcpy(expected + at * element, &result, element);
  }
  for (int set = 0; set < count; set++) {
    NAME_CASE("set %d, type %d, operator %d, divisor %g", set, operation.type, operation.op, operation.divisor);
    check_range(sets[set], operation, 0, PAIRS, 0);
    check_range(sets[set], operation, 0, PAIRS, 1);
    for (size_t length = 0; length * element <= (size_t)5 * WIDEST; length += parts) {
      check_range(sets[set], operation, PAIRS - length - parts * random_below(random, 1024 / parts), length,
                  next_random(random));
    }
  }
}

/* One value just within or just past the limit, at each place among zeros. */
static void check_overflows(const kernel_set *set, int type, double factor) {
  const format *format = &formats[type];
  uint64_t limit = encode(format, largest(format) / factor);
  const uint64_t values[] = {limit, limit + 1, infinity_bits(format), infinity_bits(format) + 1};
  NAME_CASE("overflows of type %d by %g", type, factor);
  for (size_t count = 1; count <= WIDEST + 3; count++) {
    for (size_t turn = 0; turn < count * 2 * COUNT(values); turn++) {
      size_t place = turn / (2 * COUNT(values));
      uint64_t value = values[turn % COUNT(values)] | (turn / COUNT(values) % 2 ? sign_bit(format) : 0);
      uint8_t *data = calloc(count, format->bytes);
      CHECK(data, "out of memory");
      memcpy(data + place * format->bytes, &value, format->bytes);
      CHECK(set->mean[type].overflows(data, count * format->bytes, factor) == (turn % COUNT(values) > 0),
            "%#lx at %zu of %zu is misjudged", value, place, count);
      free(data);
    }
  }
}

static void check_mean(const kernel_set *const *sets, int count, int type, uint64_t *random) {
  static const double divisors[] = {1, 2, 3, 1000};
  for (size_t index = 0; index < COUNT(divisors); index++) {
    check_operation(sets, count, (operation){type, DIVIDE, divisors[index]}, random);
  }
  check_operation(sets, count, (operation){type, RECOVER, 0.375}, random);
  for (int set = 0; set < count; set++) {
    check_overflows(sets[set], type, 1);
    check_overflows(sets[set], type, 16);
  }
}

static muster_number fold_number(const kernel_set *set, int op, muster_number a, muster_number b) {
  find_fold(set, MUSTER_NUMBER, op)(&a, &a, &b, sizeof a);
  return a;
}

static void check_numbers(const kernel_set *set) {
  const muster_number large = {INT64_MAX, 0x1p63, 0};
  const muster_number half = {0, -0.5, MUSTER_NUMBER_FRACTIONAL};
  NAME_CASE("numbers of no given type");
  CHECK(fold_number(set, MUSTER_SUM, large, large).exact == (__int128)INT64_MAX * 2, "a sum wraps");
  CHECK(fold_number(set, MUSTER_MAX, half, large).exact == INT64_MAX, "a maximum is not exact");
  muster_number lesser = fold_number(set, MUSTER_MIN, large, half);
  CHECK(lesser.approximate == -0.5 && lesser.flags == MUSTER_NUMBER_FRACTIONAL, "a fraction is lost");
  muster_number square = fold_number(set, MUSTER_PRODUCT, large, large);
  CHECK(square.flags == MUSTER_NUMBER_OVERFLOWED && square.approximate == 0x1p126, "an overflow is not marked");
  CHECK(fold_number(set, MUSTER_PRODUCT, square, large).flags == MUSTER_NUMBER_OVERFLOWED, "an overflow is forgotten");
  muster_number zero = fold_number(set, MUSTER_PRODUCT, square, (muster_number){0});
  CHECK(zero.exact == 0 && zero.flags == 0, "zero does not undo an overflow");
  const muster_number huge = {0, 0x1p1023, MUSTER_NUMBER_FRACTIONAL};
  muster_number twice = fold_number(set, MUSTER_SUM, huge, huge);
  CHECK(twice.flags & MUSTER_NUMBER_SCALED && twice.approximate == 0x1p960, "a sum past every double is lost");
  muster_number back = fold_number(set, MUSTER_SUM, (muster_number){0, -0x1p1023, 0}, twice);
  CHECK(back.flags == MUSTER_NUMBER_FRACTIONAL && back.approximate == 0x1p1023, "a sum does not come back");
  CHECK(fold_number(set, MUSTER_BXOR, large, (muster_number){-1, 0, 0}).exact == INT64_MIN, "bits lose their sign");
}

int main(void) {
  const kernel_set *sets[KERNEL_SETS];
  int count = usable_kernel_sets(sets);
  uint64_t random = 1;
  for (int type = 0; type < MUSTER_NUMBER; type++) {
    CHECK(type_bytes(type) == formats[type].bytes * (is_complex(type) ? 2 : 1), "type %d has another size", type);
    make_operands(&formats[type], &random);
    for (int op = 0; op < MUSTER_OPERATORS; op++) {
      CHECK(!!find_fold(sets[0], type, op) == has_operator(type, op), "see operator %d of type %d", op, type);
      if (has_operator(type, op)) check_operation(sets, count, (operation){type, op, 0}, &random);
    }
    if (formats[type].fraction_bits) check_mean(sets, count, type, &random);
    if (type == MUSTER_UINT8) check_operation(sets, count, (operation){type, MERGE, 0}, &random);
  }
  check_numbers(sets[0]);
  printf("%d sets\n", count);
  return 0;
}
