"""A replay buffer of rendered pairs, for a GPU that trains faster than the CPU cores can render."""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import Queue
from threading import Event

import torch
from torch import Tensor

# Large enough for the batches that are rendered while the first step compiles.
_MAX_QUEUED_BATCHES = 1024


class ReplayBuffer:
    """A ring buffer of uint8 pairs on the device. Each new pair replaces the oldest."""

    def __init__(self, capacity: int, crop: int, device: torch.device, seed: int) -> None:
        self._pairs = torch.empty(capacity, 2, 3, crop, crop, dtype=torch.uint8, device=device)
        self._generator = torch.Generator(device).manual_seed(seed)
        self._added_count = 0

    def __len__(self) -> int:
        return min(self._added_count, len(self._pairs))

    def add(self, batch: Tensor) -> None:
        """Add a 2 x N x 3 x S x S batch: the rainy images, then the targets."""
        capacity, device = len(self._pairs), self._pairs.device
        pairs = batch.to(device).transpose(0, 1)[-capacity:]
        self._pairs[(self._added_count + torch.arange(len(pairs), device=device)) % capacity] = pairs
        self._added_count += len(pairs)

    def sample(self, count: int, crop: int, flip: bool) -> Tensor:
        """Sample pairs with replacement, as 2 x count x 3 x crop x crop. With `flip`, half are mirrored."""
        indices = torch.randint(len(self), (count,), generator=self._generator, device=self._pairs.device)
        pairs = self._pairs[indices][..., :crop, :crop]
        if flip:
            pairs[::2] = pairs[::2].flip(-1)
        return pairs.transpose(0, 1).contiguous()


def sample_from_buffer(
    rendered: Iterator[Tensor], buffer: ReplayBuffer, crops: Iterable[int], batch_size: int, flip: bool
) -> Generator[Tensor, None, None]:
    """Yield one batch per crop size while `rendered` fills the buffer. Only the first batch blocks."""
    queue: Queue[Tensor | None] = Queue(_MAX_QUEUED_BATCHES)
    stop = Event()

    def produce() -> None:
        try:
            for batch in rendered:
                if stop.is_set():
                    return
                queue.put(batch.clone())  # a tensor in shared memory holds a file descriptor
        finally:
            queue.put(None)

    with ThreadPoolExecutor(1) as executor:
        producer = executor.submit(produce)
        try:
            for crop in crops:
                pending = queue.qsize()
                while pending > 0 or len(buffer) < batch_size:
                    if (batch := queue.get()) is None:
                        return producer.result()
                    buffer.add(batch)
                    pending -= 1
                yield buffer.sample(batch_size, crop, flip)
        finally:
            stop.set()
            # Drain the queue so that the producer's final put(None) cannot block.
            while not queue.empty():
                queue.get()
