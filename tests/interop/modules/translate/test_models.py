"""Whole models: their values, the gradients of their weights, and their buffers are torch's."""

import jax
import jax.numpy as jnp
import pytest
import torch
import torch.nn.functional as F
from jax.experimental import checkify
from torch import distributions, nn

import interop
from tests.interop.modules.translate.comparing import assert_close, assert_function_agrees, assert_module_agrees


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Residual(nn.Module):
    def __init__(self, before, after, stride):
        super().__init__()
        self.main = nn.Sequential(
            *(nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU(inplace=True)),
            *(nn.Conv2d(after, after, 3, 1, 1, groups=2), nn.BatchNorm2d(after)),
        )
        self.shortcut = nn.Conv2d(before, after, 1, stride)

    def forward(self, x):
        result = self.main(x)
        result += self.shortcut(x)
        return result.relu_()


@pytest.mark.parametrize("is_training", [True, False])
def test_a_resnet(is_training):
    stem = nn.Conv2d(3, 4, 7, 2, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    module = nn.Sequential(*stem, Residual(4, 8, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))
    module(torch.randn(4, 3, 20, 20) + 1)
    assert_module_agrees(module.train(is_training), torch.randn(4, 3, 20, 20))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv1d(4, 4, 1, groups=4),
        lambda: nn.Conv2d(4, 8, (3, 2), (2, 1), (1, 3), (1, 2), groups=4),
        lambda: nn.ConvTranspose2d(4, 12, 3, (2, 3), (3, 0), (1, 2), groups=4),
        lambda: nn.Conv3d(4, 6, 2, 2, 1, groups=2),
        lambda: nn.Conv1d(4, 6, 65, 2, 32, groups=2),
        lambda: nn.ConvTranspose1d(66, 66, 3, 2, groups=66),
    ],
    ids=["pointwise", "depthwise", "transposed", "grouped", "long kernel", "many groups"],
)
def test_a_convolution_in_groups(make):
    layer = make()
    x = torch.randn(2, layer.in_channels, *[4] * len(layer.kernel_size))
    assert_module_agrees(layer, x)

    def hooked(x):  # so that torch's backward pass is translated, and transposed for forward mode
        x = x * 1
        x.register_hook(lambda gradient: gradient * 2)
        return layer(x)

    assert_function_agrees(hooked, x, ("gradient", "jvp"))
    error, _ = checkify.checkify(interop.translate(layer), checkify.all_checks)(jnp.asarray(x.numpy()))
    assert error.get() is None
    x[0, 0] = torch.nan
    assert_close(interop.translate(layer)(x), layer(x))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(1, 4, 3, padding="same"), nn.GroupNorm(2, 4), nn.SiLU())
        self.middle = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(4, 4, 3, padding=2, dilation=2), nn.InstanceNorm2d(4))
        self.up, self.last = nn.ConvTranspose2d(4, 2, 3, 2, 1, 1), nn.Conv2d(14, 1, 1)

    def forward(self, x):
        skip = self.down(x)
        low = self.middle(skip)
        scaled = [F.interpolate(low, scale_factor=2, mode=mode) for mode in ("nearest", "bilinear")]
        return self.last(torch.cat([skip, self.up(low), *scaled], 1))


def test_a_unet():
    assert_module_agrees(UNet(), torch.randn(2, 1, 8, 12))


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True),
        lambda: nn.LSTM(3, 4, proj_size=2, bias=False),
        lambda: nn.GRU(3, 4, 2),
        lambda: nn.RNN(3, 4, nonlinearity="relu", bidirectional=True),
    ],
)
def test_a_recurrent_layer_is_a_scan(make):
    assert_module_agrees(make(), torch.randn(5, 6, 3))
    short, long = (str(jax.make_jaxpr(interop.translate(make()))(jnp.ones((n, n, 3)))) for n in (10, 99))
    assert "scan" in short and short.count(" = ") == long.count(" = ")


@pytest.mark.parametrize("cell", [nn.LSTMCell, nn.GRUCell])
def test_a_cell_that_writes_to_parts_of_its_gates(cell):
    assert_module_agrees(cell(3, 4), torch.randn(2, 3))


@pytest.mark.parametrize("is_training", [True, False])
def test_a_masked_transformer_encoder(is_training):
    module = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True), 2).train(is_training)
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    assert_module_agrees(module, torch.randn(2, 5, 8), ~torch.ones(5, 5, dtype=torch.bool).tril(), padding)


class GraphAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.message, self.score = nn.Linear(3, 4), nn.Linear(8, 1)

    def forward(self, x, edges):
        (sources, targets), x = edges, self.message(x)
        scores = F.leaky_relu(self.score(torch.cat([x[sources], x[targets]], 1)))[:, 0]
        peaks = scores.new_zeros(len(x)).scatter_reduce(0, targets, scores, "amax", include_self=False)
        weights = (scores - peaks[targets]).exp()
        weights = weights / torch.zeros(len(x)).scatter_add_(0, targets, weights)[targets]
        return F.normalize(torch.zeros_like(x).index_add_(0, targets, weights[:, None] * x[sources]))


def test_a_graph_network():
    assert_module_agrees(GraphAttention(), torch.randn(6, 3), torch.randint(5, (2, 14)))


class Spectral(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(2, 3, 2, 2, 2))

    def forward(self, x):
        spectrum, weight = torch.fft.rfft2(x), torch.view_as_complex(self.weight)
        kept = torch.zeros(len(x), 3, *spectrum.shape[2:], dtype=torch.cfloat)
        kept[:, :, :2, :2] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, :2, :2], weight)
        kept[:, :, -2:, :2] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, -2:, :2], weight.conj())
        return F.gelu(torch.fft.irfft2(kept, x.shape[2:]))


def test_a_fourier_layer():
    assert_module_agrees(Spectral(), torch.randn(2, 2, 6, 8))


class OfMatrix(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.matrix, self.function = nn.Parameter(torch.randn(4, 4)), function

    def forward(self, x):
        return self.function(self.matrix @ self.matrix.T + torch.eye(4), x)


def linear_algebra(a, x):
    linalg = torch.linalg
    values, vectors = linalg.eigh(a)
    solved = linalg.solve(a, x), linalg.inv(a), torch.cholesky_solve(x, linalg.cholesky(a)), linalg.pinv(a @ x)
    return *solved, linalg.slogdet(a)[1], vectors * values.log() @ vectors.T, linalg.svdvals(a), linalg.qr(a)[1].abs()


def densities(a, x):
    normal, scales = distributions.MultivariateNormal(a[0], a), a.diagonal()
    parts = distributions.Categorical(logits=a[1]), distributions.StudentT(scales, a[2], scales)
    other = distributions.MultivariateNormal(a[1], scale_tril=torch.eye(4))
    return (
        *(normal.log_prob(x.T), distributions.kl_divergence(normal, other)),
        *(distributions.MixtureSameFamily(*parts).log_prob(x), distributions.Dirichlet(scales).entropy()),
        distributions.Bernoulli(logits=a[3]).log_prob((x.T > 0).float()),
    )


@pytest.mark.parametrize("function", [linear_algebra, densities])
def test_linalg_and_distributions(function):
    assert_module_agrees(OfMatrix(function), torch.randn(4, 2))


SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
TEXT = SIZES | {"vocab_size": 20, "bos_token_id": 1, "eos_token_id": 1}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("GPT2LMHeadModel", TEXT | {"max_position_embeddings": 8}),
        ("LlamaForCausalLM", TEXT | {"num_key_value_heads": 1}),
        ("MixtralForCausalLM", TEXT | {"num_key_value_heads": 1, "num_local_experts": 4}),
        ("BertForMaskedLM", TEXT),
        ("T5ForConditionalGeneration", {"vocab_size": 20, "d_model": 16, "d_kv": 4, "d_ff": 16, "num_layers": 1}),
        ("ViTForImageClassification", SIZES | {"image_size": 8, "patch_size": 4}),
    ],
)
def test_a_model_of_transformers(name, settings):
    model_class = getattr(pytest.importorskip("transformers"), name)
    module = model_class(model_class.config_class(**settings, decoder_start_token_id=0)).eval()
    tokens, mask = torch.randint(20, (2, 6)), (torch.arange(6) < torch.tensor([[6], [4]])).long()
    if "image_size" in settings:
        assert_module_agrees(module, torch.randn(2, 3, 8, 8), labels=torch.tensor([0, 1]))
    else:
        assert_module_agrees(module, tokens, attention_mask=mask, labels=tokens.masked_fill(mask == 0, -100))


def test_the_containers_of_transformers_get_through_jit():
    transformers = pytest.importorskip("transformers")
    module = transformers.GPT2LMHeadModel(transformers.GPT2Config(**TEXT)).eval()
    batch = transformers.BatchEncoding({"input_ids": torch.randint(20, (1, 4))})
    model = interop.translate(module)
    result, expected = jax.jit(lambda batch: model(**batch))(interop.to_jax(batch)), module(**batch)
    assert type(result) is type(expected)
    assert_close(result.logits, expected.logits)
    with pytest.raises(AttributeError, match="DynamicCache"):
        result.past_key_values.get_seq_length()
