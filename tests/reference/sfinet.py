"""SFI-Net's equations as printed, a photo at a time, on a model's own weights."""

import torch
import torch.nn.functional as F

from tests.reference.common import affine, cross_entropy


def ambiguity(class_maps, k, beta_high, beta_low):
    """Eqs. (1)-(3) on one photo's `(S, N)` class maps."""
    likeliest = class_maps.mean(0).argsort(descending=True)
    delta = (beta_high - beta_low) / (k - 1) if k > 1 else 0
    return (
        sum((beta_high - i * delta) * class_maps[:, likeliest[i]] for i in range(k)) / k
    )


def keep(class_maps, settings):
    """Eqs. (4)-(5) and Section 3.1.2: the positions that one photo keeps."""
    size = len(class_maps)
    scores = ambiguity(class_maps, settings.k, settings.beta_high, settings.beta_low)
    mask = scores.argsort().argsort() < max(1, round((1 - settings.gamma1) * size))
    if not settings.use_noise_filter:
        return mask.nonzero()[:, 0]
    masked = mask[:, None] * class_maps
    noise = masked.mean(1) if settings.noise_score == "mean" else masked.max(1).values
    ranked = noise.argsort(descending=True)
    return (
        ranked[mask[ranked]][: max(1, round((1 - settings.gamma2) * size))]
        .sort()
        .values
    )


def reassemble(layer, g):
    """Eq. (8)."""
    zero = torch.zeros_like(g[:1])
    shifted = (torch.cat([zero, g[:-1]]), g, torch.cat([g[1:], zero]))
    return sum(w * tokens for w, tokens in zip(layer.weight, shifted, strict=True))


def talking_heads(layer, b):
    """Eqs. (9)-(12)."""
    heads = len(layer.mix)
    q, k, v = ((b @ w.T).chunk(heads, 1) for w in layer.qkv.weight.chunk(3))
    scale = (b.shape[1] / heads) ** 0.5
    j = [torch.softmax(q[h] @ k[h].T / scale, 1) @ v[h] for h in range(heads)]
    return torch.cat([sum(row[h] * j[h] for h in range(heads)) for row in layer.mix], 1)


def reconstitute(sir, kept, adjacencies):
    g = torch.cat([affine(p, x) for p, x in zip(sir.projections, kept, strict=True)])
    b = reassemble(sir.reassembly, g)
    o = b + talking_heads(sir.attention, sir.attention_norm(b))
    for layer, adjacency in zip(sir.graph, adjacencies, strict=True):
        o = o + F.gelu(adjacency @ o @ layer.linear.weight.T)  # Eq. (13)
    pooled = sum(part.mean(0) for part in o.split([len(x) for x in kept])) / len(kept)
    return affine(sir.classifier, pooled)


def run_as_printed(model, stages, labels):
    """With nothing added: ambiguous tokens are zeroed, and only SIR predicts."""
    settings, sir, by_stage, outputs = model.hparams, model.head.sir, [], []
    for photo in zip(*stages, strict=True):
        kept = []
        for stage, x in zip(model.head.filters, photo, strict=True):
            maps = affine(stage.classifier, x)
            scores = ambiguity(maps, settings.k, settings.beta_high, settings.beta_low)
            mask = scores.argsort().argsort() < round((1 - settings.gamma1) * len(x))
            noise = (mask[:, None] * maps).mean(1)
            # torch's choice among the zeros, which tie.
            best = noise.topk(round((1 - settings.gamma2) * len(x))).indices
            kept.append((mask[:, None] * x)[best.sort().values])
        pairs = zip(model.head.filters, kept, strict=True)
        by_stage.append(
            torch.stack([affine(f.classifier, g.mean(0)) for f, g in pairs])
        )
        g = torch.cat(
            [affine(p, x) for p, x in zip(sir.projections, kept, strict=True)]
        )
        o = talking_heads(sir.attention, reassemble(sir.reassembly, g))
        for layer in sir.graph:
            o = F.gelu(layer.edges @ o @ layer.linear.weight.T)
        outputs.append(affine(sir.classifier, o.mean(0)))
    logits = torch.stack(outputs)
    return torch.softmax(logits, 1), {
        "filter": sum(cross_entropy(z, labels) for z in torch.stack(by_stage, 1)),
        "classification": cross_entropy(logits, labels),
    }


def run(model, stages, labels):
    """Return the model's probabilities and its loss terms."""
    if model.hparams.as_printed:
        return run_as_printed(model, stages, labels)
    filters, sir = model.head.filters, model.head.sir
    adjacencies = [
        torch.eye(len(edges), device=edges.device) + edges / len(edges) ** 0.5
        for edges in (layer.edges for layer in (sir.graph if sir else []))
    ]
    by_stage, outputs = [], []
    for photo in zip(*stages, strict=True):
        layers = [(f.classifier, x) for f, x in zip(filters, photo, strict=True)]
        kept = [x[keep(affine(layer, x), model.hparams)] for layer, x in layers]
        z = [
            affine(f.classifier, g.mean(0)) for f, g in zip(filters, kept, strict=True)
        ]
        by_stage.append(torch.stack(z))
        alone = sum(z) if model.hparams.sum_stages else z[-1]
        outputs.append(z[-1] + reconstitute(sir, kept, adjacencies) if sir else alone)
    logits = torch.stack(outputs)
    terms = {"filter": sum(cross_entropy(z, labels) for z in torch.stack(by_stage, 1))}
    if sir:
        terms["classification"] = cross_entropy(logits, labels)
    return torch.softmax(logits, 1), terms
