"""HERBS written out literally, a photo at a time, on a model's own weights."""

import torch
import torch.nn.functional as F

from tests.reference.common import affine, cross_entropy


def project(layers, x):
    return affine(layers.output, torch.relu(affine(layers.hidden, x)))


def over_tokens(layer, x):
    return affine(layer, x.transpose(1, 2)).transpose(1, 2)


def batch_norm(norm, x):
    """Normalise the last axis of `(B, S, D)` over the other two."""
    statistics = (
        (None, None) if norm.training else (norm.running_mean, norm.running_var)
    )
    x = F.batch_norm(
        x.transpose(1, 2), *statistics, norm.weight, norm.bias, norm.training
    )
    return x.transpose(1, 2)


def classify(layers, x):
    hidden = batch_norm(layers.norm, affine(layers.hidden, x))
    return affine(layers.output, torch.relu(hidden))


def combine(layers, tokens):
    nodes = over_tokens(layers.to_nodes, tokens)
    mixed = []
    for photo in nodes:
        q, k = affine(layers.query, photo).mean(1), affine(layers.key, photo).mean(1)
        adjacency = layers.adjacency + layers.alpha * torch.tanh(
            q[:, None] - k[None, :]
        )
        mixed.append(adjacency.T @ affine(layers.message, photo))
    pooled = over_tokens(layers.to_one, batch_norm(layers.norm, torch.stack(mixed)))
    return affine(layers.output, layers.dropout(pooled[:, 0]))


def rank(class_maps, selector):
    """One photo's positions, best first."""
    probabilities = torch.softmax(class_maps, 1)
    if selector == "highest_class":
        score = probabilities.max(1).values
    else:
        score = probabilities[:, class_maps.mean(0).argmax()]
    return score.argsort(descending=True)


def run(model, stages, labels):
    """The full structure with learned resampling: its probabilities and loss terms."""
    head, settings = model.head, model.hparams
    down = [project(head.top_down[str(i)], x) for i, x in enumerate(stages)]
    for i in (2, 1, 0):
        down[i] = down[i] + over_tokens(head.upsample[i], down[i + 1])
    up = [project(head.bottom_up[i], x) for i, x in enumerate(down)]
    for i in (1, 2, 3):
        up[i] = up[i] + over_tokens(head.downsample[i - 1], up[i - 1])
    students = [classify(head.students[str(i)], x) for i, x in enumerate(down)]
    teachers = [classify(head.teachers[str(i)], x) for i, x in enumerate(up)]

    terms = {"layer": 0, "dropped": 0, "refinement": 0}
    selected = []
    shares = (256 / 2304, 128 / 576, 64 / 144, 32 / 144)
    for tokens, teacher, student, share in zip(
        up, teachers, students, shares, strict=True
    ):
        count = max(1, round(share * tokens.shape[1]))
        ranks = [rank(photo, settings.selector) for photo in teacher]
        selected.append(
            torch.stack([x[r[:count]] for x, r in zip(tokens, ranks, strict=True)])
        )
        dropped = torch.cat([y[r[count:]] for y, r in zip(teacher, ranks, strict=True)])
        if settings.dropped_loss == "tanh":
            terms["dropped"] += ((torch.tanh(dropped) - -1) ** 2).mean()
        else:
            terms["dropped"] += (
                (dropped.softmax(1) - 1 / model.num_classes) ** 2
            ).mean()
        terms["layer"] += cross_entropy(teacher.mean(1), labels)
        p = torch.softmax(teacher.detach() / model.temperature, 2)
        q = torch.softmax(student / model.temperature, 2)
        terms["refinement"] += (p * torch.log(p / q)).sum() / p.numel()
    combined = combine(head.combiner, torch.cat(selected, 1))
    terms["merged"] = cross_entropy(combined, labels)

    nine = [combined, *(maps.mean(1) for maps in teachers + students)]
    if settings.output == "logit_sum":
        return torch.softmax(sum(nine), 1), terms
    return sum(torch.softmax(logits, 1) for logits in nine) / 9, terms
