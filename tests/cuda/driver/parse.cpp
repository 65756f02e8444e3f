// Reads the PTX that NVRTC writes. Whatever is not known here is an error.
#include <algorithm>

#include "machine.h"

namespace {

constexpr u64 MOST_SHARED_BYTES = 48 * 1024, MOST_PARAMETER_BYTES = 4096;

const Handlers& handlers() {
    static Handlers all;
    if (all.empty()) add_arithmetic(all), add_exchanges(all), add_accesses(all);
    return all;
}

class Parser {
    struct Variable { u64 size, alignment; };

    const char* cursor;
    u32 line = 1;
    std::string token;  // empty at the end
    std::unordered_map<std::string, Variable> shared;
    // Of the kernel being read:
    Kernel kernel;
    std::string parameter;
    std::unordered_map<std::string, u32> registers, labels;
    std::vector<std::pair<u32, std::string>> branches;

    [[noreturn]] void fail(const std::string& what) {
        throw Fault{INVALID_PTX, what + " at line " + std::to_string(line)};
    }

    std::string take() {
        while (isspace(*cursor) || !strncmp(cursor, "//", 2)) {
            if (*cursor == '/') cursor += strcspn(cursor, "\n");
            else line += *cursor++ == '\n';
        }
        const char* start = cursor;
        while (isalnum(*cursor) || (*cursor && strchr("_$%.-", *cursor))) cursor++;
        if (cursor == start && *cursor) cursor++;
        std::string taken = std::move(token);
        if (taken.empty() && !*start) fail("unexpected end");
        token.assign(start, cursor);
        return taken;
    }

    bool accept(const char* text) { return token == text && (take(), true); }
    void expect(const char* text) { if (!accept(text)) fail("unexpected " + token); }
    void skip_statement() { while (take() != ";") {} }

    u64 number(const std::string& text) {
        bool is_float = text.size() > 2 && text[0] == '0' && strchr("fFdD", text[1]);
        char* end;
        u64 value = strtoull(text.c_str() + 2 * is_float, &end, is_float ? 16 : 0);
        if (*end && strcmp(end, "U")) fail("unknown operand " + text);
        return value;
    }

    // Such as `.align 8 .b8 name[144]`.
    std::pair<std::string, Variable> variable() {
        u64 alignment = accept(".align") ? number(take()) : 0, size = number(take().substr(2)) / 8;
        std::string name = take();
        Variable result = {size, std::max(alignment, size)};
        if (accept("[")) result.size *= number(take()), expect("]");
        return {name, result};
    }

    u64 constant(const std::string& name) {
        if (name == parameter) return 0;
        if (!shared.contains(name)) return number(name);
        kernel.shared.push_back(std::make_unique<Allocation>(shared[name].size, shared[name].alignment, ANY_DEVICE));
        return kernel.shared.size() << SHARED_OFFSET_BITS;
    }

    u32 operand() {
        std::string name = take();
        if (!registers.contains(name)) {
            kernel.constants.emplace_back(kernel.registers, constant(name));
            registers[name] = kernel.registers++;
        }
        return registers[name];
    }

    void declare_registers() {
        take();
        std::string name = take();
        if (!accept("<")) registers[name] = kernel.registers++;
        else for (u64 count = number(take()); count--;) registers[name + std::to_string(count)] = kernel.registers++;
        skip_statement();
    }

    void instruction(std::string name) {
        Instruction result = {.line = line};
        if (name == "@") result.is_guarded = true, result.guard_is_negated = accept("!"), result.guard = operand(), name = take();
        if (name == "bra" || name == "bra.uni") result.kind = Instruction::BRANCH, branches.emplace_back(kernel.code.size(), take());
        u32 count = 0;
        for (; !accept(";"); accept(",") || accept("|")) {
            if (accept("{") && name.starts_with("mov")) name += count ? ".pack" : ".unpack";
            if (count == std::size(result.operands)) fail("unknown instruction " + name);
            bool is_address = accept("[");
            result.operands[count++] = operand();
            if (is_address) result.offset = accept("+") ? number(take()) : 0, expect("]");
            accept("}");
        }
        if (name == "ret") result.kind = Instruction::RETURN;
        if (name == "bar.sync" && !result.is_guarded) result.kind = Instruction::BARRIER;
        if (name.starts_with("vote.") || name.starts_with("shfl.")) {
            if (result.is_guarded || count != (name[0] == 'v' ? 3 : 6)) fail("unknown form of " + name);
            result.kind = Instruction::EXCHANGE, result.members = result.operands[count - 1];
        }
        result.is_free = name.starts_with("ld.param") || name.starts_with("cvta");
        if (result.kind == Instruction::PLAIN || result.kind == Instruction::EXCHANGE) {
            if (!handlers().contains(name)) fail("unknown instruction " + name);
            result.run = handlers().at(name);
        }
        kernel.code.push_back(result);
    }

    void body() {
        expect("{");
        for (int depth = 1; depth;) {
            std::string first = take();
            if (first == "{") depth++;
            else if (first == "}") depth--;
            else if (first == ".reg") declare_registers();
            else if (first == ".shared") shared.insert(variable()), expect(";");
            else if (first == ".pragma") skip_statement();
            else if (accept(":")) labels[first] = kernel.code.size();
            else instruction(first);
        }
        kernel.code.push_back({.kind = Instruction::RETURN});
        for (auto& [index, label] : branches) {
            if (!labels.contains(label)) fail("unknown label " + label);
            kernel.code[index].target = labels[label];
        }
    }

    Kernel entry() {
        kernel = {.name = take()};
        registers = {{"%tid.x", TID}, {"%ctaid.x", CTAID}, {"%ntid.x", NTID}, {"%nctaid.x", NCTAID}};
        labels.clear(), branches.clear();
        expect("("), expect(".param");
        auto [name, declared] = variable();
        parameter = name, kernel.parameter_size = declared.size;
        expect(")");
        if (accept(".maxntid")) for (kernel.most_threads = number(take()); accept(",");) expect("1");
        if (accept(".minnctapersm")) take();
        body();
        u64 shared_bytes = 0;
        for (auto& allocation : kernel.shared) shared_bytes += allocation->size;
        if (shared_bytes > MOST_SHARED_BYTES) fail("too much shared memory");
        if (kernel.parameter_size > MOST_PARAMETER_BYTES) fail("too large a parameter");
        rank_instructions(kernel);
        return std::move(kernel);
    }

public:
    explicit Parser(const char* ptx) : cursor(ptx) { take(); }

    std::vector<Kernel> module() {
        for (auto word : {".version", "8.0", ".target", "sm_75", ".address_size", "64"}) expect(word);
        std::vector<Kernel> kernels;
        while (!token.empty()) {
            // NVRTC writes out every constexpr as a global. A kernel that used one would have an unknown operand.
            if (accept(".global")) skip_statement();
            else if (accept(".shared")) shared.insert(variable()), expect(";");
            else expect(".visible"), expect(".entry"), kernels.push_back(entry());
        }
        return kernels;
    }
};

}  // namespace

std::vector<Kernel> parse(const char* ptx) { return Parser(ptx).module(); }
