"""A step that is replayed as a CUDA graph equals the eager step."""

import pytest
import torch
from safetensors.torch import save_file
from torch.utils._python_dispatch import TorchDispatchMode
from training_support import CPU, create_random_batch

from derain.networks import build_network
from derain.networks.vgg import VGGFeatures
from derain.training.data.loader import open_batches
from derain.training.distributed import DistributedContext
from derain.training.optim import soap
from derain.training.optim.cuda_graphs import CudaGraphRunner
from derain.training.optim.soap import Soap
from derain.training.recipe_files import load_recipe
from derain.training.trainer import Trainer

GRAPHS = "training.cuda_graphs"
ONE_OF_EACH_NETWORK = ["fast", "wiper", "steadier", "phmnet", "damnet", "rain-classifier"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("optimiser", ["adam", "soap"])
def test_replayed_steps_match_eager_steps(monkeypatch, optimiser):
    changes = {"training.optimiser": optimiser, "training.precision": "float32", "loss.open_gate_steps": 12}
    gpu = DistributedContext(torch.device("cuda"))
    plain, replayed = (
        load_recipe("demo", [*changes.items(), (GRAPHS, enabled)]) for enabled in (False, True)
    )
    batches = open_batches(plain, gpu)
    pairs = [batches.get_batch(step, 16 if step < 24 else 32) for step in range(48)]
    monkeypatch.setitem(soap._BASIS_INTERVAL, "cuda", 40)

    def compute_losses(recipe):
        trainer = Trainer(recipe, gpu)
        return [trainer.step(pair, step, step / 48)["loss"] for step, pair in enumerate(pairs)]

    assert compute_losses(replayed) == pytest.approx(compute_losses(plain), rel=0.01)


def test_soap_state_keeps_its_addresses():
    conv = torch.nn.Conv2d(3, 4, 3)
    optimiser, addresses = Soap(conv.parameters()), set()
    for _ in range(90):
        conv(torch.rand(2, 3, 8, 8)).square().mean().backward()
        optimiser.step()
        addresses.add(
            tuple(tensor.data_ptr() for state in optimiser.state.values() for tensor in state.values())
        )
    assert len(addresses) == 1 and not torch.equal(optimiser.state[conv.weight]["basis_0"], torch.eye(4))


class HostTraffic(TorchDispatchMode):
    """Collects the operations that synchronize or copy from the host, which a CUDA graph cannot capture."""

    def __init__(self):
        super().__init__()
        self.seen, self.found = 0, set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(op.tags)
        self.seen += 1
        if waits or op is torch.ops.aten.lift_fresh.default:
            self.found.add(str(op))
        return op(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("name", "changes"),
    [(name, {}) for name in ONE_OF_EACH_NETWORK]
    + [("phmnet", {"loss.features": "vgg", "loss.feature_weights": "vgg.safetensors"})],
)
def test_step_has_no_uncapturable_operation(monkeypatch, name, changes):
    if changes:
        save_file(VGGFeatures().state_dict(), "vgg.safetensors")
    traffic, call = HostTraffic(), CudaGraphRunner.run

    def run_traced(*arguments):
        with traffic:
            return call(*arguments)

    monkeypatch.setattr(CudaGraphRunner, "run", run_traced)
    recipe = load_recipe(name, [*changes.items(), ("training.optimiser", "soap"), (GRAPHS, True)])
    trainer = Trainer(recipe, CPU)
    for step in range(4):
        trainer.step(create_random_batch(trainer.task), step * 1000, 0)
    assert traffic.seen > 100 and not traffic.found


@pytest.mark.parametrize("name", ONE_OF_EACH_NETWORK)
@torch.no_grad()
def test_steps_with_one_graph_key_have_one_formula(name):
    torch.manual_seed(0)
    recipe = load_recipe(name)
    network, task = build_network(recipe.network), recipe.get_task_class()(recipe, CPU)
    batch = create_random_batch(task, 3)
    for parameter in network.parameters():
        parameter.add_(0.02 * torch.randn_like(parameter))
    for step in (1, 2, 1499, 1500, 1501):
        key = task.get_graph_key(step)
        assert task.compute_losses(network, batch, step) == task.compute_losses(network, batch, key)
