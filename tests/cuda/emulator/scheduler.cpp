// Runs one block at a time, with its threads as fibers.
//
// A warp runs as far as it can before the next one starts, which is the worst skew that CUDA allows, so a
// missing barrier shows as a wrong result. Blocks run last to first, every other one with its warps reversed.

#include "scheduler.h"

#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <vector>

Coordinate threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

constexpr unsigned WARP = 32, MAX_THREADS = 1024;
// Odd in cache lines, so that the fibers' frames do not compete for the same sets.
constexpr unsigned STACK_BYTES = 128 * 1024 + 64;

enum class State { READY, AT_SHUFFLE, AT_BARRIER, DONE };

// The buffer of __builtin_setjmp. Unlike swapcontext, that switches without a system call.
// The functions that switch are `noipa`, or their callers would count on registers that other fibers use.
using Context = void* [5];

struct Fiber {
    Context context;
    bool started;
    State state;
    int line;
    unsigned mask, source_lane;
    unsigned long long offered, received;
};

Fiber fibers[MAX_THREADS];
alignas(64) char stacks[MAX_THREADS][STACK_BYTES];
Context scheduler;
Body kernel;
void** kernel_arguments;
std::vector<void*> shared_in_use;

[[gnu::noipa]] void jump(Context to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] void wait(State state, int line) {
    Fiber& fiber = fibers[threadIdx.x];
    fiber.state = state;
    fiber.line = line;
    if (__builtin_setjmp(fiber.context) == 0) jump(scheduler);
}

void serve() {
    for (;;) {
        kernel(kernel_arguments);
        wait(State::DONE, 0);
    }
}

[[gnu::noipa]] void start(unsigned thread) {
    static ucontext_t context;
    fibers[thread].started = true;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks[thread];
    context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, serve, 0);
    setcontext(&context);
}

// Runs a thread until it waits or ends.
[[gnu::noipa]] void resume(unsigned thread) {
    threadIdx.x = thread;
    if (__builtin_setjmp(scheduler) != 0) return;
    if (fibers[thread].started) jump(fibers[thread].context);
    start(thread);
}

bool together(const Fiber* first, unsigned count) {
    return std::all_of(first, first + count, [first](const Fiber& fiber) {
        return fiber.state == first->state && fiber.line == first->line;
    });
}

// Runs a warp until each of its threads has ended or waits at a barrier.
const char* run_warp(unsigned first_thread) {
    Fiber* lanes = fibers + first_thread;
    const auto shuffles = [](const Fiber& fiber) { return fiber.state == State::AT_SHUFFLE; };
    for (;;) {
        for (unsigned lane = 0; lane < WARP; lane++) resume(first_thread + lane);
        if (std::none_of(lanes, lanes + WARP, shuffles)) return nullptr;
        if (!together(lanes, WARP)) return "only part of a warp reached a shuffle";
        for (unsigned lane = 0; lane < WARP; lane++) {
            if (lanes[lane].mask != ~0u) return "a shuffle has a partial mask";
            lanes[lane].received = lanes[lanes[lane].source_lane % WARP].offered;
        }
    }
}

const char* run_block() {
    const unsigned warps = blockDim.x / WARP;
    shared_in_use.clear();
    do {
        for (unsigned turn = 0; turn < warps; turn++) {
            const unsigned warp = blockIdx.x % 2 ? warps - 1 - turn : turn;
            if (const char* fault = run_warp(warp * WARP)) return fault;
        }
        if (!together(fibers, blockDim.x)) return "only part of a block reached a barrier";
    } while (fibers[0].state != State::DONE);
    return nullptr;
}

}  // namespace

const char* launch(Body body, void** arguments, unsigned blocks, unsigned threads) {
    if (threads == 0 || threads > MAX_THREADS || threads % WARP != 0) return "a block is not whole warps";
    kernel = body;
    kernel_arguments = arguments;
    gridDim.x = blocks;
    blockDim.x = threads;
    for (blockIdx.x = blocks; blockIdx.x-- > 0;) {
        if (const char* fault = run_block()) {
            for (Fiber& fiber : fibers) fiber.started = false;  // they are stuck inside the kernel
            return fault;
        }
    }
    return nullptr;
}

void barrier(int line) { wait(State::AT_BARRIER, line); }

unsigned long long shuffle(unsigned mask, unsigned long long bits, unsigned source_lane, int line) {
    Fiber& fiber = fibers[threadIdx.x];
    fiber.mask = mask;
    fiber.offered = bits;
    fiber.source_lane = source_lane;
    wait(State::AT_SHUFFLE, line);
    return fiber.received;
}

void declare_shared(void* memory, unsigned long size) {
    if (std::find(shared_in_use.begin(), shared_in_use.end(), memory) != shared_in_use.end()) return;
    shared_in_use.push_back(memory);
    std::memset(memory, 0xff, size);
}

}  // namespace emulator
