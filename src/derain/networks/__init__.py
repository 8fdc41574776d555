"""The network registry: architectures by the name that recipes and model cards use.

Other packages add to it through the entry-point group `derain.networks`.
"""

import math
import threading
from collections.abc import Mapping
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from torch import Tensor, nn

from derain.errors import DerainError, UsageError
from derain.networks.base import Estimate, Network
from derain.utils.config import parse_config

__all__ = ["Estimate", "Network", "build_network", "get_network_class", "restore_network"]

NETWORKS = {
    "unet": "derain.networks.unet:GatedUNet",
    "wiper": "derain.networks.wiper:RaindropNet",
    "temporal": "derain.networks.temporal:RecurrentFusionNet",
    "steadier": "derain.networks.steadier:PreviousFrameBlendNet",
    "phmnet": "derain.networks.phmnet:PHMNet",
    "damnet": "derain.networks.damnet:DAMNet",
    "classifier": "derain.networks.classifier:RainClassifier",
}
ENTRY_POINT_GROUP = "derain.networks"
_MAX_WEIGHT_TENSORS = 4_000


def get_network_class(name: object) -> type[Network]:
    """Import the class that is registered as `name`, or raise UsageError."""
    if isinstance(name, str) and name in NETWORKS:
        return resolve_name(NETWORKS[name])
    plugins = entry_points(group=ENTRY_POINT_GROUP)
    if not isinstance(name, str) or name not in plugins.names:
        names = ", ".join([*NETWORKS, *sorted(plugins.names)])
        raise UsageError(f"network.name must be one of {names} or an installed plugin's, not {name!r}")
    try:
        network_class = plugins[name].load()
    except (ImportError, AttributeError) as error:
        raise UsageError(f"network.name: {plugins[name].value} cannot be imported: {error}") from None
    if not (isinstance(network_class, type) and issubclass(network_class, Network)):
        raise UsageError(f"network.name: {plugins[name].value} is not a subclass of derain.networks.Network")
    return network_class


def parse_network_settings(config: Mapping[str, Any]) -> Any:
    """Validate a recipe's `[network]` table, and return that network's settings dataclass."""
    settings = dict(config)
    return parse_config(get_network_class(settings.pop("name", None)).settings_class, settings, "network.")


def build_network(config: Mapping[str, Any], max_parameters: float = math.inf) -> Network:
    """Build an untrained network from a recipe's `[network]` table.

    Raises:
        UsageError: The table is invalid, or the network exceeds `max_parameters`. That is detected as each
            weight is registered, before it is initialized, so an absurd size takes no time.
    """
    network_class, settings = get_network_class(config.get("name")), parse_network_settings(config)
    thread, tensor_count, parameter_count = threading.get_ident(), 0, 0

    def count_parameter(_module: nn.Module, _name: str, parameter: Tensor) -> None:
        nonlocal tensor_count, parameter_count
        if threading.get_ident() != thread:  # the hook is global
            return
        tensor_count, parameter_count = tensor_count + 1, parameter_count + parameter.numel()
        if tensor_count > _MAX_WEIGHT_TENSORS:
            raise UsageError(f"network: {settings} has more than {_MAX_WEIGHT_TENSORS:,} weight tensors")
        if parameter_count > max_parameters:
            raise UsageError(
                f"network: {settings} has more than the {max_parameters:,.0f} parameters that fit"
            )

    with nn.modules.module.register_module_parameter_registration_hook(count_parameter):
        try:
            return network_class(settings)
        except (RuntimeError, TypeError) as error:
            if "overflow" not in str(error).lower():  # PyTorch has no exception class for it
                raise
            raise UsageError(f"network: {settings} has a weight whose size overflows 64 bits") from None


def restore_network(config: Mapping[str, Any], weights: Mapping[str, Tensor], source: str | Path) -> Network:
    """Build a trained network, in evaluation mode.

    Args:
        config: The `network` table of a recipe or a model card.
        weights: The state dict.
        source: The file that both came from, for error messages.

    Raises:
        DerainError: The network is unknown, or the weights do not match it.
    """
    try:
        parse_network_settings(config)
    except UsageError as error:
        raise DerainError(f"{source}: {error}") from None
    try:
        # Twice the stored count, for networks that replace a parameter while they are constructed.
        network = build_network(config, 2 * sum(weight.numel() for weight in weights.values()))
        # An ONNX graph also holds the non-persistent buffers.
        ignored = dict(network.named_buffers()).keys() - network.state_dict().keys()
        network.load_state_dict({name: weights[name] for name in weights.keys() - ignored})
    except (UsageError, RuntimeError):
        raise DerainError(f"{source}: damaged: its weights do not match its network settings") from None
    return network.eval()
