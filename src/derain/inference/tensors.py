"""Derain PyTorch tensors on their own device, without importing PyTorch."""

import math
import sys
from typing import TYPE_CHECKING, Any, TypeGuard

from derain.backends.base import Backend
from derain.errors import UsageError
from derain.imaging.arrays import check_float_range, to_weights
from derain.imaging.masks import prepare_mask
from derain.inference.batching import derain_arrays
from derain.inference.pipeline import PipelineOptions, run_pipeline

if TYPE_CHECKING:
    from torch import Tensor

_INTEGER_MAX_VALUES = {"torch.bool": 1, "torch.uint8": 255, "torch.uint16": 65535}


def is_tensor(value: Any) -> TypeGuard["Tensor"]:
    """Return whether `value` is a PyTorch tensor."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def derain_tensor(tensor: "Tensor", mask: Any, backend: Backend, options: PipelineOptions) -> "Tensor":
    """Return a derained, detached copy of a C x H x W or N x C x H x W tensor, with C of 1 or 3.

    On the back end's device no pixel is copied to the host; only the scalars of the range and overflow
    checks are. Any other tensor is processed as an array, which on the CPU shares its memory.
    """
    shape = tuple(tensor.shape)
    if len(shape) not in (3, 4) or shape[-3] not in (1, 3) or 0 in shape[-2:]:
        raise UsageError(f"a tensor must be C x H x W or N x C x H x W with 1 or 3 channels, not {shape}")
    if str(tensor.layout) != "torch.strided":
        raise UsageError(f"a tensor must be dense, not {tensor.layout}")
    if str(tensor.dtype) == "torch.bool" or not _get_max_value(tensor):
        raise UsageError(f"a tensor must be uint8, uint16 or float, not {tensor.dtype}")
    batch = tensor.detach().reshape(-1, *shape[-3:]).clone()
    weights = None if mask is None else _convert_mask(mask, batch)
    if backend.is_on_device(batch):
        batch_size = max(1, backend.batch_pixels // math.prod(shape[-2:]))
        for start in range(0, len(batch), batch_size):
            part = slice(start, start + batch_size)
            _derain_on_device(batch[part], None if weights is None else weights[part], backend, options)
        return batch.reshape(shape)
    host = batch.float().cpu() if str(batch.dtype) == "torch.bfloat16" else batch.cpu()
    masks = None if weights is None else weights[:, 0].cpu().numpy()
    derain_arrays(host.permute(0, 2, 3, 1).numpy(), None, masks, backend, options)
    return host.to(tensor.device, tensor.dtype).reshape(shape)


def _derain_on_device(
    batch: "Tensor", weights: "Tensor | None", backend: Backend, options: PipelineOptions
) -> None:
    max_value = _get_max_value(batch)
    with backend.use_device():
        rainy = (batch.float() / max_value).expand(-1, 3, -1, -1)
        clean, ops = rainy.clone(), backend.get_ops(batch)
        check_float_range(*map(float, rainy.aminmax()))
        mask = None if weights is None else ops.to_image(weights)
        run_pipeline(ops.to_image(clean), backend, options, mask=mask)
        backend.check_finite(clean.sum().isfinite())
        # Adding the residual keeps unchanged pixels exact in every dtype.
        residual = clean - rainy if batch.shape[1] == 3 else ops.compute_luma(clean - rainy)[:, None]
        batch.copy_(batch + residual if max_value == 1 else (batch.float() + residual * max_value).round())


def _convert_mask(mask: Any, batch: "Tensor") -> "Tensor":
    """Return N x 1 x H x W float32 weights on the device of `batch`."""
    count, _, height, width = batch.shape
    if not is_tensor(mask):
        array: Any = prepare_mask(mask, (count, height, width))
        return sys.modules["torch"].from_numpy(to_weights(array))[:, None].to(batch.device)
    shapes = [(*leading, height, width) for leading in ((), (1,), (1, 1), (count,), (count, 1))]
    if tuple(mask.shape) not in shapes:
        raise UsageError(f"mask must have the image's height and width, {shapes[0]}, not {tuple(mask.shape)}")
    if not (max_value := _get_max_value(mask)):
        raise UsageError(f"mask must be bool, uint8, uint16 or float, not {mask.dtype}")
    values = mask.detach().to(batch.device).float().reshape(-1, 1, height, width)
    if not ((values >= 0) & (values <= max_value)).all():
        raise UsageError("a float mask must be from 0 to 1")
    if max_value > 1 and (values <= 1).all() and values.any():
        raise UsageError(f"mask has only the values 0 and 1, but white is {max_value}")
    return (values / max_value).expand(count, -1, -1, -1)


def _get_max_value(tensor: "Tensor") -> int:
    return 1 if tensor.is_floating_point() else _INTEGER_MAX_VALUES.get(str(tensor.dtype), 0)
