"""A training step of one GN block, against PyTorch Geometric's MetaLayer with the same weights."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn
from torch.testing import assert_close

import gnrl_envs
from gnrl.graph import Graph, batch_graphs
from gnrl.graph.geometric import import_pyg, to_pyg
from gnrl.nn import CompiledGN, GNBlock, Widths
from gnrl_envs.graph_features import edge_links
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.timing import require_package, time_interleaved
from gnrl_experiments.harness.trials import get_seeds, limit_if_quick
from gnrl_experiments.results import Run, Scores, make_shared_runs

METRIC = "median_ms"
"""The headline metric."""
WIDTH = 64
"""The width of all features and hidden layers."""
ROUND_COUNT = 15
"""The timed calls of each method."""
CASES = {
    "8-bodies": ((8,), 256),
    "60-bodies": ((60,), 256),
    "batch-1": ((8,), 1),
    "mixed": (tuple(range(3, 19)) * 2, 1),
}
"""The body count of each robot, and the batch size. Several robots form one disjoint union."""

ForwardPass = Callable[[], list[Tensor]]
"""Returns the updated nodes, edges and globals, each as [row, WIDTH]."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed, case and method."""
    require_package("torch_geometric")
    methods = ["gnrl-eager", "pyg-eager"]
    if not options.quick:
        methods += ["gnrl", "gnrl-defaults", "pyg-compiled"]
    for seed in get_seeds(options):
        for case in ("batch-1", "mixed") if options.quick else CASES:
            yield from make_shared_runs(
                case, methods, seed, partial(time_training_steps, case, methods, seed, options.quick)
            )


def make_swimmer_graph(body_count: int, batch_shape: tuple[int, ...]) -> Graph:
    """Return the graph of a swimmer with `body_count` links, with random features."""
    topology = gnrl_envs.make(f"swimmer-swimmer{body_count}").robot.topology
    senders, receivers = edge_links(topology).T.contiguous()
    nodes = torch.randn(*batch_shape, body_count + 1, WIDTH)
    edges = torch.randn(*batch_shape, len(senders), WIDTH)
    return Graph(nodes, edges, senders, receivers, torch.randn(*batch_shape, WIDTH))


def time_training_steps(case: str, methods: list[str], seed: int, quick: bool) -> Scores:
    """Check that all `methods` compute the same outputs, and return their times and gnrl's speedups."""
    import_pyg()
    from gnrl_experiments.baselines.meta_layer import make_meta_layer

    torch.manual_seed(seed)
    body_counts, batch_size = CASES[case]
    if len(body_counts) > 1:
        graph = batch_graphs(
            [make_swimmer_graph(count, ()) for count in limit_if_quick(body_counts, quick, 3)]
        )
    else:
        graph = make_swimmer_graph(body_counts[0], (batch_size,))
    widths = Widths(WIDTH, WIDTH, WIDTH)
    block = GNBlock(widths, widths, [WIDTH])
    meta_layer = make_meta_layer(block)
    data = to_pyg(graph)
    pyg_inputs = (data.x, data.edge_index, data.edge_attr, data.u, data.batch)

    def run_gnrl(network: nn.Module) -> list[Tensor]:
        output = network(graph)
        return [values.view(-1, WIDTH) for values in (output.nodes, output.edges, output.globals)]

    implementations: dict[str, tuple[nn.Module, ForwardPass]] = {
        "gnrl": (block, partial(run_gnrl, CompiledGN(block, bfloat16=False))),
        "gnrl-defaults": (block, partial(run_gnrl, CompiledGN(block))),
        "gnrl-eager": (block, partial(run_gnrl, block)),
        "pyg-eager": (meta_layer, partial(meta_layer, *pyg_inputs)),
    }
    # Calling `torch.compile` imports Inductor, which takes several seconds.
    if "pyg-compiled" in methods:
        compiled_layer = torch.compile(meta_layer, dynamic=False)
        implementations["pyg-compiled"] = (meta_layer, partial(compiled_layer, *pyg_inputs))
    for method in methods:
        _, forward = implementations[method]
        # The defaults may use bfloat16.
        tolerance = 0.1 if method == "gnrl-defaults" else 1e-3
        assert_close(list(forward()), list(meta_layer(*pyg_inputs)), atol=tolerance, rtol=tolerance)

    steps = {method: make_training_step(*implementations[method]) for method in methods}
    scores = time_interleaved(steps, 1 if quick else ROUND_COUNT)
    times = {method: metrics["median_ms"] for method, metrics in scores.items()}
    scores["gnrl-eager"]["speedup_eager"] = times["pyg-eager"] / times["gnrl-eager"]
    if "gnrl" in scores:
        best_pyg_time = min(times["pyg-eager"], times["pyg-compiled"])
        scores["gnrl"]["speedup" if batch_size > 1 else "speedup_small"] = best_pyg_time / times["gnrl"]
        scores["gnrl"]["speedup_defaults"] = times["pyg-eager"] / times["gnrl-defaults"]
    return scores


def make_training_step(module: nn.Module, forward: ForwardPass) -> Callable[[], None]:
    """Return a function that takes one AdamW step on the sum of squares of the outputs of `forward`."""
    optimizer = torch.optim.AdamW(module.parameters(), 1e-5, fused=True)

    def run_step() -> None:
        optimizer.zero_grad()
        torch.stack([torch.dot(values.view(-1), values.view(-1)) for values in forward()]).sum().backward()
        optimizer.step()

    return run_step
