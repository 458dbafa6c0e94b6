// What emulated kernels need from the scheduler. Grids and blocks have one axis.
#pragma once

struct Coordinate {
    unsigned x;
};

extern Coordinate threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

using Body = void (*)(void** arguments);

// Runs `body` as every thread of the grid. Returns null, or what the kernel did wrong.
const char* launch(Body body, void** arguments, unsigned blocks, unsigned threads);

// `line` tells apart the places at which threads wait.
void barrier(int line);
unsigned long long shuffle(unsigned mask, unsigned long long bits, unsigned source_lane, int line);

// Fills shared memory with NaN when a block first comes to it.
void declare_shared(void* memory, unsigned long size);

}  // namespace emulator
