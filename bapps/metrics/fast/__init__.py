"""The bundled backbones on the CPU, as compiled loops.

torch's convolutions already run near the processor's peak, so the gain comes from fewer
multiplications (`tilings`) and fewer passes over memory. The torch modules stay the definition:
these loops read their weights, and agree with them to float32 rounding.

| File | Job |
|---|---|
| `running` | Tensors in and out, and autograd |
| `summaries`, `comparison`, `statistics` | What is kept of each tap |
| `network` | The stages in order, forward and backward |
| `convolution`, `convolution_loops`, `tilings`, `pooling` | The stages |
| `weight_gradients` | Training a backbone |
| `product`, `lanes`, `memory` | The matrix product, vectors, and arrays |
"""
