"""The scorer as an ONNX graph.

The onnx package is slow to import, so crawls load the built graph from ``scorer.onnx``.
After a change here or to the network's shape, run
``python -m scrapy_fedfresh.model.network.graph``.
"""

from itertools import pairwise

import numpy as np
import onnx
import onnx.parser
from onnx.numpy_helper import from_array

from scrapy_fedfresh.model import network
from scrapy_fedfresh.model.columns import Floats
from scrapy_fedfresh.model.network.scorer import GRAPH_PATH

_SCORER = """
<ir_version: 8, opset_import: ["" : 17], producer_name: "scrapy-fedfresh">
scorer (
    float[{size}] weights, float[N, {inputs}] features,
    double[N] base_rate, double[N] base_hazard, double[N] importance,
    double reinforcement
) => (double[N] rate, double[N] hazard, double[N] value)
<float bound = {{{bound}}}, int64 first = {{0}}, int64 second = {{1}}, double one = {{1.0}}>
{{
    {layers}
    scaled = Div(sum{last}, bound)
    squashed = Tanh(scaled)
    outputs = Mul(squashed, bound)
    precise = Cast<to = 11>(outputs)
    factors = Exp(precise)
    factor = Gather<axis = 1>(factors, first)
    learned = Gather<axis = 1>(factors, second)
    advantage = Pow(learned, reinforcement)
    rate = Mul(base_rate, factor)
    hazard = Mul(base_hazard, factor)

    # Crawl value: V = (w / rate) * (1 - exp(-H) * (1 + H))
    minus_hazard = Neg(hazard)
    fresh = Exp(minus_hazard)
    one_and_hazard = Add(one, hazard)
    at_most_one_change = Mul(fresh, one_and_hazard)
    ripeness = Sub(one, at_most_one_change)
    ceiling = Div(importance, rate)
    crawl_value = Mul(ceiling, ripeness)
    value = Mul(crawl_value, advantage)
}}
"""

_LAYER = """
    start{n} = Constant<value_ints = [{start}]>()
    middle{n} = Constant<value_ints = [{middle}]>()
    end{n} = Constant<value_ints = [{end}]>()
    shape{n} = Constant<value_ints = [{inputs}, {outputs}]>()
    cells{n} = Slice(weights, start{n}, middle{n})
    matrix{n} = Reshape(cells{n}, shape{n})
    bias{n} = Slice(weights, middle{n}, end{n})
    sum{n} = Gemm({source}, matrix{n}, bias{n})
"""


def build() -> onnx.ModelProto:
    """Build the graph. Weights are an input, so that new ones need no new session."""
    layers, start = [], 0
    for n, (inputs, outputs) in enumerate(pairwise(network.WIDTHS)):
        middle = start + inputs * outputs
        if n:
            layers.append(f"hidden{n} = Relu(sum{n - 1})")
        layers.append(
            _LAYER.format(
                n=n,
                source=f"hidden{n}" if n else "features",
                inputs=inputs,
                outputs=outputs,
                start=start,
                middle=middle,
                end=middle + outputs,
            )
        )
        start = middle + outputs
    model = onnx.parser.parse_model(
        _SCORER.format(
            size=network.SIZE,
            inputs=network.WIDTHS[0],
            bound=network.OUTPUT_BOUND,
            layers="".join(layers),
            last=len(network.WIDTHS) - 2,
        )
    )
    onnx.checker.check_model(model, full_check=True)
    return model


def with_weights(weights: Floats, *, reinforced: bool, notes: dict[str, str]) -> onnx.ModelProto:
    """Build a graph that holds its weights, for use elsewhere."""
    model = build()
    fixed = {"weights": weights.astype(np.float32), "reinforcement": np.array(float(reinforced))}
    inputs = [each for each in model.graph.input if each.name not in fixed]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.graph.initializer.extend(from_array(value, name) for name, value in fixed.items())
    onnx.helper.set_model_props(model, notes)
    onnx.checker.check_model(model, full_check=True)
    return model


if __name__ == "__main__":
    GRAPH_PATH.write_bytes(build().SerializeToString())
