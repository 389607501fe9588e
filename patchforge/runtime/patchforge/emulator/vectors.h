// The short vector types, and their operators, which work on each element.
#pragma once

#include "basics.h"

namespace emulator {

// Has members only for a vector type, which keeps the operators below from other types.
template <typename V>
struct Vector {};

template <typename T, int count>
struct VectorOf {
    using Element = T;
    static constexpr int length = count;
};

template <typename V>
using ElementOf = typename Vector<V>::Element;

template <typename V, typename Operation>
EMULATOR_INLINE V elementwise(V a, V b, Operation operation) {
    a.x = operation(a.x, b.x);
    if constexpr (Vector<V>::length > 1) { a.y = operation(a.y, b.y); }
    if constexpr (Vector<V>::length > 2) { a.z = operation(a.z, b.z); }
    if constexpr (Vector<V>::length > 3) { a.w = operation(a.w, b.w); }
    return a;
}

template <typename V>
EMULATOR_INLINE V repeated(ElementOf<V> value) { return elementwise(V{}, V{}, [=](auto, auto) { return value; }); }

} // namespace emulator

#define EMULATOR_VECTOR_TYPES(name, T)                    \
    struct name##1 { T x; };                              \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };    \
    struct name##3 { T x, y, z; };                        \
    struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };

#define EMULATOR_VECTOR_TRAITS(name, T)                                          \
    template <> struct emulator::Vector<name##1> : emulator::VectorOf<T, 1> {};  \
    template <> struct emulator::Vector<name##2> : emulator::VectorOf<T, 2> {};  \
    template <> struct emulator::Vector<name##3> : emulator::VectorOf<T, 3> {};  \
    template <> struct emulator::Vector<name##4> : emulator::VectorOf<T, 4> {};

#define EMULATOR_VECTOR_MAKERS(name, T)                                                   \
    EMULATOR_INLINE constexpr name##1 make_##name##1(T x) { return {x}; }                 \
    EMULATOR_INLINE constexpr name##2 make_##name##2(T x, T y) { return {x, y}; }         \
    EMULATOR_INLINE constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
    EMULATOR_INLINE constexpr name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }

#define EMULATOR_VECTORS(name, T) EMULATOR_VECTOR_TYPES(name, T) EMULATOR_VECTOR_TRAITS(name, T) EMULATOR_VECTOR_MAKERS(name, T)

EMULATOR_VECTORS(char, char)
EMULATOR_VECTORS(uchar, unsigned char)
EMULATOR_VECTORS(short, short)
EMULATOR_VECTORS(ushort, unsigned short)
EMULATOR_VECTORS(int, int)
EMULATOR_VECTORS(long, long)
EMULATOR_VECTORS(ulong, unsigned long)
EMULATOR_VECTORS(longlong, long long)
EMULATOR_VECTORS(ulonglong, unsigned long long)
EMULATOR_VECTORS(double, double)

// The rest of these two families is in basics.h and device.h.
struct uint1 { unsigned x; };
struct float1 { float x; };
struct float3 { float x, y, z; };

EMULATOR_VECTOR_TRAITS(uint, unsigned)
EMULATOR_VECTOR_TRAITS(float, float)
EMULATOR_VECTOR_MAKERS(float, float)

EMULATOR_INLINE constexpr uint1 make_uint1(unsigned x) { return {x}; }
EMULATOR_INLINE constexpr uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }

#define EMULATOR_VECTOR_OPERATOR(sign)                                                                             \
    template <typename V, typename T = emulator::ElementOf<V>>                                                     \
    EMULATOR_INLINE V operator sign(V a, V b) { return emulator::elementwise(a, b, [](T x, T y) { return T(x sign y); }); } \
    template <typename V>                                                                                          \
    EMULATOR_INLINE V operator sign(V a, emulator::ElementOf<V> b) { return a sign emulator::repeated<V>(b); }     \
    template <typename V>                                                                                          \
    EMULATOR_INLINE V operator sign(emulator::ElementOf<V> a, V b) { return emulator::repeated<V>(a) sign b; }     \
    template <typename V, typename Other, typename = emulator::ElementOf<V>>                                       \
    EMULATOR_INLINE V & operator sign##=(V & a, Other b) { return a = a sign b; }

EMULATOR_VECTOR_OPERATOR(+)
EMULATOR_VECTOR_OPERATOR(-)
EMULATOR_VECTOR_OPERATOR(*)
EMULATOR_VECTOR_OPERATOR(/)
EMULATOR_VECTOR_OPERATOR(%)
EMULATOR_VECTOR_OPERATOR(&)
EMULATOR_VECTOR_OPERATOR(|)
EMULATOR_VECTOR_OPERATOR(^)
EMULATOR_VECTOR_OPERATOR(<<)
EMULATOR_VECTOR_OPERATOR(>>)

template <typename V, typename T = emulator::ElementOf<V>>
EMULATOR_INLINE V operator-(V a) { return emulator::elementwise(a, a, [](T x, T) { return T(-x); }); }

template <typename V, typename T = emulator::ElementOf<V>>
EMULATOR_INLINE V operator~(V a) { return emulator::elementwise(a, a, [](T x, T) { return T(~x); }); }

template <typename V, typename T = emulator::ElementOf<V>>
EMULATOR_INLINE bool operator==(V a, V b) {
    bool equal = true;
    emulator::elementwise(a, b, [&](T x, T y) { return equal &= x == y; });
    return equal;
}

template <typename V, typename = emulator::ElementOf<V>>
EMULATOR_INLINE bool operator!=(V a, V b) { return !(a == b); }
