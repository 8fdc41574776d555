"""One training step: a network with its task, optimizer and exponential moving average."""

import copy
import math
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from derain.errors import DerainError, UsageError
from derain.networks import Network, build_network
from derain.training.checkpoint import Checkpoint, Progress
from derain.training.cost import check_resources
from derain.training.distributed import DistributedContext
from derain.training.optim.cuda_graphs import CudaGraphRunner
from derain.training.optim.soap import Soap
from derain.training.optim.winograd import use_winograd
from derain.training.recipe import Recipe, Training
from derain.training.tasks.base import Losses, Task


def compute_learning_rate(training: Training, step: int, progress_fraction: float) -> float:
    """Return the rate at `step`, when `progress_fraction` (0 to 1) of the budget is spent."""
    decay = {
        "linear": 1 - progress_fraction,
        "cosine": (1 + math.cos(math.pi * progress_fraction)) / 2,
        "hold-then-linear": min(1, 2 * (1 - progress_fraction)),
    }[training.schedule]
    return training.learning_rate * decay * min(1, (step + 1) / (training.warmup_steps + 1))


class _Objective(nn.Module):
    """The network under autocast, then the task's losses: the unit that `torch.compile` compiles."""

    def __init__(self, network: Network, task: Task, dtype: torch.dtype) -> None:
        super().__init__()
        self._task, self._dtype = task, dtype
        self._network = DistributedDataParallel(network) if task.context.processes > 1 else network

    def forward(self, batch: tuple[Tensor, ...], step: int) -> Losses:
        return self._task.compute_losses(self._call_network, self._task.batch_class(*batch), step)

    def _call_network(self, *inputs: Tensor) -> Any:
        with torch.autocast(inputs[0].device.type, self._dtype, enabled=self._dtype != torch.float32):
            return self._network(*map(_to_channels_last, inputs))


def _to_channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


class Trainer:
    """Owns everything that a step changes.

    Attributes:
        ema_model: The exponential moving average of `network`, which validation and export use.
    """

    def __init__(self, recipe: Recipe, context: DistributedContext) -> None:
        self._recipe, self._context = recipe, context
        training, device = recipe.training, context.device
        check_resources(recipe, context)
        torch.manual_seed(recipe.seed)
        self.network = network = build_network(recipe.network).to(device)
        if any(crop % network.size_multiple for crop in training.crops):
            raise UsageError(f"training.crops must be multiples of {network.size_multiple} for this network")
        if training.batch % context.processes:
            raise UsageError(f"training.batch must be a multiple of the {context.processes} processes")
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.ema_model = copy.deepcopy(network).eval().requires_grad_(False)
        if recipe.start_from:
            # Batch statistics would replace the trained ones, and change the output at the first step.
            for module in network.modules():
                module.training = not getattr(module, "track_running_stats", False)
        if context.winograd:
            use_winograd(network)
        self.task: Task = network.get_task_class()(recipe, context)
        self._parameters, self._averages = dict(network.named_parameters()), list(self.ema_model.parameters())
        self._optimizer = _create_optimizer(self._parameters.values(), training)
        dtype = context.get_autocast_dtype(training.precision)
        self._scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
        self._objective = _Objective(network, self.task, dtype)
        if training.compile:
            self._objective.compile(dynamic=False)
        records_graphs = training.cuda_graphs and context.processes == 1 and not self._scaler.is_enabled()
        self._graph_runner = CudaGraphRunner(device, enabled=records_graphs)

    def step(self, batch: tuple[Tensor, ...], step: int, progress_fraction: float) -> dict[str, float]:
        """Update the weights from one batch of the task, and return the metrics to plot."""
        training = self._recipe.training
        rate = compute_learning_rate(training, step, progress_fraction)
        self._optimizer.param_groups[0]["lr"] = rate
        terms = self._graph_runner.run(self._compute_gradients, self.task.get_graph_key(step), *batch)
        values = self._context.all_reduce_mean(torch.stack(list(terms.values()))).tolist()
        metrics = dict(zip(terms, values, strict=True))
        # In float16 a gradient may overflow by design: the scaler skips that step.
        for name in ["loss"] if self._scaler.is_enabled() else ["loss", "gradient_norm"]:
            if not math.isfinite(metrics[name]):
                raise DerainError(
                    f"training stopped at step {step + 1}: the {name.replace('_', ' ')} is not finite. "
                    "The last checkpoint is intact; try a lower training.learning_rate"
                )
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._update_ema(min(training.ema, (step + 1) / (step + 10)))
        return metrics | {"learning_rate": rate}

    def _compute_gradients(self, step: int, *batch: Tensor) -> dict[str, Tensor]:
        terms = self._objective(batch, step)
        loss = torch.stack(list(terms.values())).sum()
        # Zeroed in place, so that every CUDA graph writes to the same tensors.
        self._optimizer.zero_grad(set_to_none=False)
        self._scaler.scale(loss).backward()
        self._scaler.unscale_(self._optimizer)
        max_norm = self._recipe.training.clip_norm or math.inf
        norm = nn.utils.clip_grad_norm_(self._parameters.values(), max_norm, foreach=True)
        return {name: term.detach() for name, term in ({"loss": loss, "gradient_norm": norm} | terms).items()}

    @torch.no_grad()
    def _update_ema(self, decay: float) -> None:
        torch._foreach_lerp_(list(self._averages), list(self._parameters.values()), 1 - decay)
        for average, buffer in zip(self.ema_model.buffers(), self.network.buffers(), strict=True):
            average.copy_(buffer)

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        """Start both the network and its average from a state dict."""
        self.network.load_state_dict(weights)
        self.ema_model.load_state_dict(weights)

    def create_checkpoint(self, progress: Progress, raindrop_stage: bytes = b"") -> Checkpoint:
        """Collect the state that `restore` needs. The tensors are not copied."""
        groups = {"network": self.network.state_dict(), "average": self.ema_model.state_dict()}
        for name, parameter in self._parameters.items():
            groups[f"optimiser/{name}"] = self._optimizer.state.get(parameter, {})
        progress.loss_scaler = self._scaler.state_dict()
        tensors = {f"{group}/{name}": groups[group][name] for group in groups for name in groups[group]}
        return Checkpoint(asdict(self._recipe), progress, tensors, raindrop_stage)

    def restore(self, checkpoint: Checkpoint, source: Path) -> None:
        """Load the weights, the optimizer's state and the loss scale. `source` is for error messages."""
        groups = (checkpoint.get_group(f"optimiser/{name}") for name in self._parameters)
        state = {index: moments for index, moments in enumerate(groups) if moments}
        expected_shapes = self._probe_state_shapes()
        try:
            if any(_get_shapes(moments) != expected_shapes[index] for index, moments in state.items()):
                raise ValueError
            self.network.load_state_dict(checkpoint.get_group("network"))
            self.ema_model.load_state_dict(checkpoint.get_group("average"))
            self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": state})
            if checkpoint.progress.loss_scaler:
                self._scaler.load_state_dict(checkpoint.progress.loss_scaler)
        except (RuntimeError, KeyError, ValueError):
            raise DerainError(f"{source}: damaged: its tensors do not match its recipe") from None

    def _probe_state_shapes(self) -> list[dict[str, torch.Size]]:
        """Return the shapes of each parameter's optimizer state, from one step on zeros."""
        parameters = [torch.zeros_like(parameter) for parameter in self._parameters.values()]
        for parameter in parameters:
            parameter.grad = torch.zeros_like(parameter)
        optimizer = _create_optimizer(parameters, self._recipe.training)
        optimizer.step()
        return [_get_shapes(optimizer.state[parameter]) for parameter in parameters]


def _get_shapes(tensors: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}


def _create_optimizer(parameters: Iterable[Tensor], training: Training) -> torch.optim.Optimizer:
    if training.optimiser == "soap":
        return Soap(parameters, weight_decay=training.weight_decay, cuda_graphs=training.cuda_graphs)
    return torch.optim.AdamW(parameters, weight_decay=training.weight_decay)
