// Scalar types and their values. A value is a Word: an integer extended to 64 bits by its
// signedness, or the bits of a float in its own format.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <string>

#include "error.h"

namespace tirx_triton {

using Word = uint64_t;

// DLPack's type codes. Those above kBool are the formats of kFloatFormats.
enum TypeCode : uint8_t { kInt, kUInt, kFloat, kHandle, kBFloat, kComplex, kBool };

// Laid out as DLPack's DLDataType. The default is void.
struct DType {
  uint8_t code = kHandle;
  uint8_t bits = 0;
  uint16_t lanes = 0;

  bool operator==(DType other) const {
    return code == other.code && bits == other.bits && lanes == other.lanes;
  }
  bool is_void() const { return bits == 0; }
  bool is_float() const { return code == kFloat || code == kBFloat || code > kBool; }
};

struct FloatFormat {
  const char* name;
  uint8_t code, bits;
  int mantissa, bias;
  int largest, infinity, nan;  // bit patterns; 0 where the format has none
};

inline constexpr FloatFormat kFloatFormats[] = {
    {"float16", kFloat, 16, 10, 15, 0x7bff, 0x7c00, 0x7e00},
    {"bfloat16", kBFloat, 16, 7, 127, 0x7f7f, 0x7f80, 0x7fc0},
    {"float8_e3m4", 7, 8, 4, 3, 0x6f, 0x70, 0x78},
    {"float8_e4m3", 8, 8, 3, 7, 0x77, 0x78, 0x7c},
    {"float8_e4m3b11fnuz", 9, 8, 3, 11, 0x7f, 0, 0x80},
    {"float8_e4m3fn", 10, 8, 3, 7, 0x7e, 0, 0x7f},
    {"float8_e4m3fnuz", 11, 8, 3, 8, 0x7f, 0, 0x80},
    {"float8_e5m2", 12, 8, 2, 15, 0x7b, 0x7c, 0x7e},
    {"float8_e5m2fnuz", 13, 8, 2, 16, 0x7f, 0, 0x80},
    {"float8_e8m0fnu", 14, 8, 0, 127, 0xfe, 0, 0xff},
    {"float6_e2m3fn", 15, 6, 3, 1, 0x1f, 0, 0},
    {"float6_e3m2fn", 16, 6, 2, 3, 0x1f, 0, 0},
    {"float4_e2m1fn", 17, 4, 1, 1, 0x7, 0, 0},
};

inline const FloatFormat* FindFormat(DType type) {
  for (const FloatFormat& format : kFloatFormats) {
    if (format.code == type.code && format.bits == type.bits) return &format;
  }
  return nullptr;
}

// The type's name in TIRx.
inline std::string Name(DType type) {
  static const char* const families[] = {"int", "uint", "float", "handle", "bfloat", "complex"};
  if (type.is_void()) return "void";
  std::string name;
  if (const FloatFormat* format = FindFormat(type)) {
    name = format->name;
  } else if (type.code == kBool || type.code == kHandle) {
    name = type.code == kBool ? "bool" : "handle";
  } else {
    name = (type.code < kBool ? families[type.code] : "unknown") + std::to_string(type.bits);
  }
  return type.lanes == 1 ? name : name + "x" + std::to_string(type.lanes);
}

inline DType ParseType(const std::string& name) {
  if (name == "void") return {};
  size_t cut = name.rfind('x');
  std::string lane = name.substr(0, cut);
  auto lanes = static_cast<uint16_t>(cut == name.npos ? 1 : std::atoi(name.c_str() + cut + 1));
  size_t digits = std::min(lane.find_first_of("0123456789"), lane.size());
  auto bits = static_cast<uint8_t>(lane == "handle" ? 64
                                   : lane == "bool" ? 8
                                                    : std::atoi(lane.c_str() + digits));
  for (const FloatFormat& format : kFloatFormats) {
    if (lane == format.name && lanes > 0) return {format.code, format.bits, lanes};
  }
  for (uint8_t code : {kInt, kUInt, kFloat, kHandle, kBool}) {
    DType type{code, bits, lanes};
    bool exists = code != kFloat || bits == 32 || bits == 64;
    if (exists && lanes > 0 && Name(type) == name) return type;
  }
  Malformed("unknown type '", name, "'");
}

template <typename To, typename From>
To BitCast(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  std::memcpy(&result, &value, sizeof(To));
  return result;
}

// Keeps the type's low bits, and extends them.
inline Word Wrap(DType type, Word value) {
  int spare = 64 - type.bits;
  if (type.code == kInt) return static_cast<int64_t>(value << spare) >> spare;
  return value << spare >> spare;
}

inline double DecodeFloat(DType type, Word value) {
  if (type.bits == 32) return BitCast<float>(static_cast<uint32_t>(value));
  if (type.bits == 64) return BitCast<double>(value);
  const FloatFormat& format = *FindFormat(type);
  int bits = static_cast<int>(value);
  if (format.nan != 0 && bits == format.nan) return NAN;
  if (format.mantissa == 0) return std::ldexp(1.0, bits - format.bias);
  int sign = 1 << (format.bits - 1), magnitude = bits & (sign - 1);
  int exponent = magnitude >> format.mantissa, one = 1 << format.mantissa;
  double result = std::ldexp((magnitude & (one - 1)) + (exponent ? one : 0),
                             std::max(exponent, 1) - format.bias - format.mantissa);
  if (magnitude > format.largest) result = magnitude == format.infinity ? INFINITY : NAN;
  return bits & sign ? -result : result;
}

// Rounds once, to nearest even. Formats of 8 bits and under saturate, as casts on the GPU do.
inline Word EncodeFloat(DType type, long double value) {
  if (type.bits == 32) return BitCast<uint32_t>(static_cast<float>(value));
  if (type.bits == 64) return BitCast<Word>(static_cast<double>(value));
  const FloatFormat& format = *FindFormat(type);
  if (std::isnan(value)) return format.nan ? format.nan : format.largest;
  bool exponent_only = format.mantissa == 0;
  int sign = std::signbit(value) && !exponent_only ? 1 << (format.bits - 1) : 0;
  if (std::isinf(value)) return sign | (format.infinity ? format.infinity : format.largest);
  int exponent = std::max(std::ilogb(value), (exponent_only ? 0 : 1) - format.bias);
  long steps = std::lrint(std::ldexp(std::fabs(value), format.mantissa - exponent));
  long magnitude = std::max((exponent + format.bias - 1L) * (1 << format.mantissa) + steps, 0L);
  if (magnitude > format.largest) magnitude = format.bits == 16 ? format.infinity : format.largest;
  if (magnitude == 0 && sign == format.nan) return 0;  // the format has no negative zero
  return sign | magnitude;
}

inline Word Cast(DType to, DType from, Word value) {
  if (!from.is_float()) {
    if (to.code == kBool) return value != 0;
    if (!to.is_float()) return Wrap(to, value);
    if (from.code == kInt) return EncodeFloat(to, static_cast<int64_t>(value));
    return EncodeFloat(to, value);
  }
  double real = DecodeFloat(from, value);
  if (to.is_float()) return EncodeFloat(to, real);
  if (to.code == kBool) return real != 0;
  // As in a kernel, it saturates at the width that docs/migrating.md gives under "Casts".
  bool through_int = from.bits >= 32 || (from.code == kFloat && to.bits <= 8);
  int width = std::max<int>(to.bits, through_int ? 32 : 8);
  Word top = Word{1} << (width - 1);
  if (std::isnan(real)) return from.bits == 64 || width == 64 ? Wrap(to, top) : 0;
  bool is_signed = to.code == kInt;
  double end = static_cast<double>(top) * (is_signed ? 1 : 2);
  if (real >= end) return Wrap(to, is_signed ? top - 1 : 2 * top - 1);
  if (real >= 0) return Wrap(to, static_cast<Word>(real));
  return is_signed ? Wrap(to, static_cast<int64_t>(std::max(real, -end))) : 0;
}

}  // namespace tirx_triton
