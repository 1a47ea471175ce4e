#!/usr/bin/env python3
"""Times eager PyTorch on the networks that lsolve's kernels run, and prints Markdown table rows.

The weights are random, which does not change the work. Products are in half precision and attention is PyTorch's
fused kernel. Inputs are already on the device, and no solution is checked or copied back.
"""

import argparse
import math
import random
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import instance_norm, relu, scaled_dot_product_attention

HEAD = 16


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
    """Multi-head attention on [batch, rows, width] tensors. `mask` is [batch, query rows or 1, key rows]."""
    heads = (tensor.unflatten(2, (-1, HEAD)).transpose(1, 2) for tensor in (queries, keys, values))
    attended = scaled_dot_product_attention(*heads, attn_mask=None if mask is None else mask[:, None])
    return attended.transpose(1, 2).flatten(2)


def create_layer(width: int, feed_forward: int) -> nn.ModuleDict:
    shapes = {"query": (width, width), "key_value": (width, 2 * width), "output": (width, width)}
    shapes |= {"up": (width, feed_forward), "down": (feed_forward, width)}
    return nn.ModuleDict({name: nn.Linear(*shape) for name, shape in shapes.items()})


def add_attention(layer: nn.ModuleDict, x: Tensor, context: Tensor, mask: Tensor | None = None) -> Tensor:
    keys, values = layer["key_value"](context).chunk(2, dim=2)
    return x + layer["output"](attend(layer["query"](x), keys, values, mask))


def add_feed_forward(layer: nn.ModuleDict, x: Tensor) -> Tensor:
    return x + layer["down"](relu(layer["up"](x)))


def draw_segment_lengths(node_count: int) -> list[int]:
    """One iteration's segments, as lsolve first draws them: log-uniform from 4 to 1,000 edges."""
    rng = random.Random(1)
    lengths: list[int] = []
    while sum(lengths) < node_count:
        lengths.append(min(round(math.exp(rng.uniform(math.log(4), math.log(1001)))), node_count))
    return sorted((length - 1 for length in lengths), reverse=True)


def prepare_paper_decoder(node_count: int, device: str, dtype: torch.dtype) -> tuple[Callable[[], None], int]:
    """Returns one iteration of the paper preset, and its steps. Unfinished segments step together, padded."""
    width, representatives = 128, 16
    layers = [create_layer(width, 512).to(device, dtype) for _ in range(12)]
    shapes = [(2, width), (width, width), (width, (representatives - 1) * width), (width, 1)]
    embed, first, last, logit = (nn.Linear(*shape).to(device, dtype) for shape in shapes)
    lengths = draw_segment_lengths(node_count)
    all_points = torch.rand(len(lengths), lengths[0] + 2, 2, device=device, dtype=dtype)
    device_lengths = torch.tensor(lengths, device=device)
    indices = torch.arange(representatives + max(lengths[0], len(lengths)), device=device)

    def decode() -> None:
        points = all_points.clone()
        for step in range(lengths[0]):
            count = sum(length > step for length in lengths)
            remaining = device_lengths[:count] - step
            embedded = embed(points[:count, : 2 + lengths[0] - step])
            z = torch.cat([first(embedded[:, 0]), last(embedded[:, 1])], 1).unflatten(1, (-1, width))
            h = torch.cat([z, embedded[:, 2:]], 1)
            mask = indices[: h.shape[1]] < (representatives + remaining)[:, None]
            for z_layer, h_layer in zip(layers[::2], layers[1::2], strict=True):
                z = add_feed_forward(z_layer, add_attention(z_layer, z, h, mask[:, None]))
                h = add_feed_forward(h_layer, add_attention(h_layer, h, z))
            logits = logit(h)[..., 0].masked_fill(~mask, -math.inf)
            chosen = 2 + logits[:, representatives:].argmax(1)
            points[:count, 1] = points[indices[:count], chosen]
            points[indices[:count], chosen] = points[indices[:count], 1 + remaining]

    return decode, sum(lengths)


def prepare_attention_model(count: int, device: str, dtype: torch.dtype) -> tuple[Callable[[], None], int]:
    """Returns greedy rollouts from all 100 starts of `count` TSPs with the built-in model's sizes, and `count`."""
    width, node_count = 64, 100
    layers = [create_layer(width, 192).to(device, dtype) for _ in range(4)]
    embed, table = (nn.Linear(*shape).to(device, dtype) for shape in [(2, width), (width, 5 * width)])
    points = torch.rand(count, node_count, 2, device=device)

    def normalize(x: Tensor) -> Tensor:
        return instance_norm(x.transpose(1, 2)).transpose(1, 2)

    def select(rows: Tensor, nodes: Tensor) -> Tensor:
        return rows.gather(1, nodes[..., None].expand(-1, -1, rows.shape[2]))

    def construct() -> None:
        h = embed(points.to(dtype))
        for layer in layers:
            h = normalize(add_feed_forward(layer, normalize(add_attention(layer, h, h))))
        queries, contexts, keys, values, pointers = (part.contiguous() for part in table(h).chunk(5, dim=2))
        distances = torch.cdist(points, points)
        distance_bias = (-2 * torch.log2(distances + 1e-3)).to(dtype)
        current = first = torch.arange(node_count, device=device).expand(count, -1)
        mask = torch.zeros_like(distance_bias).scatter_(2, current[..., None], -math.inf)
        tours = [current]
        for _ in range(node_count - 1):
            query = select(queries, current) + contexts
            scores = (query + attend(query, keys, values, mask)) @ pointers.mT / math.sqrt(width)
            current = (10 * scores.tanh() + select(distance_bias, current) + mask).argmax(2)
            mask.scatter_(2, current[..., None], -math.inf)
            tours.append(current)
        edges = torch.stack(tours, 2) * node_count + torch.stack([*tours[1:], first], 2)
        distances.flatten(1).gather(1, edges.flatten(1)).view_as(edges).sum(2).argmin(1)

    return construct, count


def measure_rate(work: Callable[[], None], item_count: int, device: str) -> float:
    """Items a second in the second of two runs."""
    for _ in range(2):
        started = time.perf_counter()
        work()
        if device == "cuda":
            torch.cuda.synchronize()
    return item_count / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100_000, help="nodes of the paper preset's instance")
    parser.add_argument("--instances", type=int, default=10_000, help="instances for the Attention Model")
    arguments = parser.parse_args()
    device, dtype = ("cuda", torch.float16) if torch.cuda.is_available() else ("cpu", torch.float32)
    print(f"| PyTorch {torch.__version__} on {device} | A second |\n|---|---|")
    with torch.inference_mode():
        rate = measure_rate(*prepare_attention_model(arguments.instances, device, dtype), device)
        print(f"| TSP, small, constructing | {rate:.0f} instances |", flush=True)
        rate = measure_rate(*prepare_paper_decoder(arguments.nodes, device, dtype), device)
        print(f"| TSP, paper, decoding | {rate:.0f} steps |")


if __name__ == "__main__":
    main()
