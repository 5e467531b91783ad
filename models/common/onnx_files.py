"""An `.onnx` file as a torch module, through onnx2pytorch."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx

from .errors import InputError


class Converted(NamedTuple):
    module: nn.Module
    shapes: tuple[tuple[int | None, ...], ...]  # of its inputs, with None where the file leaves a size open


def read_onnx(path: Path) -> Converted:
    try:
        import onnx
        from google.protobuf.message import DecodeError
        from onnx2pytorch import ConvertModel
    except ImportError:
        raise InputError("To read .onnx files, install ttport's `onnx` extra, which needs Python 3.11.") from None
    try:
        model = onnx.load(path)
        onnx.checker.check_model(path)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise InputError(f"{path} is cut short, lacks its weights, or is no ONNX model: {error}") from None
    try:
        module = ConvertModel(model, experimental=True)  # Otherwise it refuses batches.
    except Exception as error:
        raise InputError(f"onnx2pytorch cannot convert {path}: {type(error).__name__}: {error}") from error
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = (x.type.tensor_type.shape.dim for x in model.graph.input if x.name not in weights)
    return Converted(module, tuple(tuple(size.dim_value or None for size in sizes) for sizes in inputs))


@torch.no_grad()
def with_fixed_shapes(module: nn.Module, example: Tensor) -> nn.Module:
    """ONNX computes shapes in tensors, which the tracer would take for data. A run on `example` makes them numbers."""
    other = torch.rand(example.shape, generator=torch.Generator().manual_seed(0))
    try:
        fixed = make_fx(module.eval(), pre_dispatch=True, _error_on_data_dependent_ops=False)(example.clone())
        fixed.graph.eliminate_dead_code()
        fixed.recompile()
        torch.testing.assert_close(fixed(other.clone()), module(other), equal_nan=True)
    except AssertionError:
        raise InputError("The ONNX model's shapes or branches depend on its input's values.") from None
    except Exception as error:
        raise InputError(f"onnx2pytorch cannot run the model: {type(error).__name__}: {error}") from error
    return fixed
