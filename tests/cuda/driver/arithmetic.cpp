// The instructions that work on registers alone, as NVIDIA's PTX manual defines them.
#include <algorithm>
#include <cfenv>
#include <cmath>
#include <limits>
#include <utility>

#include "machine.h"

namespace {

template <class T> constexpr u32 WIDTH = 8 * sizeof(T);

// Sets the first operand to a function of the others, which are read as the types of its parameters.
template <class F, class R, class... A> Handler handler(R (F::*)(A...) const) {
    return [](Warp& warp, const Instruction& instruction) {
        [&]<size_t... N>(std::index_sequence<N...>) {
            u64* result = warp.registers[instruction.operands[0]];
            const u64* sources[] = {warp.registers[instruction.operands[N + 1]]...};
            auto compute = [&](int lane) { result[lane] = to_bits(F{}(from_bits<A>(sources[N][lane])...)); };
            if (warp.active == ~0u) {
#pragma GCC ivdep
                for (int lane = 0; lane < LANES; lane++) compute(lane);
            } else {
                for (u32 left = warp.active; left; left &= left - 1) compute(std::countr_zero(left));
            }
        }(std::index_sequence_for<A...>{});
    };
}

struct Table {
    Handlers& handlers;
    std::string suffix;

    template <class F> void operator()(const char* name, F) const { handlers[name + suffix] = handler(&F::operator()); }
};

template <class T> void add_moves(Table add) {
    add("mov", [](T a) { return a; });
    add("selp", [](T a, T b, bool c) { return c ? a : b; });
}

template <class T> void add_comparisons(Table add) {
    add("setp.eq", [](T a, T b) { return a == b; });
    add("setp.ne", [](T a, T b) { return a < b || a > b; });
    add("setp.lt", [](T a, T b) { return a < b; });
    add("setp.le", [](T a, T b) { return a <= b; });
    add("setp.gt", [](T a, T b) { return a > b; });
    add("setp.ge", [](T a, T b) { return a >= b; });
}

template <class T> void add_logic(Table add) {
    add("and", [](T a, T b) { return T(a & b); });
    add("or", [](T a, T b) { return T(a | b); });
    add("xor", [](T a, T b) { return T(a ^ b); });
    add("not", [](T a) { return T(a ^ T(-1)); });
    add_moves<T>(add);
}

template <class T> void add_bits(Table add) {
    add_logic<T>(add);
    add("setp.eq", [](T a, T b) { return a == b; });
    add("setp.ne", [](T a, T b) { return a != b; });
    add("shl", [](T a, u32 b) { return b < WIDTH<T> ? T(u64(a) << b) : T(0); });
    add("popc", [](T a) { return std::popcount(a); });
    add("clz", [](T a) { return std::countl_zero(a); });
    add("brev", [](T a) {
        T reversed = 0;
        for (; a; a &= a - 1) reversed |= T(1) << (WIDTH<T> - 1 - std::countr_zero(a));
        return reversed;
    });
    add("bfi", [](T field, T base, u32 position, u32 length) {
        for (u32 from = 0, to = u8(position); from < u8(length) && to < WIDTH<T>; from++, to++) {
            base = (base & ~(T(1) << to)) | (field >> from & 1) << to;
        }
        return base;
    });
}

template <class T> T quotient(T a, T b) {
    require(b != 0, LAUNCH_FAILED, "integer division by zero");
    return std::is_signed_v<T> && b == T(-1) ? T(-u64(a)) : T(a / b);
}

template <class T, class Wide> void add_integer(Table add) {
    add_moves<T>(add), add_comparisons<T>(add);
    add("add", [](T a, T b) { return T(u64(a) + u64(b)); });
    add("sub", [](T a, T b) { return T(u64(a) - u64(b)); });
    add("mul.lo", [](T a, T b) { return T(u64(a) * u64(b)); });
    add("mul.hi", [](T a, T b) { return T(Wide(a) * Wide(b) >> WIDTH<T>); });
    add("mad.lo", [](T a, T b, T c) { return T(u64(a) * u64(b) + u64(c)); });
    add("div", [](T a, T b) { return quotient(a, b); });
    add("rem", [](T a, T b) { return T(u64(a) - u64(quotient(a, b)) * u64(b)); });
    add("min", [](T a, T b) { return std::min(a, b); });
    add("max", [](T a, T b) { return std::max(a, b); });
    if constexpr (sizeof(T) < 8) add("mul.wide", [](T a, T b) { return Wide(Wide(a) * Wide(b)); });
    if constexpr (std::is_signed_v<T>) {
        add("neg", [](T a) { return T(-u64(a)); });
        add("shr", [](T a, u32 b) { return T(a >> std::min(b, WIDTH<T> - 1)); });
    } else {
        add("shr", [](T a, u32 b) { return b < WIDTH<T> ? T(a >> b) : T(0); });
        add("bfind.shiftamt", [](T a) { return a ? u32(std::countl_zero(a)) : ~0u; });
    }
}

template <class T> void add_float(Table add) {
    add_moves<T>(add), add_comparisons<T>(add);
    add("setp.equ", [](T a, T b) { return !(a < b || a > b); });
    add("setp.neu", [](T a, T b) { return a != b; });
    add("setp.ltu", [](T a, T b) { return !(a >= b); });
    add("setp.leu", [](T a, T b) { return !(a > b); });
    add("setp.gtu", [](T a, T b) { return !(a <= b); });
    add("setp.geu", [](T a, T b) { return !(a < b); });
    add("setp.num", [](T a, T b) { return !std::isunordered(a, b); });
    add("setp.nan", [](T a, T b) { return std::isunordered(a, b); });
    // Forms with no rounding mode are left out: the assembler may fuse them, so their results are not defined.
    add("add.rn", [](T a, T b) { return a + b; });
    add("sub.rn", [](T a, T b) { return a - b; });
    add("mul.rn", [](T a, T b) { return a * b; });
    add("div.rn", [](T a, T b) { return a / b; });
    add("rcp.rn", [](T a) { return 1 / a; });
    add("sqrt.rn", [](T a) { return std::sqrt(a); });
    add("fma.rn", [](T a, T b, T c) { return std::fma(a, b, c); });
    add("add.rz", [](T a, T b) {
        volatile T sum = a;
        std::fesetround(FE_TOWARDZERO);
        sum = sum + b;
        std::fesetround(FE_TONEAREST);
        return T(sum);
    });
    add("neg", [](T a) { return -a; });
    add("abs", [](T a) { return std::abs(a); });
    // A number beats NaN, and -0 is below +0.
    add("min", [](T a, T b) { return a == b ? from_bits<T>(to_bits(a) | to_bits(b)) : a < b || b != b ? a : b; });
    add("max", [](T a, T b) { return a == b ? from_bits<T>(to_bits(a) & to_bits(b)) : a > b || b != b ? a : b; });
    add.suffix += add.suffix;
    add("cvt.rni", [](T a) { return std::nearbyint(a); });
    add("cvt.rzi", [](T a) { return std::trunc(a); });
    add("cvt.rmi", [](T a) { return std::floor(a); });
    add("cvt.rpi", [](T a) { return std::ceil(a); });
}

template <class I, class F> I saturated(F whole) {
    using Limits = std::numeric_limits<I>;
    if (whole != whole) return sizeof(F) == 8 || sizeof(I) == 8 ? I(u64(1) << (WIDTH<I> - 1)) : 0;
    return whole <= F(Limits::min()) ? Limits::min() : whole >= F(Limits::max()) ? Limits::max() : I(whole);
}

template <class Visit> void for_each_integer(Visit visit) {
    visit(s16(), ".s16"), visit(s32(), ".s32"), visit(s64(), ".s64");
    visit(u16(), ".u16"), visit(u32(), ".u32"), visit(u64(), ".u64");
}

template <class I, class F> void add_conversions(Handlers& handlers, std::string integer, std::string real) {
    Table{handlers, real + integer}("cvt.rn", [](I a) { return F(a); });
    Table{handlers, integer + real}("cvt.rzi", [](F a) { return saturated<I>(std::trunc(a)); });
    Table{handlers, integer + real}("cvt.rni", [](F a) { return saturated<I>(std::nearbyint(a)); });
}

}  // namespace

void add_arithmetic(Handlers& handlers) {
    add_logic<bool>({handlers, ".pred"});
    add_bits<u16>({handlers, ".b16"}), add_bits<u32>({handlers, ".b32"}), add_bits<u64>({handlers, ".b64"});
    add_integer<s16, s32>({handlers, ".s16"}), add_integer<u16, u32>({handlers, ".u16"});
    add_integer<s32, s64>({handlers, ".s32"}), add_integer<u32, u64>({handlers, ".u32"});
    add_integer<s64, __int128>({handlers, ".s64"}), add_integer<u64, unsigned __int128>({handlers, ".u64"});
    add_float<float>({handlers, ".f32"}), add_float<double>({handlers, ".f64"});
    for_each_integer([&]<class To>(To, std::string to) {
        add_conversions<To, float>(handlers, to, ".f32"), add_conversions<To, double>(handlers, to, ".f64");
        Table{handlers, to + ".s8"}("cvt", [](s8 a) { return To(a); });
        for_each_integer([&]<class From>(From, std::string from) {
            Table{handlers, to + from}("cvt", [](From a) { return To(a); });
        });
    });
    Table add = {handlers, ""};
    add("cvt.f64.f32", [](float a) { return double(a); });
    add("cvt.rn.f32.f64", [](double a) { return float(a); });
    add("cvt.f32.f16", [](u16 a) { return float(std::bit_cast<_Float16>(a)); });
    add("cvt.rn.f16.f32", [](float a) { return std::bit_cast<u16>(_Float16(a)); });
    add("prmt.b32", [](u32 low, u32 high, u32 selectors) {
        u32 result = 0;
        for (int nth = 0; nth < 4; nth++, selectors >>= 4) {
            const u8 byte = (u64(high) << 32 | low) >> 8 * (selectors & 7);
            result |= u32(selectors & 8 ? u8(s8(byte) >> 7) : byte) << 8 * nth;
        }
        return result;
    });
    add("cvta.to.global.u64", [](u64 a) { return a; });
    add("mov.b64.pack", [](u32 low, u32 high) { return u64(high) << 32 | low; });
    add("mov.b32.pack", [](u16 low, u16 high) { return u32(high) << 16 | low; });
    handlers["mov.b32.unpack"] = [](Warp& warp, const Instruction& instruction) {
        for (u32 left = warp.active; left; left &= left - 1) {
            auto at = [&](int nth) -> u64& { return warp.registers[instruction.operands[nth]][std::countr_zero(left)]; };
            at(0) = u16(at(2)), at(1) = u16(at(2) >> 16);
        }
    };
    handlers["mov.b64.unpack"] = [](Warp& warp, const Instruction& instruction) {
        for (u32 left = warp.active; left; left &= left - 1) {
            auto at = [&](int nth) -> u64& { return warp.registers[instruction.operands[nth]][std::countr_zero(left)]; };
            at(0) = u32(at(2)), at(1) = at(2) >> 32;
        }
    };
}
