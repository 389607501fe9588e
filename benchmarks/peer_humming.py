#!/usr/bin/env python3
"""Times the dense mxfp4 products of `humming-kernels` for peer.py, in the way of `bench --kernel`.

It needs PyTorch and that package. The arguments are `humming`, and then whole names such as `4 rows 4096x2880`.
Humming repacks its weights beforehand, which is not timed.
"""

import copy
import json
import re
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import torch
from humming.layer import HummingLayer
from humming.tune import get_heuristics_config

POOL_BYTES, EVICTION_BYTES, MOST_LAUNCHES, REPLAY_US = 1 << 30, 512 << 20, 200, 4000


def layers_of(n: int, k: int) -> list[HummingLayer]:
    """So many that no product finds its weights in a cache. The padding is what vLLM asks for."""
    mxfp4 = {"quant_method": "mxfp4"}
    layer = HummingLayer(n, k, mxfp4, pad_n_to_multiple=256, pad_k_to_multiple=128, torch_dtype=torch.bfloat16).cuda()
    layer.weight.data.random_(256)
    layer.weight_scale.data.random_(120, 128)
    layer.transform()
    layers = [copy.copy(layer) for _ in range(min(POOL_BYTES // (n * k // 2), MOST_LAUNCHES))]
    for twin in layers:
        twin._parameters = {name: torch.nn.Parameter(it.clone(), False) for name, it in layer.named_parameters()}
    return layers


def elapsed_us(work: Callable[[], object]) -> float:
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    work()
    stop.record()
    stop.synchronize()
    return 1e3 * start.elapsed_time(stop)


def replays_us(layers: list[HummingLayer], rows: int) -> list[float]:
    x = torch.randn(rows, layers[0].shape_k, dtype=torch.bfloat16, device="cuda")
    # Its own choice for this size. Left to itself, it would compile the kernels for every size.
    config = json.dumps(get_heuristics_config(layers[0].humming_config, rows))
    out, eviction = layers[0](x, tuning_config=config), torch.ones(EVICTION_BYTES // 4, device="cuda")
    once_us = elapsed_us(partial(layers[1], x, out, tuning_config=config))
    launches = max(2, min(int(REPLAY_US / once_us), MOST_LAUNCHES))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for index in range(launches):
            layers[index % len(layers)](x, out, tuning_config=config)
    graph.replay()
    times = []
    for _ in range(5):
        eviction.sum()
        times.append(elapsed_us(graph.replay) / launches)
    return times


def main(names: list[str]) -> None:
    by_shape = defaultdict(list)
    for name in names:
        if dense := re.fullmatch(r"(.*?(\d+) rows?) (\d+)x(\d+)", name):
            by_shape[int(dense[3]), int(dense[4])].append((dense[1], int(dense[2])))
    for (n, k), works in by_shape.items():
        layers = layers_of(n, k)
        for kernel, rows in works:
            raw = replays_us(layers, rows)
            print(json.dumps({"kernel": kernel, "shape": f"{n}x{k}", "us": statistics.median(raw), "raw": raw}))


if __name__ == "__main__":
    main(sys.argv[2:])
