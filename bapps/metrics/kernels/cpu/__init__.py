"""The metrics on the CPU, as loops that numba compiles. They agree with the definitions to float32
rounding, and their values depend on neither the batch nor the number of threads.

**Without a network.** `l2`, `ssim`, `gmsd` and `fsim` read the caller's memory through `pixels`,
and pass over it once or twice where torch would write a tensor for each operation. They compile the
definitions' own formulas. numba vectorises these loops itself, which it does best over flat arrays
with unsigned indices. They give no gradients.

**With a network.** torch's convolutions already run near the processor's peak, so the gain comes
from fewer multiplications (Winograd's method) and fewer passes over memory. A call goes down
through these files:

    features      tensors in and out, autograd, and what is kept of each tap
    network       lays out the maps, lists the steps of a pass, and runs that list on all threads
    convolution, pooling, comparison
                  each yields its steps: a compiled loop, its arrays, and a number of jobs
    matrices      the matrix product and Winograd's transforms, written as LLVM instructions

Python only makes the list. The threads work through it within one compiled call each, so they never
wait for the GIL. `weight_gradients` adds what training a backbone needs. `sharing` divides work
among threads, and `memory` reuses large arrays.

Maps are N×H×W×C, with C filled up to whole vectors of `lanes.LANES` floats: 32 with AVX-512, and
otherwise 16. The loops index through pointers and check no bounds. That is safe because the table
lets only our own backbones in.

numba cannot keep a block of sums in registers, shift a vector, or count across threads. Where a
loop needs that, a few LLVM instructions are written by hand: in `matrices`, `ssim` and `network`.
Their one name outside numba's documented interface is `cgutils`, its helpers for writing them.
"""
