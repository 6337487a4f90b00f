"""The authors' `lpips` and torchmetrics' DISTS on our trunks, in torch and in two runtimes."""

import importlib
import io
import os
import sys
import warnings
from collections.abc import Callable
from types import SimpleNamespace
from unittest import mock

import lpips
import torch
import torchvision
from torch import Tensor, nn

from bapps.metrics import Trunk

Peer = Callable[[Tensor, Tensor], Tensor]


def torchvision_trunk(net: str, trunk: Trunk) -> SimpleNamespace:
    """Torchvision's own layers, holding `trunk`'s weights, so that no peer downloads any."""
    with torch.device("meta"):
        name = {"alex": "alexnet", "vgg": "vgg16", "squeeze": "squeezenet1_1"}[net]
        features = torchvision.models.get_model(name).features
    features.load_state_dict(trunk.features.state_dict(), assign=True)
    return SimpleNamespace(features=features)


def reference_lpips(net: str, trunk: Trunk, **options: object) -> nn.Module:
    build = mock.Mock(return_value=torchvision_trunk(net, trunk))
    models = SimpleNamespace(alexnet=build, vgg16=build, squeezenet1_1=build)
    with (
        mock.patch.object(lpips.pretrained_networks, "tv", models),
        warnings.catch_warnings(action="ignore"),
    ):
        return lpips.LPIPS(net=net, verbose=False, **options)


def reference_dists(trunk: Trunk) -> nn.Module:
    module = importlib.import_module("torchmetrics.functional.image.dists")
    with mock.patch.object(module, "vgg16", return_value=torchvision_trunk("vgg", trunk)):
        return module.DISTSNetwork()


def in_runtimes(module: nn.Module, x: Tensor, y: Tensor) -> dict[str, Peer]:
    """Export a module for batches of this very shape, to run in float32 on torch's thread count."""
    # Neither runtime may call home. Without its telemetry package, OpenVINO uses a stub.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino_telemetry"] = None
    import onnxruntime
    import openvino

    file, threads = io.BytesIO(), torch.get_num_threads()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), (x, y), file, input_names=["x", "y"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Or its threads would spin on into the next contender's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    core = openvino.Core()
    # Left alone, OpenVINO computes in bfloat16 on CPUs that have it.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    compiled = core.compile_model(core.read_model(file.getvalue()), "CPU", settings)

    def by_onnx_runtime(x: Tensor, y: Tensor) -> Tensor:
        return torch.from_numpy(session.run(None, {"x": x.numpy(), "y": y.numpy()})[0])

    def by_openvino(x: Tensor, y: Tensor) -> Tensor:
        return torch.from_numpy(compiled([x.numpy(), y.numpy()])[0])

    return {"ONNX Runtime": by_onnx_runtime, "OpenVINO": by_openvino}
