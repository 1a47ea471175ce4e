// Every kernel, as one module. `Kernel` in src/device/kernels.rs lists them.
#include "attention_model.cuh"
#include "global.cuh"
#include "local.cuh"
#include "norm.cuh"
#include "operations.cuh"
#include "optimizer.cuh"
