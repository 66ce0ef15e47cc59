import json
import os

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import interop
from interop.command import main
from interop.demo import checkpoints
from interop.testing import assert_same_bits
from tensor.core import extras
from tests.isolation import run_python

CAME_BACK = "Every tensor came back"


@pytest.fixture
def checkpoint(tmp_path):
    state = {
        "[red]\x1b[2Jwide": torch.tensor([1e300, float("nan")], dtype=torch.float64),
        "count": torch.tensor(2**40 + 5),
        "half": torch.ones(3, 5, dtype=torch.bfloat16),
        "tiny": torch.ones(7).to(torch.float8_e4m3fn),
        "pairs": torch.arange(4, dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
        "empty": torch.ones(0, 2),
    }
    save_file(state, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.fixture
def sharded(tmp_path):
    """A folder with an odd name, two shards, their index, and a file that is no part of them."""
    folder = tmp_path / "my [model] *é"
    folder.mkdir()
    shards = {"a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}
    for name, file in {**shards, "c": "consolidated.safetensors"}.items():
        save_file({name: torch.ones(250)}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    return folder


@pytest.fixture
def without_torch(monkeypatch):
    monkeypatch.setattr(extras, "is_installed", lambda extra: extra != "torch")


def refusal(path, capsys):
    with pytest.raises(SystemExit, match="1"):
        main([str(path)])
    (line,) = capsys.readouterr().err.splitlines()
    assert str(path) in line
    return line


def test_the_demo_explains_its_one_copy_even_in_ascii():
    finished = run_python("-m", "interop", PYTHONIOENCODING="ascii")
    assert finished.returncode == 0, finished.stderr
    assert "of ['positions'], because JAX shares only compact layouts" in finished.stdout
    assert "A round trip of 27 tensors" in finished.stdout
    assert finished.stdout.count("equals torch's") == 2


def test_a_checkpoint_comes_back_bit_for_bit(checkpoint, capsys):
    assert main([str(checkpoint)]) == 0
    output = capsys.readouterr().out
    assert "of 6 tensors" in output and CAME_BACK in output
    assert "\x1b" not in output


def test_a_changed_tensor_fails_the_trip(checkpoint, capsys, monkeypatch):
    to_torch = interop.to_torch
    monkeypatch.setattr(interop, "to_torch", lambda state: to_torch(state) | {"count": torch.tensor(5)})
    assert main([str(checkpoint)]) == 1
    assert "came back changed: count" in capsys.readouterr().out


def test_shards_are_added_up(sharded, capsys):
    assert main([str(sharded)]) == 0
    output = capsys.readouterr().out
    assert "of 2 tensors" in output and "2.0 kB" in output


def test_a_folder_stands_for_its_index_or_else_all_its_files(sharded):
    index = sharded / "model.safetensors.index.json"
    assert checkpoints.files_of(sharded) == checkpoints.files_of(index) == sorted(sharded.glob("model-*"))
    index.unlink()
    assert len(checkpoints.files_of(sharded)) == 3


def test_a_lost_shard_is_named(sharded, capsys):
    (sharded / "model-00002-of-00002.safetensors").unlink()
    assert "00002-of-00002.safetensors: No such file" in refusal(sharded, capsys)


def test_weights_further_down_are_pointed_out(sharded, capsys):
    assert refusal(sharded.parent, capsys).endswith(f"try {sharded}")


def write_float6(path):
    header = json.dumps({"x": {"dtype": "F6_E2M3", "shape": [4], "data_offsets": [0, 3]}}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + bytes(3))


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("absent", lambda path: None, "No such file"),
        ("empty", lambda path: path.touch(), "not a whole safetensors file"),
        ("folder", lambda path: path.mkdir(), "has no .safetensors file"),
        *([("pipe", os.mkfifo, "not a regular file")] if hasattr(os, "mkfifo") else []),
        ("model.bin", lambda path: torch.save({}, path), "as torch.save"),
        ("old.pt", lambda path: torch.save({}, path, _use_new_zipfile_serialization=False), "a pickle"),
        ("weight.npy", lambda path: np.save(path, np.ones(3)), "a .npy file"),
        ("config.json", lambda path: path.write_text("{}"), "not an index of shards"),
        ("none.json", lambda path: path.write_text('{"weight_map": {}}'), "names no shards"),
        ("deep.json", lambda path: path.write_text("[" * 200_000), "not an index of shards"),
        ("null.json", lambda path: path.write_text(r'{"weight_map": {"a": "x\u0000y"}}'), "no file can be named"),
        ("surrogate.json", lambda path: path.write_text(r'{"weight_map": {"a": "\ud800"}}'), "not an index"),
        ("pointer", lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        ("float6", write_float6, "F6_E2M3"),
    ],
)
def test_what_is_no_checkpoint_gets_one_line(tmp_path, capsys, name, make, cause):
    make(tmp_path / name)
    assert cause in refusal(tmp_path / name, capsys)


def test_a_download_cut_short_is_refused(checkpoint, capsys):
    checkpoint.write_bytes(checkpoint.read_bytes()[:-3])
    assert "not a whole safetensors file" in refusal(checkpoint, capsys)


def test_numpy_reads_each_dtype_as_torch_wrote_it(tmp_path, without_torch):
    bits = torch.arange(48, dtype=torch.uint8).reshape(3, 16) % 2
    state = {name: bits.clone().view(getattr(torch, name)) for name in checkpoints._NUMPY_DTYPES.values()}
    state |= {"scalar": torch.tensor(1.5), "empty": torch.ones(0, 2)}
    save_file(state, tmp_path / "all.safetensors", metadata={"format": "pt"})
    read = checkpoints.read(tmp_path / "all.safetensors")
    assert read.keys() == state.keys()
    for name, array in read.items():
        assert type(array) is np.ndarray
        assert_same_bits(array, state[name])


def test_packed_floats_name_the_torch_extra(checkpoint, capsys, without_torch):
    assert '"torch" extra' in refusal(checkpoint, capsys)
