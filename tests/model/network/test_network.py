from itertools import pairwise

import numpy as np
import pytest

from scrapy_fedfresh.model import network
from scrapy_fedfresh.model.network import FEATURES, graph
from scrapy_fedfresh.model.network.scorer import GRAPH_PATH, score
from scrapy_fedfresh.model.network.training import EXAMPLE, Trainer, loss_and_gradient


def random_examples(rng, count):
    examples = np.zeros(count, EXAMPLE)
    examples["features"] = rng.normal(size=(count, len(FEATURES)))
    examples["hazard"] = np.exp(rng.uniform(-4, 1, count))
    examples["changed"] = rng.random(count) < 0.4
    return examples


def test_the_gradient_matches_finite_differences():
    rng = np.random.default_rng(1)
    weights, examples = rng.normal(0, 0.3, network.SIZE), random_examples(rng, 40)
    targets = tuple(rng.random((2, 40)))
    _, gradient = loss_and_gradient(weights, examples, 0.1, targets)
    slopes = [
        loss_and_gradient(weights + nudge, examples, 0.1, targets)[0]
        - loss_and_gradient(weights - nudge, examples, 0.1, targets)[0]
        for nudge in np.eye(network.SIZE) * 1e-6
    ]
    assert np.count_nonzero(gradient) > network.SIZE / 2
    np.testing.assert_allclose(gradient, np.array(slopes) / 2e-6, atol=1e-6)


def test_onnx_runtime_agrees_with_numpy_for_each_set_of_weights():
    rng = np.random.default_rng(2)
    inputs = rng.normal(size=(300, len(FEATURES))).astype(np.float32)
    rate_per_s, hazard, importance = np.exp(rng.uniform(-6, 1, (3, 300)))
    for reinforced in (False, True):
        weights = rng.normal(0, 0.3, network.SIZE).astype(np.float32)
        scores = score(weights, inputs, rate_per_s, hazard, importance, reinforced=reinforced)
        factor, advantage = np.exp(network.forward(weights, inputs)[-1].T.astype(float))
        total = hazard * factor
        value_s = importance / (rate_per_s * factor) * (1 - np.exp(-total) * (1 + total))
        np.testing.assert_allclose(scores.rate_per_s, rate_per_s * factor, rtol=1e-4)
        np.testing.assert_allclose(scores.hazard, total, rtol=1e-4)
        np.testing.assert_allclose(scores.value_s, value_s * advantage**reinforced, rtol=1e-3)


def test_the_shipped_graph_is_the_one_that_the_source_builds():
    assert GRAPH_PATH.read_bytes() == graph.build().SerializeToString()


def test_an_untrained_network_corrects_nothing():
    inputs = np.random.default_rng(3).normal(size=(9, len(FEATURES)))
    assert not network.forward(network.initial_weights(), inputs)[-1].any()


def test_training_recovers_a_hazard_from_censored_outcomes():
    rng = np.random.default_rng(4)
    trainer, weights = Trainer(rng), network.initial_weights()
    for _ in range(120):
        examples = random_examples(rng, 500)
        examples["features"][:, 1:] = 0
        factor = np.where(examples["features"][:, 0] > 0, 4, 0.5)
        examples["changed"] = rng.random(500) < -np.expm1(-factor * examples["hazard"])
        trainer.remember(examples)
        weights = trainer.train(weights)
    probes = np.zeros((2, len(FEATURES)))
    probes[:, 0] = 1, -1
    learned = np.exp(network.forward(weights, probes)[-1][:, 0])
    assert learned == pytest.approx([4, 0.5], rel=0.25)


def test_the_advantage_is_higher_where_fetches_stay_fresh_for_longer():
    """Pages of one kind change again right after a change, and the others never do."""
    rng = np.random.default_rng(5)
    trainer, weights = Trainer(rng, reinforces=True), network.initial_weights()
    examples = np.zeros(400, EXAMPLE)
    examples["page"], examples["hazard"], examples["gap_s"] = np.arange(400) + 1, 0.7, 1
    examples["features"][:, 0] = kinds = np.tile([1, -1], 200)
    for visit in range(100):
        streaks = (visit + np.arange(400) // 2 % 10 * 2) // 10 % 2
        examples["changed"] = np.where(kinds > 0, visit % 2, streaks)
        trainer.remember(examples)
        weights = trainer.train(weights)
    lasting, fleeting = network.forward(weights, examples["features"][:2].astype(float))[-1][:, 1]
    assert lasting > 0.1 > -0.1 > fleeting


def outputs_of(weights, features, widths, inputs):
    values = np.stack([inputs[name] for name in features], 1)
    for matrix, bias in network.layers(weights, widths):
        sums = values @ matrix + bias
        values = np.maximum(sums, 0)
    return network.OUTPUT_BOUND * np.tanh(sums / network.OUTPUT_BOUND)


def random_network(features, hidden):
    rng, widths = np.random.default_rng(1), (len(features), *hidden, 2)
    size = sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))
    inputs = {name: rng.normal(size=50) for name in FEATURES} | {"retired": np.zeros(50)}
    return rng.normal(0, 0.3, size).astype(np.float32), widths, inputs


@pytest.mark.parametrize(
    ("features", "hidden"),
    [
        (FEATURES[::-1], (24, 12)),
        (("retired", *FEATURES[3:]), (24, 12)),
        (FEATURES, (8, 5)),
        (FEATURES[5:], (10,)),
        (FEATURES, (30, 20)),
    ],
    ids=["reordered", "other features", "narrower", "shallower", "wider with idle units"],
)
def test_a_network_of_another_shape_is_converted_and_keeps_its_function(features, hidden):
    weights, widths, inputs = random_network(features, hidden)
    for (matrix, _), most in zip(network.layers(weights, widths)[1:], (24, 12), strict=False):
        matrix[:-most] = 0
    converted = network.convert(weights, features, widths)
    expected = outputs_of(weights, features, widths, inputs)
    assert expected.std(axis=0).min() > 0.01
    assert outputs_of(converted, FEATURES, network.WIDTHS, inputs) == pytest.approx(
        expected, abs=1e-5
    )


def test_the_same_shape_is_kept_exactly_and_a_deeper_one_starts_anew():
    weights, widths, _ = random_network(FEATURES, network.WIDTHS[1:-1])
    assert network.convert(weights, FEATURES, widths).tobytes() == weights.tobytes()
    with pytest.raises(ValueError, match="manifest"):
        network.convert(weights[1:], FEATURES, widths)
    weights, widths, _ = random_network(FEATURES, (4, 4, 4))
    assert (network.convert(weights, FEATURES, widths) == network.initial_weights()).all()


def test_local_training_stays_near_the_shared_network_while_examples_are_few():
    rng = np.random.default_rng(7)
    shared, trainer = network.initial_weights(), Trainer(rng)
    network.layers(shared)[-1][1][0] = 1
    examples = random_examples(rng, 1)
    weights = shared
    for _ in range(64):
        trainer.remember(examples)
        weights = trainer.train(weights, shared, finish=True)
    output = network.forward(weights, examples["features"].astype(float))[-1][0, 0]
    assert output == pytest.approx(1, abs=0.3)
