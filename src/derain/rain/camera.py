"""The camera pipeline as tensor operations: defocus, resampling, sharpening, noise and compression."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from derain.rain.parameters import Camera
from derain.tensor_ops.color import compute_luma

_TO_YCC = ((0.299, 0.587, 0.114), (-0.1687, -0.3313, 0.5), (0.5, -0.4187, -0.0813))
_TO_RGB = ((1.0, 0.0, 1.402), (1.0, -0.3441, -0.7141), (1.0, 1.772, 0.0))


def apply_cameras(views: Tensor, cameras: Sequence[Camera]) -> Tensor:
    """Apply N cameras to V x N x 3 x H x W images in [0, 1]. The V views of an image get the same noise."""
    rows = [(c.sharpen, c.noise, c.jpeg_quality or 0, c.video_step or 0, c.halos) for c in cameras]
    sharpen, sigma, quality, video_step, halos = views.new_tensor(rows).T[:, :, None, None, None]
    views = torch.stack([_resample(views[:, n], c.upscale_factor) for n, c in enumerate(cameras)], dim=1)
    generators = (torch.Generator(views.device).manual_seed(camera.seed) for camera in cameras)
    noise = [torch.randn(views.shape[3:], generator=rng, device=views.device) for rng in generators]
    if any(camera.halos for camera in cameras):
        luma = compute_luma(views)
        views = views + halos * (luma - _blur(_blur(_blur(luma))))
    views = (views + sharpen * (views - _blur(views)) + sigma * torch.stack(noise)[:, None]).clamp(0, 1)
    return torch.where(quality + video_step > 0, _compress(views, quality.clamp(min=1), video_step), views)


def apply_defocus(image: Tensor, radius: float, blades: int = 0, angle: float = 0) -> Tensor:
    """Convolve a C x H x W image with an aperture, with circular padding.

    Args:
        radius: The aperture's inradius, in pixels.
        blades: The number of sides of a polygonal aperture, or 0 for a circular one.
        angle: The polygon's rotation, in radians.
    """
    y, x = (torch.fft.fftfreq(size, 1 / size, device=image.device) for size in image.shape[1:])
    distance = torch.hypot(x, y[:, None])
    if blades:
        sector = 2 * math.pi / blades
        distance = distance * ((torch.atan2(x, y[:, None]) + angle) % sector - sector / 2).cos()
    kernel = (radius + 0.5 - distance).clamp(0, 1)
    return torch.fft.irfft2(torch.fft.rfft2(image) * torch.fft.rfft2(kernel / kernel.sum()), image.shape[1:])


def quantize_8bit(images: Tensor) -> Tensor:
    """Round values in [0, 1] to multiples of 1/255."""
    return (images * 255).round() / 255


def _resample(images: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return images
    # In the channels-first layout, PyTorch repeats the first row of a result that is one pixel wide.
    shape, images = images.shape[2:], images.contiguous(memory_format=torch.channels_last)
    small_shape = [math.ceil(size / factor) for size in shape]
    small = F.interpolate(images, small_shape, mode="bilinear", antialias=True)
    return F.interpolate(small, shape, mode="bicubic")


def _blur(views: Tensor) -> Tensor:
    padded = F.pad(views, (1, 1, 1, 1, 0, 0), mode="replicate")
    rows = padded[..., :-2, :] + 2 * padded[..., 1:-1, :] + padded[..., 2:, :]
    return (rows[..., :-2] + 2 * rows[..., 1:-1] + rows[..., 2:]) / 16


def _compress(views: Tensor, quality: Tensor, video_step: Tensor) -> Tensor:
    """Subsample to 4:2:0 and quantize 8x8 DCT blocks, with JPEG's steps or a codec's flat ones."""
    height, width = views.shape[3:]
    padded = F.pad(views, (0, -width % 16, 0, -height % 16, 0, 0), mode="replicate")
    ycc = torch.einsum("dc,vnchw->vndhw", views.new_tensor(_TO_YCC), padded * 255 - 128)
    jpeg_scale = torch.where(quality < 50, 50 / quality, 2 - quality / 50)[..., None, None]
    index = torch.arange(8, device=views.device)
    frequency = index[:, None] + index
    is_video = (video_step > 0)[..., None, None]
    # A finer DC step approximates a codec's intra prediction and deblocking filter.
    video_steps = video_step[..., None, None] * torch.where(frequency > 0, 1, 0.25)
    dead_zone = is_video[..., 0] / 6
    luma_steps = torch.where(is_video, video_steps, jpeg_scale * (11 + 1.2 * frequency**2).clamp(max=110))
    chroma_steps = torch.where(is_video, video_steps, jpeg_scale * (17 + 3.5 * frequency**2).clamp(max=99))
    luma = _quantize_dct(ycc[:, :, :1], luma_steps, dead_zone)
    chroma = F.avg_pool2d(ycc[:, :, 1:].flatten(0, 1), 2).unflatten(0, views.shape[:2])
    chroma = _quantize_dct(chroma, chroma_steps, dead_zone)
    chroma = F.interpolate(chroma.flatten(0, 1), scale_factor=2, mode="bilinear")
    ycc = torch.cat([luma, chroma.unflatten(0, views.shape[:2])], dim=2)
    rgb = torch.einsum("dc,vnchw->vndhw", views.new_tensor(_TO_RGB), ycc)
    return ((rgb[..., :height, :width] + 128) / 255).clamp(0, 1)


def _quantize_dct(channels: Tensor, steps: Tensor, dead_zone: Tensor) -> Tensor:
    index = torch.arange(8, device=channels.device)
    cosines = torch.cos((2 * index + 1) * index[:, None] * math.pi / 16) / 2
    cosines[0] /= math.sqrt(2)
    basis = torch.kron(cosines, cosines)
    blocks = channels.unflatten(4, (-1, 8)).unflatten(3, (-1, 8)).transpose(4, 5).flatten(5)
    steps = steps.clamp(min=1).flatten(-2)
    coefficients = blocks @ basis.T / steps
    blocks = ((coefficients - dead_zone * coefficients.sign()).round() * steps) @ basis
    return blocks.unflatten(5, (8, 8)).transpose(4, 5).reshape(channels.shape)
