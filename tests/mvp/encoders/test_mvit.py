import subprocess
import sys

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from mvp.config import SettingsError
from mvp.encoders import build_encoder, mvit
from mvp.encoders.kernels import QuickLinear
from mvp.encoders.mvit import TIME_TABLE
from mvp.encoders.settings import EncoderSettings
from tests.stock_mvit import mvit_base_16x4


def pair(frames, size):
    """Our encoder and the stock model with the same weights, moved off their tidy start of zero biases."""
    torch.manual_seed(0)
    encoder = build_encoder(EncoderSettings(frames=frames, size=size))
    stock = mvit_base_16x4(temporal_size=frames, spatial_size=size, droppath_rate_block=0.2, head=None)
    for parameter in encoder.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)
    stock.load_state_dict(encoder.state_dict())
    return encoder, stock


@pytest.fixture(scope="module")
def small():
    return pair(6, 68)  # 17 x 17 patches: odd at every scale, with a kernel centred on the last row


def assert_same_outputs_and_gradients(encoder, stock, clips, monkeypatch):
    """In float32, rounding can change the winner of a max-pool, so there both models average instead."""
    of_outputs, tolerance = {torch.float32: (4e-5, 5e-4), torch.float64: (2e-12, 1e-10)}[clips.dtype]
    if clips.dtype == torch.float32:
        monkeypatch.setattr(F, "max_pool2d", F.avg_pool2d)
        monkeypatch.setattr(F, "max_pool3d", lambda *arguments, **_: F.avg_pool3d(*arguments[:4]))
    results = []
    for model, regions in ((encoder, lambda out: out.flatten(1, 3)), (stock, lambda out: out[:, 1:])):
        torch.manual_seed(1)
        output = regions(model.to(clips.dtype)(clips))
        names, parameters = zip(*model.named_parameters(), strict=True)
        gradients = torch.autograd.grad(output, parameters, torch.randn(output.shape, dtype=clips.dtype))
        results.append({"output": output, **dict(zip(names, gradients, strict=True))})
    ours, theirs = results
    assert_close(ours["output"], theirs["output"], atol=of_outputs, rtol=0)
    for name, expected in theirs.items():  # 1 is added since softmax cancels the gradient of the keys' bias
        assert (ours[name] - expected).norm() < tolerance * (1 + expected.norm()), name


@pytest.mark.parametrize(("training", "count", "dtype"), [(False, 3, torch.float64), (True, 2, torch.float32)])
def test_outputs_and_gradients_equal_the_stock_models(small, monkeypatch, training, count, dtype):
    monkeypatch.setattr(mvit, "CPU_PIXELS", 2 * 6 * 68 * 68)
    encoder, stock = (model.train(training) for model in small)
    assert_same_outputs_and_gradients(encoder, stock, torch.randn(count, 3, 6, 68, 68, dtype=dtype), monkeypatch)


@pytest.mark.acceptance
@pytest.mark.parametrize(("training", "count", "dtype"), [(False, 1, torch.float64), (True, 2, torch.float32)])
def test_outputs_and_gradients_equal_the_stock_models_at_full_size(monkeypatch, training, count, dtype):
    encoder, stock = (model.train(training) for model in pair(8, 224))
    assert_same_outputs_and_gradients(encoder, stock, torch.randn(count, 3, 8, 224, 224, dtype=dtype), monkeypatch)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_bfloat16_stays_close_to_float32(small, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    encoder, clips = small[0].float().eval(), torch.randn(1, 3, 6, 68, 68)
    with torch.no_grad():
        expected = encoder(clips)
        with torch.autocast(device, torch.bfloat16):
            maps = encoder.to(device)(clips.to(device))
    encoder.cpu()
    assert torch.cosine_similarity(maps.cpu().float(), expected, dim=-1).min() > 0.999


@pytest.mark.acceptance
@pytest.mark.parametrize("checkpointed", [False, True])
def test_torch_compile_traces_one_graph(checkpointed):
    encoder, clips = pair(4, 32)[0].eval(), torch.randn(2, 3, 4, 32, 32)
    encoder.checkpoint_activations = checkpointed
    maps = torch.compile(encoder, backend="aot_eager", fullgraph=True)(clips)
    maps.square().sum().backward()
    assert_close(maps, encoder(clips), atol=1e-4, rtol=0)
    assert all(parameter.grad is not None for parameter in encoder.parameters())


def test_a_16_frame_kinetics_checkpoint_loads_with_its_time_table_averaged_in_pairs(tmp_path):
    published, path = mvit_base_16x4().state_dict(), tmp_path / "MVIT_B_16x4.pyth"
    assert sum(tensor.numel() for tensor in published.values()) == 36_610_672
    torch.save({"model_state": published}, path)
    loaded = build_encoder(EncoderSettings(weights=str(path))).state_dict()
    assert_close(loaded.pop(TIME_TABLE), published[TIME_TABLE].view(1, 4, 2, 96).mean(2))
    assert all(torch.equal(tensor, published[name]) for name, tensor in loaded.items())
    with pytest.raises(SettingsError, match=r"pos_embed_spatial.*encoder\.size"):
        build_encoder(EncoderSettings(weights=str(path), size=112))


def test_a_seed_draws_the_stock_models_weights_without_importing_it():
    code = "import sys, mvp.encoders.mvit; sys.exit('pytorchvideo' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    torch.manual_seed(0)
    stock = mvit_base_16x4(temporal_size=2, spatial_size=32, head=None)
    torch.manual_seed(0)
    assert_close(build_encoder(EncoderSettings(frames=2, size=32)).state_dict(), stock.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(8,), (1, 8), (2, 5, 8)])
@pytest.mark.parametrize("bias", [False, True])
def test_the_quick_linear_layer_equals_torchs(monkeypatch, shape, bias):
    monkeypatch.setattr("mvp.encoders.kernels.cpu_is_intel", lambda: False)
    layer, values = QuickLinear(8, 3, bias), torch.randn(shape)
    assert_close(layer(values), torch.nn.functional.linear(values, layer.weight, layer.bias))
