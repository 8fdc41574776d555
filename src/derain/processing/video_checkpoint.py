"""Save a video's progress beside its output, so that an interrupted run can resume.

The encoder restarts every SEGMENT_FRAMES frames in every run, and its packets are logged. A resumed run
muxes the logged packets in place of deraining their frames, so its output is an uninterrupted run's.
"""

import os
import shutil
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from zipfile import BadZipFile

import av
import numpy as np

from derain.errors import DerainError
from derain.processing.frame_transforms import State
from derain.utils.files import get_sidecar_path
from derain.utils.locks import try_lock

SEGMENT_FRAMES = 120

_RECORD = struct.Struct("<B?qqqI")  # output index, is_keyframe, pts, dts, duration, size


@contextmanager
def open_checkpoint_directory(output: Path, key: str) -> Iterator[Path | None]:
    """Yield the private directory of checkpoints for `output`, or None if another run holds it.

    Checkpoints with another `key` are removed. The rest stay only if the block is interrupted.
    """
    root = get_sidecar_path(output, "resume")
    root.parent.mkdir(parents=True, exist_ok=True)
    with try_lock(get_sidecar_path(output, "resume.lock")) as is_locked:
        if not is_locked:
            yield None
            return
        if not (root / key).is_dir():
            shutil.rmtree(root, ignore_errors=True)
        is_interrupted = False
        try:
            root.mkdir(0o700, exist_ok=True)
            (root / key).mkdir(exist_ok=True)
            yield root / key
        except BaseException as error:
            is_interrupted = not isinstance(error, DerainError | OSError)
            raise
        finally:
            if not (is_interrupted and any(root.glob("*/*.npz"))):
                shutil.rmtree(root, ignore_errors=True)


class TrackCheckpoint:
    """One video stream's progress.

    Attributes:
        frame_count: The frames that an earlier run finished.
        change_sum: The sum of their mean changes.
        states: After them, the state of each field parity's transform, by parity.
    """

    def __init__(self, directory: Path, index: int) -> None:
        self._log_path, self._path = directory / f"{index}.packets", directory / f"{index}.npz"
        self.frame_count, self.change_sum, self._log_size = 0, 0.0, 0
        self.states: dict[int, State] = {}
        with suppress(OSError, EOFError, ValueError, BadZipFile), self._path.open("rb") as file:
            arrays = dict(np.load(file))
            frame_count, log_size = arrays.pop("position").tolist()
            if log_size <= self._log_path.stat().st_size:
                self.frame_count, self._log_size = frame_count, log_size
                self.change_sum = float(arrays.pop("change_sum"))
                for name, array in arrays.items():
                    self.states.setdefault(int(name[0]), {})[name[1:]] = array
        self._log = self._log_path.open("ab")
        self._log.truncate(self._log_size)

    def read_packets(self) -> Iterator[tuple[int, av.Packet]]:
        """Yield the earlier run's packets, each with its output's index."""
        with self._log_path.open("rb") as file:
            while file.tell() < self._log_size:
                output_index, is_keyframe, pts, dts, duration, size = _RECORD.unpack(file.read(_RECORD.size))
                packet = av.Packet(file.read(size))
                packet.is_keyframe, packet.pts, packet.dts, packet.duration = is_keyframe, pts, dts, duration
                yield output_index, packet

    def log_packets(self, output_index: int, packets: list[av.Packet]) -> None:
        """Append packets that were muxed."""
        for packet in packets:
            fields = packet.is_keyframe, packet.pts, packet.dts, packet.duration or 0, packet.size
            self._log.writelines([_RECORD.pack(output_index, *fields), memoryview(packet)])

    def save(self, frame_count: int, change_sum: float, states: list[State | None]) -> None:
        """Record that the log holds all packets of the first `frame_count` frames."""
        self._log.flush()
        os.fsync(self._log.fileno())
        arrays = {
            f"{parity}{name}": array
            for parity, state in enumerate(states)
            for name, array in (state or {}).items()
        }
        arrays["position"] = np.array([frame_count, self._log_path.stat().st_size])
        temporary_path = self._path.with_suffix(".part")
        with temporary_path.open("wb") as file:
            np.savez(file, change_sum=change_sum, **arrays)  # type: ignore[arg-type]
        temporary_path.replace(self._path)

    def close(self) -> None:
        """Close the log."""
        self._log.close()
