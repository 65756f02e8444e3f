// The instructions by which the lanes of a warp exchange values: votes and shuffles.
#include <algorithm>

#include "machine.h"

namespace {

// The lanes that take part with `lane`.
u32 members(const Warp& warp, const Instruction& instruction, int lane) {
    const u32 named = warp.registers[instruction.members][lane];
    require(named >> lane & 1, LAUNCH_FAILED, "a lane votes outside its mask");
    return named & warp.active;
}

template <class Decide> Handler vote(Decide) {
    return [](Warp& warp, const Instruction& instruction) {
        u32 ayes = 0;
        for (int lane = 0; lane < LANES; lane++) ayes |= (warp.registers[instruction.operands[1]][lane] & 1) << lane;
        for (u32 left = warp.active; left; left &= left - 1) {
            const u32 lane = std::countr_zero(left), voters = members(warp, instruction, lane);
            warp.registers[instruction.operands[0]][lane] = Decide{}(ayes & voters, voters);
        }
    };
}

// The operands are the result, whether the source was in range, the value, the step and the segments.
template <bool goes_up, class Source> Handler shuffle(Source) {
    return [](Warp& warp, const Instruction& instruction) {
        Register values;
        std::ranges::copy(warp.registers[instruction.operands[2]], values);
        for (u32 left = warp.active; left; left &= left - 1) {
            const int lane = std::countr_zero(left), step = warp.registers[instruction.operands[3]][lane] & 31;
            const int packed = warp.registers[instruction.operands[4]][lane], segment = packed >> 8 & 31;
            const int limit = (lane & segment) | (packed & 31 & ~segment), wanted = Source{}(lane, step, segment);
            const bool is_in_range = goes_up ? wanted >= limit : wanted <= limit;
            const int source = is_in_range ? wanted : lane;
            require(members(warp, instruction, lane) >> source & 1, LAUNCH_FAILED, "a shuffle reads an absent lane");
            warp.registers[instruction.operands[0]][lane] = u32(values[source]);
            warp.registers[instruction.operands[1]][lane] = is_in_range;
        }
    };
}

}  // namespace

void add_exchanges(Handlers& handlers) {
    handlers["vote.sync.ballot.b32"] = vote([](u32 ayes, u32) { return ayes; });
    handlers["vote.sync.any.pred"] = vote([](u32 ayes, u32) { return ayes != 0; });
    handlers["vote.sync.all.pred"] = vote([](u32 ayes, u32 voters) { return ayes == voters; });
    handlers["shfl.sync.up.b32"] = shuffle<true>([](int lane, int step, int) { return lane - step; });
    handlers["shfl.sync.down.b32"] = shuffle<false>([](int lane, int step, int) { return lane + step; });
    handlers["shfl.sync.bfly.b32"] = shuffle<false>([](int lane, int step, int) { return lane ^ step; });
    handlers["shfl.sync.idx.b32"] = shuffle<false>([](int lane, int step, int segment) { return (lane & segment) | (step & ~segment); });
}
