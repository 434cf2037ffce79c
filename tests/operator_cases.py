"""Small uses of every operator of the fast path, as functions of two matrices and a column of indices."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import distributions as D

from eager_twin import compare


def positive(x):
    return x.abs() + 0.5


def rows(x):
    return torch.arange(len(x))


def masked(x, i):
    return x.masked_fill((x < 0) & ~F.one_hot(i, x.shape[1]).bool(), -torch.inf)


def assign(x, where, value):
    x = x.clone()
    x[where] = value
    return x


def change_a_view(x, y, i):
    whole = x + y
    first, turned = whole[:, :1], whole.t()
    first.mul_(2).add_(1)
    return whole + turned.t() * first


def lstm_cell(x, y, i):
    weight = x.t().matmul(y).repeat(4, 1) / 8
    return torch.cat(torch.lstm_cell(x, (y, x), weight, weight.flip(0), x[0].repeat(4), y[0].repeat(4)), 1)


def gru_cell(x, y, i):
    weight = x.t().matmul(y).repeat(3, 1) / 8
    return torch.gru_cell(x, y, weight, weight.flip(0), x[0].repeat(3), y[0].repeat(3))


def of_x(function):
    return lambda x, y, i: function(x)


def of_both(function):
    return lambda x, y, i: function(x, y)


# x and y are float matrices of one shape, and i holds one column index for each of their rows.
UNARY = "abs exp expm1 neg sign sgn trunc floor ceil round erf sin cos atan sinh cosh asinh tanh sigmoid relu square"
UNARY += " sum mean max min argmax argmin any all var std t clone zeros_like ones_like isnan isinf isfinite tril triu"
ACTIVATIONS = "softplus elu selu celu gelu silu mish leaky_relu hardtanh relu6 logsigmoid softsign normalize"
BINARY = "add sub mul minimum maximum logaddexp eq ne lt le gt ge logical_and logical_or logical_xor"
BINARY += " clamp_min clamp_max rsub"
ALONG = "sum mean amax amin max min argmax argmin any all var std var_mean std_mean logsumexp cumsum softmax"
ALONG += " log_softmax unbind"
CASES = {name: of_x(getattr(torch, name)) for name in UNARY.split()}
CASES |= {name: of_x(getattr(F, name)) for name in ACTIVATIONS.split()}
CASES |= {name: of_both(getattr(torch, name)) for name in BINARY.split()}
for name in ("log", "log1p", "log2", "log10", "sqrt", "rsqrt", "reciprocal"):
    CASES[name] = lambda x, y, i, name=name: getattr(torch, name)(positive(x))
for name in ("asin", "acos", "atanh", "tan"):
    CASES[name] = lambda x, y, i, name=name: getattr(torch, name)(x / 4)
for name in ALONG.split():
    CASES[f"{name} along"] = lambda x, y, i, name=name: [getattr(torch, name)(x, dim) for dim in (0, -1)]
for name in ("mse_loss", "l1_loss", "huber_loss", "smooth_l1_loss", "binary_cross_entropy_with_logits"):
    CASES[name] = lambda x, y, i, name=name: [getattr(F, name)(x, y, reduction=r) for r in ("none", "mean", "sum")]
CASES |= {
    "scalars": lambda x, y, i: (2 - x) * 3 / 2 + 1 - (-y) * 0.5 + 0 * x + 2 / positive(y),
    "shortcuts": lambda x, y, i: (x[0] * torch.ones_like(y), x[0] + torch.zeros_like(y), -(-x), x / 1 - 0),  # noqa: B002
    "alpha": lambda x, y, i: torch.add(x, y, alpha=2) * torch.sub(x, y[0], alpha=3),
    "div": lambda x, y, i: (x / positive(y), i / 2, i // 2, -i // 2, -i % 3, x % 0.7, x.detach() // 0.7),
    "div trunc": lambda x, y, i: (x.div(0.7, rounding_mode="trunc"), (-i).div(2, rounding_mode="trunc")),
    "pow": lambda x, y, i: (x**2, x**3, x**4, 2**x, positive(x) ** y, positive(x) ** 0.5, positive(x) ** -1.5),
    "clamp": lambda x, y, i: (x.clamp(-1, 0.5), x.clamp(max=1), x.clamp(y - 1, y + 1), i.clamp(1, 2)),
    "clamp by scalars": lambda x, y, i: x.clamp(-positive(y[0, 0]), positive(y[0, 0])),
    "fused": lambda x, y, i: (x.lerp(y, 0.3), x.addcmul(x, y, value=2), x.addcdiv(x, positive(y))),
    "xlogy": lambda x, y, i: torch.xlogy(x, positive(y)),
    "nan_to_num": lambda x, y, i: (x.detach() / y.detach()).nan_to_num(1, 2, 3),
    "where": lambda x, y, i: (x.where(x > y, y), torch.where(x > 0, 2.0, 0.0), torch.where(x != y, x > 0, y > 0)),
    "masks": lambda x, y, i: (((x > 0) & (y > 0)) | ~(x > y) ^ (y < 1), torch.logical_not(x), (x > 0).sum(0)),
    "bits": lambda x, y, i: (i & 1, i | 2, i ^ 3, ~i),
    "casts": lambda x, y, i: (
        x.long(),
        x.bool(),
        (positive(x) * 60).to(torch.uint8) / 255,
        i.int() * 2,
        x.double() + y,
    ),
    "mixed comparisons": lambda x, y, i: (i > 0.5, i[:, None] <= x, (x > 0) == (y > 0), i.to(torch.uint8) > 1),
    "gelu tanh": lambda x, y, i: F.gelu(x, approximate="tanh"),
    "in place": lambda x, y, i: (F.elu(x + y, inplace=True), (x - y).relu_(), F.celu(x, 2.0), (x * y).unsqueeze_(0)),
    "loss widths": lambda x, y, i: (F.huber_loss(x, y, delta=0.4), F.smooth_l1_loss(x, y, beta=0.4)),
    "cross_entropy": lambda x, y, i: [F.cross_entropy(x, i, reduction=r) for r in ("none", "mean", "sum")],
    "weighted nll": lambda x, y, i: F.nll_loss(x, i, positive(y[0]).detach(), ignore_index=1, reduction="sum"),
    "soft cross_entropy": lambda x, y, i: F.cross_entropy(x, y.softmax(1)),
    "kl_div": lambda x, y, i: F.kl_div(x.log_softmax(1), y.softmax(1), reduction="batchmean"),
    "masked softmax": lambda x, y, i: (masked(x, i).softmax(1), masked(x, i).logsumexp(1)),
    "masked log_softmax": lambda x, y, i: masked(x, i).log_softmax(1).gather(1, i[:, None]),
    "keepdim": lambda x, y, i: (x.sum(0, True), x.max(1, True), x.var(1, correction=0, keepdim=True), x.mean((0, 1))),
    "prod": lambda x, y, i: x.detach().prod(1),
    "norm": lambda x, y, i: (x.norm(), x.norm(dim=1), x.norm(1, dim=0)),
    "sort": lambda x, y, i: (x.sort(dim=1, stable=True), x.topk(1)[0].detach(), x.argsort(stable=True)),
    "linear": lambda x, y, i: (F.linear(x, y, y[:, 0]).relu() @ y, F.linear(x, y).tanh(), F.linear(x[0], y)),
    "linear 3d": lambda x, y, i: F.linear(torch.stack([x, y]), y, x[:, 0]),
    "addmm": lambda x, y, i: torch.addmm(y[:, 0], x, y.t(), beta=2, alpha=3),
    "vectors": lambda x, y, i: (x @ y[0], x[0] @ y[0], torch.outer(x[0], y[0])),
    "bmm": lambda x, y, i: (x[:, :, None] @ y[:, None], torch.baddbmm(x[:, None], x[:, :, None], y[:, None])),
    "einsum": lambda x, y, i: torch.einsum("ab,cb->ca", x, y),
    "layer_norm": lambda x, y, i: (F.layer_norm(x, x.shape[1:], y[0], y[-1], 0.1), F.layer_norm(x, x.shape, eps=0.1)),
    "batch_norm": lambda x, y, i: F.batch_norm(x.detach(), y[0].detach(), positive(y[-1]).detach()),
    "lstm_cell": lstm_cell,
    "gru_cell": gru_cell,
    "views": lambda x, y, i: (x.t().reshape(-1), x[None].permute(2, 0, 1).squeeze(1), x[:1].expand(3, -1)[:, None]),
    "alias": lambda x, y, i: x[...] + torch.from_numpy(np.arange(x.shape[1])),
    "slices": lambda x, y, i: (x[1:], x[:, ::2], x[-1], x[:, 0], x[:0], x.flip(0, 1)),
    "joins": lambda x, y, i: (torch.cat([x, y[:, :0], y], 1), torch.stack([x, y], -1), x.repeat(2, 1, 2)),
    "splits": lambda x, y, i: (x.chunk(2, 1), x.split([1, len(x) - 1])[0]),
    "pad": lambda x, y, i: F.pad(x, (1, 2, 0, 1), value=3.0),
    "gather": lambda x, y, i: (x.gather(1, i[:, None]), x.index_select(1, i), x.take_along_dim(i[:, None], 1)),
    "scatter": lambda x, y, i: (x.scatter(1, i[:, None], y[:, :1]), x.scatter_add(1, i[:, None], y[:, :1])),
    "index_add": lambda x, y, i: x.t().index_add(0, i, y @ x.t()),
    "one_hot": lambda x, y, i: F.one_hot(i, x.shape[1]) * x,
    "embedding": lambda x, y, i: (F.embedding(i, x.t()), F.embedding(i[None], y.t(), padding_idx=0)),
    "index": lambda x, y, i: (x[rows(x), i], x[:, i], x.t()[-1 - i], x[rows(x)[:, None], i], x[[0, 0]]),
    "index apart": lambda x, y, i: torch.stack([x, y], 1)[rows(x), :, i],
    "assign": lambda x, y, i: (assign(x, (rows(x), i), y[:, 0]), assign(x, x > y, 2.0), assign(x, 0, y[0])),
    "index_copy": lambda x, y, i: (x.index_copy(0, rows(x).flip(0), y), x.index_fill(1, -1 - i, 2)),
    "prelu": lambda x, y, i: F.prelu(x, y[0]),
    "addmv": lambda x, y, i: torch.addmv(y[:, 0], x, y[0]),
    "other views": lambda x, y, i: (x.detach().diagonal(), x.detach().unfold(1, 1, 2)),
    "fill": lambda x, y, i: (assign(x, (slice(None), 0), 1.0), (x * y).zero_() + x),
    "change a view": change_a_view,
    "literals": lambda x, y, i: x * torch.tensor(2.0) + torch.linspace(0, 1, x.shape[1]) + x.new_full((1,), 3),
    "Categorical": lambda x, y, i: (D.Categorical(logits=x).log_prob(i), D.Categorical(logits=x).entropy()),
    "Categorical kl": lambda x, y, i: D.kl_divergence(D.Categorical(logits=x), D.Categorical(probs=y.softmax(1))),
    "Normal": lambda x, y, i: (D.Normal(x, positive(y)).log_prob(y), D.Normal(x, positive(y[0])).entropy()),
    "Normal kl": lambda x, y, i: D.kl_divergence(D.Independent(D.Normal(x, 2.0), 1), D.Independent(D.Normal(y, 1), 1)),
    "Bernoulli": lambda x, y, i: (D.Bernoulli(logits=x).log_prob((y > 0).float()), D.Bernoulli(logits=x).entropy()),
    "squashed": lambda x, y, i: D.TransformedDistribution(D.Normal(x, 1), D.TanhTransform()).log_prob(y / 4),
}


def compare_case(case, shape, seed=0, draws=("uniform", "uniform", "ties"), **options):
    def columns(random):
        return [random.integers(shape[1], size=shape[0])]

    return compare(case, [shape, shape], seed, draws, columns, **options)
