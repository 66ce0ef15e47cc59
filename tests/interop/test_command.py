import pytest
import torch
from safetensors.torch import save_file

import interop
from interop.command import main
from tests.isolation import run_python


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


def test_the_demo_explains_its_one_copy():
    finished = run_python("-m", "interop")
    assert finished.returncode == 0, finished.stderr
    assert "of ['positions'], because JAX shares only compact layouts" in finished.stdout
    assert "All 27 tensors came back" in finished.stdout
    assert "gradient" in finished.stdout


def test_a_checkpoint_comes_back_bit_for_bit(checkpoint, capsys):
    assert main([str(checkpoint)]) == 0
    output = capsys.readouterr().out
    assert "All 6 tensors came back" in output
    assert "\x1b" not in output


def test_a_changed_tensor_fails_the_trip(checkpoint, capsys, monkeypatch):
    to_torch = interop.to_torch
    monkeypatch.setattr(interop, "to_torch", lambda state: to_torch(state) | {"count": torch.tensor(5)})
    assert main([str(checkpoint)]) == 1
    assert "came back changed: count" in capsys.readouterr().out


@pytest.mark.parametrize(("length", "cause"), [(None, "No such file"), (0, "safetensors"), (-3, "safetensors")])
def test_a_missing_or_damaged_file_gets_one_line(checkpoint, capsys, length, cause):
    broken = checkpoint.with_name("broken")
    if length is not None:
        broken.write_bytes(checkpoint.read_bytes()[:length])
    with pytest.raises(SystemExit, match="1"):
        main([str(broken)])
    (line,) = capsys.readouterr().err.splitlines()
    assert str(broken) in line
    assert cause in line
