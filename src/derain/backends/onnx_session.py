"""An ONNX Runtime session on the CPU, which survives a fork and reports errors in one line."""

import base64
import ctypes
import os
import re
import textwrap
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnxruntime

from derain.errors import DerainError
from derain.imaging.arrays import Array
from derain.utils.cores import count_usable_cores

LOAD_FAILURE = "damaged or unsupported ONNX model"
_WEIGHTS_DIRECTORY_KEY = "session.model_external_initializers_file_folder_path"

# ONNX Runtime has no exception class for a failed allocation. The last two are std::bad_alloc's texts.
_OUT_OF_MEMORY = re.compile("Failed to allocate memory|bad_alloc|bad allocation")
# The status prefix, and C++ source locations with their function signatures.
_ERROR_NOISE = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(?:cc|cpp|h):\d+ (?:[^(]*\(.*?\)+ )?")

# On Windows, ORT_DISABLE_TELEMETRY does not cover the ETW events.
onnxruntime.disable_telemetry_events()


class OnnxSession:
    """A serialized ONNX model. Failures raise MemoryError, or a DerainError that names `path`.

    Args:
        threads: The number of intra-op threads, or None for all usable cores.
        path: The model's file. External weights are resolved against its directory.
    """

    def __init__(self, model_bytes: bytes, threads: int | None, path: Path = Path("model")) -> None:
        self._model_bytes, self._requested_threads, self._path = model_bytes, threads, path
        self._directory, self.threads = path.absolute().parent, threads or count_usable_cores()
        self._sessions: dict[int, onnxruntime.InferenceSession] = {}
        with translate_runtime_errors(f"{path}: {LOAD_FAILURE}"):
            session = self._get_session(self.threads)
            self.metadata: dict[str, str] = session.get_modelmeta().custom_metadata_map
            self.inputs = {node.name: (node.type, node.shape) for node in session.get_inputs()}
            self.output_names = [node.name for node in session.get_outputs()]

    def run(
        self, inputs: Mapping[str, Array], outputs: Sequence[str] | None = None, threads: int | None = None
    ) -> list[Array]:
        """Return the named `outputs`, or all. Another `threads` count opens another session, once."""
        with translate_runtime_errors(f"{self._path}: the model failed to run"):
            return self._get_session(threads or self.threads).run(outputs, inputs)

    def open_embedded(self, key: str) -> "OnnxSession":
        """Open the model that the metadata holds in Base64 under `key`, and remove it from there."""
        with translate_runtime_errors(f"{self._path}: {LOAD_FAILURE}: {key}"):
            return OnnxSession(base64.b64decode(self.metadata.pop(key)), self._requested_threads, self._path)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_sessions": {}}  # reopened on first use, as in a spawned worker

    def _get_session(self, threads: int) -> onnxruntime.InferenceSession:
        if threads not in self._sessions:
            options = create_session_options(self._requested_threads if threads == self.threads else threads)
            directory = os.fsencode(self._directory) if os.name == "posix" else str(self._directory)
            options.add_session_config_entry(_WEIGHTS_DIRECTORY_KEY, directory)
            _OPEN_SESSIONS.add(self)
            self._sessions[threads] = open_runtime_session(self._model_bytes, options)
        return self._sessions[threads]


_OPEN_SESSIONS: weakref.WeakSet[OnnxSession] = weakref.WeakSet()


def _abandon_inherited_sessions() -> None:
    """Leak the parent's sessions: their destructors would join threads that a forked child does not have."""
    for owner in _OPEN_SESSIONS:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner._sessions))
        owner._sessions = {}


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_inherited_sessions)


@contextmanager
def translate_runtime_errors(prefix: str) -> Iterator[None]:
    """Raise a failure of ONNX Runtime as a MemoryError, or as a one-line DerainError after `prefix`."""
    try:
        yield
    except (MemoryError, DerainError):
        raise
    except UnicodeDecodeError:
        raise DerainError(f"{prefix}: a name or a metadata value is not valid UTF-8") from None
    except Exception as error:  # its exception classes have no common base
        if _OUT_OF_MEMORY.search(str(error)):
            raise MemoryError("ONNX Runtime is out of memory") from None
        text = _ERROR_NOISE.sub("", str(error)[:4000])
        cause = "".join(char if char.isprintable() else " " for char in text)
        raise DerainError(f"{prefix}: {textwrap.shorten(cause, 300)}") from None


def open_runtime_session(
    model_bytes: bytes, options: onnxruntime.SessionOptions
) -> onnxruntime.InferenceSession:
    """Open a model with the CPU execution provider, without the fallback that prints to standard output."""
    return onnxruntime.InferenceSession(model_bytes, options, ["CPUExecutionProvider"], enable_fallback=0)


def create_session_options(threads: int | None) -> onnxruntime.SessionOptions:
    """Return the options of every session, with `threads` intra-op threads or all usable cores."""
    options, cores = onnxruntime.SessionOptions(), count_usable_cores()
    # ONNX Runtime's default, 0, counts cores that this process may not be allowed to use.
    options.intra_op_num_threads = threads or (0 if cores == os.cpu_count() else cores)
    options.log_severity_level = 4  # errors are raised, and would otherwise be logged as well
    # A planned buffer for each tile shape would be held in addition to the arena.
    options.enable_mem_pattern = False
    # Idle threads would otherwise spin and starve the decoder and the encoder.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options
