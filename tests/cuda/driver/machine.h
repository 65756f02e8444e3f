// A stand-in for NVIDIA's driver, which interprets PTX a warp at a time and checks every access to memory.
#pragma once
#include <bit>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <type_traits>
#include <unordered_map>
#include <vector>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using s8 = int8_t;
using s16 = int16_t;
using s32 = int32_t;
using s64 = int64_t;

// The values of `CUresult` that the stand-in gives.
#define STATUSES(X)                                                                                            \
    X(INVALID_VALUE, 1) X(OUT_OF_MEMORY, 2) X(NOT_INITIALIZED, 3) X(INVALID_DEVICE, 101) X(INVALID_CONTEXT, 201) \
    X(INVALID_PTX, 218) X(INVALID_HANDLE, 400) X(NOT_FOUND, 500) X(ILLEGAL_ADDRESS, 700) X(LAUNCH_FAILED, 719)
#define ENUMERATOR(name, value) name = value,
enum Status { SUCCESS, STATUSES(ENUMERATOR) };

// Thrown at anything that the real driver refuses, or that is undefined on a real device.
struct Fault {
    Status status;
    std::string what;
};

[[noreturn, gnu::cold, gnu::noinline]] inline void fail(Status status, const char* what) { throw Fault{status, what}; }

[[gnu::always_inline]] inline void require(bool condition, Status status, const char* what) {
    if (!condition) fail(status, what);
}

constexpr int LANES = 32;
using Register = u64[LANES];  // signed values are sign-extended, and readers truncate

template <class T> T from_bits(u64 bits) {
    if constexpr (std::is_same_v<T, float>) return std::bit_cast<float>(u32(bits));
    else if constexpr (std::is_same_v<T, double>) return std::bit_cast<double>(bits);
    else if constexpr (std::is_same_v<T, bool>) return bits & 1;
    else return T(bits);
}

template <class T> u64 to_bits(T value) {
    if constexpr (std::is_same_v<T, float>) return std::bit_cast<u32>(value);
    else if constexpr (std::is_same_v<T, double>) return std::bit_cast<u64>(value);
    else return u64(value);
}

// An access: the period between barriers in which it happened, counted over the whole process, and then its thread.
using Stamp = u64;
constexpr Stamp PERIOD = 2048, SEVERAL_THREADS = PERIOD - 1, BY_HOST = 1;

// Global or shared memory, with the history of every grain. Untouched pages of either take no room.
struct Allocation {
    struct History { Stamp write, read, atomic; };

    // A grain is two bytes, which is faster to check, until a kernel stores a single byte.
    u64 grain_bits = 1;
    u64 size, alignment;
    int device;
    char* bytes;
    History* history;

    Allocation(u64 size, u64 alignment, int device);
    Allocation(const Allocation&) = delete;
    ~Allocation();
};

// What a launch did to global memory. Sectors are counted for each request of a warp; bytes count once a launch.
struct Traffic { u64 loads, stores, atomics, sectors, distinct_bytes; };

struct Kernel;

struct Launch {
    const Kernel& kernel;
    const char* parameter;
    int device;
    bool is_reversed;  // blocks, warps and the atomics of a warp go from last to first
    Stamp start = 0, block_start = 0, now = 0;
    Traffic traffic = {};
    // Each counts once for a warp, however many of its lanes take part.
    u64 instructions = 0, longest_block = 0;
};

struct Warp {
    Launch& launch;
    Register* registers;
    u32 first_thread, active;
};

struct Instruction;
using Handler = void (*)(Warp&, const Instruction&);
using Handlers = std::unordered_map<std::string, Handler>;

// Constants have registers too, after these.
enum Special : u32 { TID, CTAID, NTID, NCTAID, SPECIALS };

struct Instruction {
    enum Kind : u8 { PLAIN, BRANCH, RETURN, BARRIER, EXCHANGE } kind = PLAIN;  // lanes wait for each other to exchange values
    bool is_guarded = false, guard_is_negated = false;
    bool is_free = false;  // once assembled, it is only an operand of another
    u32 guard = 0, operands[6] = {}, target = 0, line = 0;
    u32 members = 0;  // the register that names the lanes of an exchange
    u32 rank = 0;    // of diverged lanes, those at the lowest run first
    s64 offset = 0;  // of the address
    Handler run = nullptr;
};

struct Kernel {
    std::string name;
    u64 parameter_size = 0;
    u32 most_threads = 1024, registers = SPECIALS;
    std::vector<Instruction> code;
    std::vector<std::pair<u32, u64>> constants;
    std::vector<std::unique_ptr<Allocation>> shared;
};

// An address is an allocation's number, from 1, and then an offset. So no overrun reaches another allocation, and
// the host cannot dereference a device pointer.
constexpr int GLOBAL_OFFSET_BITS = 40, SHARED_OFFSET_BITS = 20;
constexpr int ANY_DEVICE = -1;

// parse.cpp
std::vector<Kernel> parse(const char* ptx);
// arithmetic.cpp
void add_arithmetic(Handlers&);
// exchange.cpp
void add_exchanges(Handlers&);
// memory.cpp
void add_accesses(Handlers&);
u64 allocate(int device, u64 size);
void release(u64 address);
const char* host_reads(u64 address, u64 size, int device);
char* host_writes(u64 address, u64 size, int device);
// execute.cpp
void rank_instructions(Kernel&);
void execute(Launch&, u32 blocks, u32 threads);
