import dataclasses

import torch

from bapps.metrics.kernels import TABLE, cuda


def cuda_rows(**changes):
    """The table's CUDA rows, for CPU tensors."""
    rows = [row._replace(device="cpu", **changes) for row in TABLE if row.device == "cuda"]
    return [r._replace(suits=lambda *_: True) if r.suits is cuda.runs_triton else r for r in rows]


def adjust_the_interpreter(monkeypatch):
    """Round to bfloat16 as a GPU does, and skip repeated work that changes no result."""
    import triton.language as tl
    from triton.runtime import interpreter

    def rounded(values, given, wanted, mode, convert=interpreter._convert_float):
        if wanted != tl.bfloat16:
            return convert(values, given, wanted, mode)
        return torch.tensor(values).bfloat16().view(torch.uint16).numpy()  # It would truncate.

    monkeypatch.setattr(interpreter, "_convert_float", rounded)
    options = dataclasses.replace(interpreter.interpreter_builder.options, sanitize_overflow=False)
    monkeypatch.setattr(interpreter.interpreter_builder, "options", options)
    launch, patch, patched = interpreter.GridExecutor.__call__, interpreter._patch_lang, {}

    def launch_afresh(*arguments, **named):
        patched.clear()
        return launch(*arguments, **named)

    def patch_once(function):
        if function.__module__ not in patched:
            patched[function.__module__] = patch(function)
        return patched[function.__module__]

    monkeypatch.setattr(interpreter.GridExecutor, "__call__", launch_afresh)
    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
