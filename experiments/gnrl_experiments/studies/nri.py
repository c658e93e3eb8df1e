"""Unsupervised relation inference for springs, charges and oscillators, compared with the published NRI."""

import time
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn.functional import one_hot

from gnrl.relations import NRI, NRIConfig
from gnrl.tracks import TrackConfig, fit_tracks
from gnrl.training import TrainConfig, fit
from gnrl_envs.particles import FRAME_SECONDS, SYSTEMS, simulate
from gnrl_experiments.baselines.lstm import JointLSTM
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.trials import TEST_SEED, get_seeds
from gnrl_experiments.results import Run

States = Float[Tensor, "sequence frame object feature"]
EdgeTypes = Int[Tensor, "sequence edge"]


class Case(NamedTuple):
    """A simulated system. `options` are keywords of both `simulate` and `TrackConfig`."""

    system: str
    object_count: int
    options: dict[str, Any]

    @property
    def reports_forecasts(self) -> bool:
        """Whether forecast errors are measured in addition to the edge accuracy."""
        return self.object_count == 5 and not self.options

    @property
    def edge_mask(self) -> Bool[Tensor, "object object"]:
        """The off-diagonal entries of a relation matrix."""
        return ~torch.eye(self.object_count, dtype=torch.bool)


class Dataset(NamedTuple):
    """Simulated sequences and their true [sequence, object, object] relation types.

    The first `validation_count` test sequences only match the inferred types to the true ones.
    """

    train_states: States
    train_relations: Tensor
    test_states: States
    test_relations: Tensor
    validation_count: int


class Predictor(NamedTuple):
    """A trained method's output on the test set: its edge types, if it infers any, and a lazy forecast."""

    edge_types: EdgeTypes | None
    forecast: Callable[[], States]


METRIC = "accuracy"
"""The headline metric."""
CASES = {
    **{f"{system}-{count}": Case(system, count, {}) for count in (5, 10) for system in SYSTEMS},
    "springs-5-three-types": Case("springs", 5, {"types": 3}),
    "springs-5-directed": Case("springs", 5, {"directed": True}),
}
"""The cases, by name."""
OBSERVED_FRAMES = 49
"""The length of a training sequence, and the frames that a forecast is conditioned on."""
FORECAST_FRAMES = 20
"""The length of a forecast."""
REPORTED_FRAMES = (1, 10, FORECAST_FRAMES)
"""The frames of a forecast at which the error is reported."""
TRAINING_SEQUENCE_COUNT = 2000
"""The size of the training set."""
VALIDATION_SEQUENCE_COUNT = 100
"""The sequences that match the inferred types to the true ones."""
TEST_SEQUENCE_COUNT = 1000
"""The size of the test set."""
PUBLISHED_SEQUENCE_COUNT = 50_000
"""The size of the paper's training set, whose range is the unit of the published errors."""
BASELINE_SECONDS = 40
"""The CPU time budget of a baseline."""
BASELINE_WIDTH = 64
"""The width of the NRI baselines."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run of gnrl for each seed and case, and runs of the baselines on the first seed."""
    seeds = get_seeds(options)
    for seed in seeds:
        for name in ["springs-5"] if options.quick else CASES:
            methods = ["gnrl"]
            if seed == seeds[0]:
                methods.append("nri")
                if CASES[name].reports_forecasts:
                    methods += ["static", "lstm", "full-graph", "true-graph"]
            for method in methods:
                yield Run(name, method, seed, partial(measure_method, name, method, seed, options.quick))


@lru_cache(1)
def generate_dataset(case_name: str, seed: int, quick: bool) -> Dataset:
    """Simulate the training and test sets of a case. The result is cached for its other methods."""
    system, object_count, options = CASES[case_name]
    train_count = 8 if quick else TRAINING_SEQUENCE_COUNT
    validation_count = 2 if quick else VALIDATION_SEQUENCE_COUNT
    test_count = validation_count + (4 if quick else TEST_SEQUENCE_COUNT)
    test_frames = OBSERVED_FRAMES + FORECAST_FRAMES
    train_set = simulate(system, train_count, object_count, OBSERVED_FRAMES, seed, **options)
    test_set = simulate(system, test_count, object_count, test_frames, TEST_SEED + seed, **options)
    train_states, train_relations = map(torch.from_numpy, train_set)
    test_states, test_relations = map(torch.from_numpy, test_set)
    return Dataset(train_states, train_relations, test_states, test_relations, validation_count)


def measure_method(case_name: str, method: str, seed: int, quick: bool) -> dict[str, float]:
    """Train `method`, and return its CPU time and, where they apply, edge accuracy and forecast errors."""
    torch.manual_seed(seed)
    case = CASES[case_name]
    data = generate_dataset(case_name, seed, quick)
    start_time = time.process_time()
    observed = data.test_states[:, :OBSERVED_FRAMES]
    scale = compute_half_ranges(data.train_states)
    if method == "static":
        # This method is compared with the published errors, so it uses their unit.
        sequence_count = 8 if quick else PUBLISHED_SEQUENCE_COUNT
        reference = simulate(case.system, sequence_count, case.object_count, OBSERVED_FRAMES, seed)
        scale = compute_half_ranges(torch.from_numpy(reference.states))
        predictor = Predictor(None, partial(observed[:, -1:].expand, -1, FORECAST_FRAMES, -1, -1))
    elif method == "gnrl":
        predictor = train_track_model(case, data, observed, seed, quick)
    elif method == "lstm":
        predictor = train_lstm(data, observed, seed, quick)
    else:
        predictor = train_nri(method, case, data, observed, seed, quick)
    metrics = {"cpu_seconds": time.process_time() - start_time}

    if predictor.edge_types is not None:
        true_types = data.test_relations[:, case.edge_mask]
        metrics["accuracy"] = compute_edge_accuracy(predictor.edge_types, true_types, data.validation_count)
    if case.reports_forecasts:
        with torch.no_grad():
            forecast = predictor.forecast()[data.validation_count :]
        metrics |= compute_forecast_errors(forecast, data.test_states[data.validation_count :], scale)
    return metrics


def train_track_model(case: Case, data: Dataset, observed: States, seed: int, quick: bool) -> Predictor:
    """Train gnrl's model, and apply it to the `observed` test frames."""
    decoder: Any = "general" if case.system == "kuramoto" else "forces"
    config = TrackConfig(decoder, silent=case.system != "charged", dt=FRAME_SECONDS, **case.options)
    budget: dict[str, Any] = {}
    if quick:
        budget = {"updates": 1, "polish": 1}
    elif not case.reports_forecasts:
        budget = {"polish": 0}
    model = fit_tracks(data.train_states, config, seed=seed, **budget)
    links = model.infer(observed)
    forecast = partial(model.forecast, observed, FORECAST_FRAMES, links)
    return Predictor(links.matrix()[:, case.edge_mask], forecast)


def train_lstm(data: Dataset, observed: States, seed: int, quick: bool) -> Predictor:
    """Train the LSTM baseline on prefixes of random length, and apply it to the `observed` test frames."""
    model = JointLSTM(data.train_states)

    def compute_loss(indices: np.ndarray) -> Tensor:
        length = np.random.default_rng(indices).integers(12, OBSERVED_FRAMES)
        return model.compute_loss(data.train_states[indices, :length], 10)

    fit_baseline(model, compute_loss, data, seed, quick)
    return Predictor(None, partial(model.forecast, observed, FORECAST_FRAMES))


def train_nri(method: str, case: Case, data: Dataset, observed: States, seed: int, quick: bool) -> Predictor:
    """Train NRI (`nri`), or its decoder on a given graph (`full-graph`, `true-graph`), and apply it."""
    encoder: Any = "mlp" if case.system == "springs" else "cnn"
    type_count = case.options.get("types", 2)
    config = NRIConfig(encoder, types=type_count, silent=case.system != "charged", width=BASELINE_WIDTH)
    model = NRI(data.train_states, config)

    def make_fixed_graph(relations: Tensor) -> Tensor | None:
        if method == "nri":
            return None
        true_types = relations[:, case.edge_mask].long()
        types = true_types if method == "true-graph" else torch.ones_like(true_types)
        return one_hot(types, type_count).float()

    def compute_loss(indices: np.ndarray) -> Tensor:
        return model.loss(data.train_states[indices], make_fixed_graph(data.train_relations[indices]))

    fit_baseline(model, compute_loss, data, seed, quick)
    edge_types = None
    if method == "nri":
        with torch.no_grad():
            edge_types = torch.cat([model(batch).argmax(-1) for batch in observed.split(50)])
    forecast = partial(model.forecast, observed, FORECAST_FRAMES, make_fixed_graph(data.test_relations))
    return Predictor(edge_types, forecast)


def fit_baseline(
    model: nn.Module, compute_loss: Callable[[np.ndarray], Tensor], data: Dataset, seed: int, quick: bool
) -> None:
    """Train `model` for `BASELINE_SECONDS`. `compute_loss` takes the indices of training sequences."""
    config = TrainConfig(
        1 if quick else None, BASELINE_SECONDS, "cpu", learning_rate=5e-3, validations=3, seed=seed
    )
    sequence_count = len(data.train_states)
    validation_indices = np.arange(min(sequence_count // 2, 64))
    batch_size = 80 // data.train_states.shape[2]

    def sample_indices(rng: np.random.Generator) -> np.ndarray:
        return rng.integers(len(validation_indices), sequence_count, size=batch_size)

    fit(model, sample_indices, compute_loss, lambda: compute_loss(validation_indices).item(), config)


def compute_half_ranges(states: States) -> Float[Tensor, " feature"]:
    """Return half the range of each feature. Particles' positions share one, as do their velocities."""
    minimum, maximum = states.flatten(0, 2).aminmax(dim=0)
    is_particle_system = len(minimum) == 4
    if is_particle_system:
        minimum = minimum.view(2, 2).amin(1).repeat_interleave(2)
        maximum = maximum.view(2, 2).amax(1).repeat_interleave(2)
    return (maximum - minimum) / 2


def compute_edge_accuracy(inferred_types: EdgeTypes, true_types: EdgeTypes, validation_count: int) -> float:
    """Return the accuracy in percent, under the permutation of types that fits the validation set best.

    The validation set is the first `validation_count` sequences, which the accuracy excludes.
    """
    type_count = int(max(inferred_types.max(), true_types.max())) + 1
    relabelings = torch.tensor(list(permutations(range(type_count))))
    is_correct = (relabelings[:, inferred_types] == true_types).float()
    best_index = is_correct[:, :validation_count].mean((1, 2)).argmax()
    return 100 * is_correct[best_index, validation_count:].mean().item()


def compute_forecast_errors(forecast: States, test_states: States, scale: Tensor) -> dict[str, float]:
    """Return the mean squared error in units of `scale` at, not up to, each reported frame, as published."""

    def compute_mse(prediction: Tensor) -> Tensor:
        return ((prediction - test_states[:, OBSERVED_FRAMES:]) / scale).square().mean((0, 2, 3))

    mse = compute_mse(forecast)
    static_mse = compute_mse(test_states[:, OBSERVED_FRAMES - 1 : OBSERVED_FRAMES])
    metrics = {f"mse_{frame}": mse[frame - 1].item() for frame in REPORTED_FRAMES}
    return metrics | {"mse_20_over_static": (mse[-1] / static_mse[-1]).item()}
