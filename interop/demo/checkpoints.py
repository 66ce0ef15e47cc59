"""Finds and reads the `.safetensors` files of a checkpoint."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from tensor.core import extras
from tensor.core.dtypes import DTYPES

_HEADER_LENGTH_BYTES = 8
_NUMPY_DTYPES = {
    "BOOL": "bool",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
_TORCH_DTYPES = {*_NUMPY_DTYPES, "F4"}
_CONVERT_IT = "only .safetensors files are read, so save the weights as one"
# What people have in place of a safetensors file, by its first bytes.
_OTHER_FORMATS = {
    b"PK\x03\x04": f"this is a zip archive, as torch.save and np.savez write; {_CONVERT_IT}",
    b"\x80\x02\x8a\x0a": f"this is a pickle of torch's; {_CONVERT_IT}",
    b"\x93NUMPY": f"this is a .npy file; {_CONVERT_IT}",
    b"\x89HDF": f"this is an HDF5 file; {_CONVERT_IT}",
    b"GGUF": f"this is a GGUF file; {_CONVERT_IT}",
    b"version https://git-lfs": "this is a Git LFS pointer; fetch the weights with `git lfs pull`",
}


class CheckpointError(Exception):
    """A checkpoint cannot be read."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{path}: {problem}")


def files_of(path: Path) -> list[Path]:
    """The files of a checkpoint, given as one file, an index of shards or a folder. Each has been found whole."""
    with _system_errors(path):
        if path.is_dir():
            # An index comes first because it also names the shards that a broken download has lost.
            found = sorted(path.glob("*.safetensors.index.json")) or sorted(path.glob("*.safetensors"))
            if not found:
                raise CheckpointError(path, f"this folder has no .safetensors file; {_where_else(path)}")
            return [file for entry in found for file in files_of(entry)]
        files = _shards(path) if path.suffix == ".json" else [path]
    for file in files:
        with _system_errors(file):
            _check(file)
    return files


def read(file: Path) -> dict[str, Any]:
    """The tensors of a file from `files_of`, mapped privately: in torch, or in NumPy where torch is not installed."""
    with _system_errors(file):
        if extras.is_installed("torch"):
            with safe_open(file, "pt") as checkpoint:
                return checkpoint.get_tensors()
        return _map_into_numpy(file)


def read_whole(path: Path) -> dict[str, Any]:
    """The tensors of all of a checkpoint's files. Where NumPy can read them, that spares torch's import."""
    tensors: dict[str, Any] = {}
    for file, prefix in _all_files(path):
        with _system_errors(file):
            found = _map_into_numpy(file) if _dtypes_in(file) <= _NUMPY_DTYPES.keys() else read(file)
        found = {prefix + name: tensor for name, tensor in found.items()}
        if repeated := tensors.keys() & found.keys():
            raise CheckpointError(path, f"several files have a tensor {min(repeated)!r}; give one file, or an index")
        tensors |= found
    return tensors


def _all_files(path: Path) -> Iterator[tuple[Path, str]]:
    """Each file, with a prefix for its tensors' names.

    A folder may have files beside its shards, such as a head, and parts one folder down, as a pipeline does.
    """
    with _system_errors(path):
        patterns = ("*.safetensors", "*.safetensors.index.json", "[!.]*/*.safetensors")
        folders = {file.parent for pattern in patterns for file in path.glob(pattern)}
        for part in sorted(folders) or [path]:
            prefix, files = "" if part == path else f"{part.name}/", files_of(part)
            yield from ((file, prefix) for file in files)
            for other in sorted(set(part.glob("*.safetensors")) - set(files)):
                yield from ((file, f"{prefix}{file.name}/") for file in files_of(other))


def _dtypes_in(file: Path) -> set[str]:
    with safe_open(file, "np") as checkpoint:
        names = checkpoint.keys()
        return {checkpoint.get_slice(name).get_dtype() for name in names}


@contextlib.contextmanager
def _system_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise CheckpointError(path, getattr(error, "strerror", None) or str(error)) from error


def _where_else(folder: Path) -> str:
    """A pipeline keeps its weights one folder down, and Hugging Face's cache two."""
    below = (file for pattern in ("*/*.safetensors", "*/*/*.safetensors") for file in folder.glob(pattern))
    return next((f"try {file.parent}" for file in below), _CONVERT_IT)


def _shards(index: Path) -> list[Path]:
    try:
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        impossible = [name for name in names if b"\0" in os.fsencode(name)]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise CheckpointError(index, "this is not an index of shards; give the model's folder") from None
    if impossible or not names:
        raise CheckpointError(index, f"no file can be named {impossible[0]}" if names else "this index names no shards")
    return [index.parent / name for name in names]


def _check(file: Path) -> None:
    if file.exists() and not file.is_file():
        raise CheckpointError(file, "this is not a regular file, so it cannot be mapped into memory")
    with file.open("rb") as stream:
        start = stream.read(max(map(len, _OTHER_FORMATS)))
    try:
        dtypes = _dtypes_in(file)
    except SafetensorError as error:
        known = (problem for magic, problem in _OTHER_FORMATS.items() if start.startswith(magic))
        raise CheckpointError(file, next(known, f"this is not a whole safetensors file ({error})")) from error
    if unknown := dtypes - _TORCH_DTYPES:
        raise CheckpointError(file, f"neither torch nor NumPy reads its {min(unknown)} tensors")
    if (packed := dtypes - _NUMPY_DTYPES.keys()) and not extras.is_installed("torch"):
        raise CheckpointError(file, f"only torch reads its {min(packed)} tensors; {extras.cure('torch')}")


def _map_into_numpy(file: Path) -> dict[str, Any]:
    """safetensors' own NumPy reader has no float8, and copies every tensor."""
    content = np.asarray(np.memmap(file, mode="c"))
    data_start = _HEADER_LENGTH_BYTES + int.from_bytes(content[:_HEADER_LENGTH_BYTES].tobytes(), "little")
    header = json.loads(content[_HEADER_LENGTH_BYTES:data_start].tobytes())
    header.pop("__metadata__", None)
    data = content[data_start:]
    return {
        name: data[slice(*entry["data_offsets"])].view(DTYPES[_NUMPY_DTYPES[entry["dtype"]]]).reshape(entry["shape"])
        for name, entry in header.items()
    }
