// What the plain kernels share. They are the usual design: a thread for each output, and atomics in a backward pass.
#include "common.cuh"

// Dense tensors and numbers, in the order in which `Plain.launch` got them.
struct Arguments {
    void* tensors[12];
    int integers[24];
    float floats[4];

    template <class T = float> DEVICE const T* __restrict__ input(int nth) const { return static_cast<const T*>(tensors[nth]); }
    template <class T = float> DEVICE T* __restrict__ output(int nth) const { return static_cast<T*>(tensors[nth]); }
};

#define PLAIN_KERNEL(name) extern "C" __global__ void name(const Arguments p)

DEVICE int plain_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
