// Allocations, and the instructions that reach them, checked for bounds, alignment, uninitialised reads and races.
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "machine.h"

namespace {

using History = Allocation::History;
using Allocations = std::vector<std::unique_ptr<Allocation>>;
constexpr u64 SECTOR = 32;

enum Space { GLOBAL, SHARED };
enum Use { READ, CACHED_READ, WRITE, ATOMIC };

Allocations global;

u64 mapped_size(u64 size) { return (size + 1) * (sizeof(History) + 1); }

void split_grains(Allocation& allocation) {
    if (!allocation.grain_bits) return;
    for (u64 byte = allocation.size; byte--;) allocation.history[byte] = allocation.history[byte / 2];
    allocation.grain_bits = 0;
}

struct Place {
    Allocation& allocation;
    u64 offset;

    char* bytes() const { return allocation.bytes + offset; }
    std::span<History> history(u64 size) const {
        const u64 bits = allocation.grain_bits;
        return {allocation.history + (offset >> bits), allocation.history + ((offset + size + (1 << bits) - 1) >> bits)};
    }
};

template <Space space> Place locate(const Allocations& allocations, u64 address, u64 size, int device) {
    constexpr int bits = space == GLOBAL ? GLOBAL_OFFSET_BITS : SHARED_OFFSET_BITS;
    u64 index = (address >> bits) - 1, offset = address % (u64(1) << bits);
    Allocation* allocation = index < allocations.size() ? allocations[index].get() : nullptr;
    require(allocation && size <= allocation->size && offset <= allocation->size - size, ILLEGAL_ADDRESS,
            space == GLOBAL ? "out of bounds in global memory" : "out of bounds in shared memory");
    require(device == ANY_DEVICE || device == allocation->device, ILLEGAL_ADDRESS, "memory of another device");
    return {*allocation, offset};
}

// Checks one thread's access against the history of a grain, and adds it.
template <Space space, Use use> void record(Launch& launch, History& history, u64 bytes, Stamp own) {
    auto is_other_block = [&](Stamp other) { return space == GLOBAL && other >= launch.start && other < launch.block_start; };
    auto is_unordered = [&](Stamp other) { return is_other_block(other) || (other >= launch.now && other != own); };
    if (use != WRITE && space == GLOBAL) require(history.write, LAUNCH_FAILED, "uninitialised global memory");
    if (use != WRITE && space == SHARED) require(history.write >= launch.block_start, LAUNCH_FAILED, "uninitialised shared memory");
    bool races = is_unordered(history.write) || (use >= WRITE && is_unordered(history.read)) ||
                 (use != ATOMIC && is_unordered(history.atomic));
    // The read-only cache does not see the launch's own writes, whatever their order.
    if (use == CACHED_READ) races |= std::max(history.write, history.atomic) >= launch.start;
    require(!races, LAUNCH_FAILED, space == GLOBAL ? "race in global memory" : "race in shared memory");

    Stamp& last = use == WRITE ? history.write : use == ATOMIC ? history.atomic : history.read;
    if (space == GLOBAL && last < launch.start) launch.traffic.distinct_bytes += bytes;
    if (use == CACHED_READ) last = launch.start;
    else if (!is_other_block(last)) last = is_unordered(last) ? launch.now + SEVERAL_THREADS : own;
}

// Calls `visit(lane, bytes)` for each lane of one request, whose address is in the `nth` operand.
template <Space space, Use use, u64 size, class Visit>
[[gnu::flatten]] void request(Warp& warp, const Instruction& instruction, int nth, Visit visit) {
    Launch& launch = warp.launch;
    const Stamp first = launch.now + warp.first_thread;
    u64 sectors[LANES], *end = sectors;
    for (u32 left = warp.active, lane; left; left ^= 1u << lane) {
        lane = launch.is_reversed ? std::bit_width(left) - 1 : std::countr_zero(left);
        u64 address = warp.registers[instruction.operands[nth]][lane] + instruction.offset;
        Place place = space == GLOBAL ? locate<GLOBAL>(global, address, size, launch.device)
                                      : locate<SHARED>(launch.kernel.shared, u32(address), size, ANY_DEVICE);
        require(address % size == 0 && size <= place.allocation.alignment, ILLEGAL_ADDRESS, "misaligned address");
        if (use == WRITE && size == 1) split_grains(place.allocation);
        for (History& grain : place.history(size)) record<space, use>(launch, grain, 1 << place.allocation.grain_bits, first + lane);
        visit(lane, place.bytes());
        if (space == GLOBAL && std::find(sectors, end, address / SECTOR) == end) *end++ = address / SECTOR;
    }
    if (space == SHARED) return;
    Traffic& traffic = launch.traffic;
    (use == WRITE ? traffic.stores : use == ATOMIC ? traffic.atomics : traffic.loads) += std::popcount(warp.active);
    traffic.sectors += end - sectors;
}

template <class T> T fetch(const char* bytes) {
    T value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

template <class T, int N> void fill(Warp& warp, const Instruction& instruction, int lane, const char* bytes) {
    for (int k = 0; k < N; k++) warp.registers[instruction.operands[k]][lane] = fetch<T>(bytes + k * sizeof(T));
}

template <Space space, Use use, class T, int N> void load(Warp& warp, const Instruction& instruction) {
    request<space, use, N * sizeof(T)>(warp, instruction, N, [&](int lane, char* bytes) { fill<T, N>(warp, instruction, lane, bytes); });
}

template <class T, int N> void load_parameter(Warp& warp, const Instruction& instruction) {
    const u64 size = N * sizeof(T), limit = warp.launch.kernel.parameter_size;
    for (u32 left = warp.active; left; left &= left - 1) {
        int lane = std::countr_zero(left);
        u64 offset = warp.registers[instruction.operands[N]][lane] + instruction.offset;
        require(offset < limit && offset + size <= limit, ILLEGAL_ADDRESS, "out of bounds in the parameter");
        require(offset % size == 0, ILLEGAL_ADDRESS, "misaligned address");
        fill<T, N>(warp, instruction, lane, warp.launch.parameter + offset);
    }
}

template <Space space, class T, int N> void store(Warp& warp, const Instruction& instruction) {
    request<space, WRITE, N * sizeof(T)>(warp, instruction, 0, [&](int lane, char* bytes) {
        for (int k = 0; k < N; k++) {
            T value = warp.registers[instruction.operands[k + 1]][lane];
            memcpy(bytes + k * sizeof(T), &value, sizeof value);
        }
    });
}

template <Space space, class T, class Combine> Handler atomic(Combine) {
    return [](Warp& warp, const Instruction& instruction) {
        request<space, ATOMIC, sizeof(T)>(warp, instruction, 1, [&](int lane, char* bytes) {
            T old = fetch<T>(bytes), value = Combine{}(old, from_bits<T>(warp.registers[instruction.operands[2]][lane]));
            memcpy(bytes, &value, sizeof value);
            warp.registers[instruction.operands[0]][lane] = to_bits(old);
        });
    };
}

template <class T, int N> void add_vector(Handlers& handlers, const std::string& type) {
    if constexpr (N * sizeof(T) <= 16) {
        handlers["ld.param" + type] = load_parameter<T, N>;
        handlers["ld.global" + type] = load<GLOBAL, READ, T, N>;
        handlers["ld.global.nc" + type] = load<GLOBAL, CACHED_READ, T, N>;
        handlers["ld.shared" + type] = load<SHARED, READ, T, N>;
        handlers["st.global" + type] = store<GLOBAL, T, N>;
        handlers["st.shared" + type] = store<SHARED, T, N>;
    }
}

template <class T> void add_vectors(Handlers& handlers, const std::string& type) {
    add_vector<T, 1>(handlers, type), add_vector<T, 2>(handlers, ".v2" + type), add_vector<T, 4>(handlers, ".v4" + type);
}

template <Space space> void add_atomics(Handlers& handlers, const std::string& name) {
    auto sum = [](auto a, auto b) { return a + b; };
    auto larger = [](auto a, auto b) { return std::max(a, b); };
    handlers[name + ".or.b64"] = atomic<space, u64>([](u64 a, u64 b) { return a | b; });
    handlers[name + ".or.b32"] = atomic<space, u32>([](u32 a, u32 b) { return a | b; });
    handlers[name + ".max.u32"] = atomic<space, u32>(larger);
    handlers[name + ".max.u64"] = atomic<space, u64>(larger);
    handlers[name + ".add.u32"] = atomic<space, u32>(sum);
    handlers[name + ".add.u64"] = atomic<space, u64>(sum);
    handlers[name + ".add.f64"] = atomic<space, double>(sum);
    handlers[name + ".add.f32"] = atomic<space, float>([](float a, float b) {
        auto flushed = [](float x) { return space == GLOBAL && std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.f, x) : x; };
        return flushed(flushed(a) + flushed(b));
    });
}

}  // namespace

void add_accesses(Handlers& handlers) {
    add_vectors<u8>(handlers, ".u8"), add_vectors<u16>(handlers, ".u16");
    add_vector<s8, 1>(handlers, ".s8"), add_vector<s16, 1>(handlers, ".s16"), add_vector<s32, 1>(handlers, ".s32");
    for (auto type : {".u32", ".f32"}) add_vectors<u32>(handlers, type);
    for (auto type : {".u64", ".f64"}) add_vectors<u64>(handlers, type);
    add_atomics<GLOBAL>(handlers, "atom.global"), add_atomics<SHARED>(handlers, "atom.shared");
}

Allocation::Allocation(u64 size, u64 alignment, int device) : size(size), alignment(alignment), device(device) {
    require(size < u64(1) << (GLOBAL_OFFSET_BITS - 1), OUT_OF_MEMORY, "too large an allocation");
    void* pages = mmap(nullptr, mapped_size(size), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(pages != MAP_FAILED, OUT_OF_MEMORY, "no room for an allocation");
    history = static_cast<History*>(pages);
    bytes = reinterpret_cast<char*>(history + size);
}

Allocation::~Allocation() { munmap(history, mapped_size(size)); }

u64 allocate(int device, u64 size) {
    global.push_back(std::make_unique<Allocation>(size, 256, device));
    return global.size() << GLOBAL_OFFSET_BITS;
}

void release(u64 address) {
    require(locate<GLOBAL>(global, address, 0, ANY_DEVICE).offset == 0, INVALID_VALUE, "not the start of an allocation");
    global[(address >> GLOBAL_OFFSET_BITS) - 1].reset();
}

const char* host_reads(u64 address, u64 size, int device) {
    Place place = locate<GLOBAL>(global, address, size, device);
    for (History& grain : place.history(size)) require(grain.write, INVALID_VALUE, "copy of uninitialised global memory");
    return place.bytes();
}

char* host_writes(u64 address, u64 size, int device) {
    Place place = locate<GLOBAL>(global, address, size, device);
    for (History& grain : place.history(size)) grain.write = BY_HOST;
    return place.bytes();
}
