// Runs a grid: block after block, and within a block each warp from one barrier to the next.
#include <algorithm>

#include "machine.h"

namespace {

constexpr u64 MOST_BRANCHES = 20'000'000;  // of a warp between barriers, which turns a hang into a fault

Stamp next_period() {
    static Stamp latest = 0;
    return latest += PERIOD;
}

// Lanes of a warp that are at the same instruction.
struct Path { u32 at, lanes; };

class Runner {
    Warp warp;
    const std::vector<Instruction>& code;
    std::vector<Path> paths;
    u32 lanes, alive = 0;
    u64 branches = 0;

    u32 lanes_where(u32 predicate) const {
        u64 mask = 0;
        for (u64 lane = 0; lane < LANES; lane++) mask |= (warp.registers[predicate][lane] & 1) << lane;
        return mask;
    }

    void join(u32 at, u32 joining) {
        if (!joining) return;
        auto place = std::ranges::find_if(paths, [&](Path path) { return code[path.at].rank >= code[at].rank; });
        if (place != paths.end() && place->at == at) place->lanes |= joining;
        else paths.insert(place, {at, joining});
    }

    u32 members(Path path) const {
        u32 named = 0;
        for (u32 left = path.lanes; left; left &= left - 1) named |= warp.registers[code[path.at].members][std::countr_zero(left)];
        return named;
    }

    bool is_waiting(Path path) const {
        auto kind = code[path.at].kind;
        return kind == Instruction::BARRIER || (kind == Instruction::EXCHANGE && members(path) & alive & ~path.lanes);
    }

    // Runs `path` until it splits, waits, ends, or is no longer behind the others.
    void follow(Path path) {
        const u32 limit = paths.empty() ? ~0u : code[paths[0].at].rank;
        do {
            const Instruction& instruction = code[path.at];
            line = instruction.line;
            warp.active = path.lanes;
            if (instruction.is_guarded) warp.active &= lanes_where(instruction.guard) ^ -u32(instruction.guard_is_negated);
            warp.launch.instructions += !instruction.is_free;
            if (instruction.kind == Instruction::PLAIN || instruction.kind == Instruction::EXCHANGE) {
                instruction.run(warp, instruction);
            } else if (instruction.kind == Instruction::RETURN) {
                alive &= ~warp.active;
                return join(path.at + 1, path.lanes & ~warp.active);
            } else if (warp.active) {
                require(++branches < MOST_BRANCHES, LAUNCH_FAILED, "endless loop");
                if (warp.active != path.lanes) return join(instruction.target, warp.active), join(path.at + 1, path.lanes & ~warp.active);
                path.at = instruction.target - 1;
            }
            path.at++;
        } while (code[path.at].rank < limit && !is_waiting(path));
        join(path.at, path.lanes);
    }

public:
    static constexpr u32 ENDED = ~0u;
    static inline u32 line;  // of the latest instruction

    Runner(Launch& launch, Register* registers, u32 first_thread, u32 blocks, u32 threads)
        : warp{launch, registers, first_thread, 0}, code(launch.kernel.code), lanes(~0u >> (LANES - std::min<u32>(threads - first_thread, LANES))) {
        for (auto [index, value] : launch.kernel.constants) std::ranges::fill(registers[index], value);
        std::ranges::fill(registers[NTID], threads), std::ranges::fill(registers[NCTAID], blocks);
        for (int lane = 0; lane < LANES; lane++) registers[TID][lane] = first_thread + lane;
    }

    void enter(u32 block) {
        std::ranges::fill(warp.registers[CTAID], block);
        paths = {{0, alive = lanes}};
    }

    // Returns the barrier that the whole warp has reached, or `ENDED`.
    u32 advance() {
        for (branches = 0;;) {
            auto next = std::ranges::find_if(paths, [&](Path path) { return !is_waiting(path); });
            if (next == paths.end()) break;
            Path path = *next;
            paths.erase(next);
            follow(path);
        }
        if (paths.empty()) return ENDED;
        require(paths[0].lanes == lanes, LAUNCH_FAILED, "divergent barrier or vote");
        warp.launch.instructions++;
        return paths[0].at++;
    }
};

void run_block(Launch& launch, std::vector<Runner>& warps) {
    for (launch.now = launch.block_start = next_period();; launch.now = next_period()) {
        u32 barrier = warps[0].advance();
        for (size_t nth = 1; nth < warps.size(); nth++) require(warps[nth].advance() == barrier, LAUNCH_FAILED, "divergent barrier");
        if (barrier == Runner::ENDED) return;
    }
}

// Bourdoncle's weak topological order: an instruction comes after all that lead to it, and a loop before what follows
// it. Diverged lanes that run in this order meet again as early as they can, as they do on a device.
struct Ranking {
    std::vector<Instruction>& code;
    std::vector<u32> number = std::vector<u32>(code.size()), stack = {};
    u32 visited = 0, rank = code.size();

    std::vector<u32> successors(u32 at) const {
        std::vector<u32> found;
        auto kind = code[at].kind;
        if (kind == Instruction::BRANCH) found.push_back(code[at].target);
        if (code[at].is_guarded || (kind != Instruction::BRANCH && kind != Instruction::RETURN)) found.push_back(at + 1);
        return found;
    }

    u32 visit(u32 at) {
        stack.push_back(at);
        u32 head = number[at] = ++visited;
        for (u32 next : successors(at)) head = std::min(head, number[next] ? number[next] : visit(next));
        if (head != number[at]) return head;
        number[at] = ~0u;
        for (; stack.back() != at; stack.pop_back()) number[stack.back()] = 0;
        stack.pop_back();
        for (u32 next : successors(at)) if (!number[next]) visit(next);
        code[at].rank = rank--;
        return head;
    }
};

}  // namespace

void rank_instructions(Kernel& kernel) { Ranking{kernel.code}.visit(0); }

void execute(Launch& launch, u32 blocks, u32 threads) {
    static std::vector<u64> file;
    const u64 count = (threads + LANES - 1) / LANES, registers = launch.kernel.registers;
    file.resize(std::max(file.size(), count * registers * LANES));
    auto in_order = [&](u32 nth, u32 total) { return launch.is_reversed ? total - 1 - nth : nth; };
    std::vector<Runner> warps;
    for (u32 nth = 0; nth < count; nth++) {
        warps.emplace_back(launch, reinterpret_cast<Register*>(file.data()) + nth * registers, in_order(nth, count) * LANES, blocks, threads);
    }
    launch.start = next_period();
    for (u32 nth = 0; nth < blocks; nth++) {
        u32 block = in_order(nth, blocks);
        for (Runner& warp : warps) warp.enter(block);
        const u64 before = launch.instructions;
        try {
            run_block(launch, warps);
            launch.longest_block = std::max(launch.longest_block, launch.instructions - before);
        } catch (Fault& fault) {
            fault.what += " in " + launch.kernel.name + ", block " + std::to_string(block) + ", at line " + std::to_string(Runner::line);
            throw;
        }
    }
}
