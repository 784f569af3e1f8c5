"""Conversion of published BERT or DistilBERT weights to a fused int8 graph for ONNX Runtime.

The graph is saved already fused, with its weights in a file that the runtime memory-maps, so loading needs no
optimization pass.
"""

import json
import re
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

# x86 CPUs without VNNI add two u8 x s8 products in 16 bits. 2 * 255 * 64 fits; full-range weights would saturate.
_MAX_QUANTIZED_WEIGHT = 64
_ALIGNMENT_BYTES = 65536  # the coarsest mapping granularity, that of Windows
_FUSED_OPERATOR_DOMAIN = "com.microsoft"
_DISTILBERT_TO_BERT_NAMES = {
    "transformer.": "encoder.",
    "q_lin": "self.query",
    "k_lin": "self.key",
    "v_lin": "self.value",
    "out_lin": "output.dense",
    "sa_layer_norm": "attention.output.LayerNorm",
    "ffn.lin1": "intermediate.dense",
    "ffn.lin2": "output.dense",
    "output_layer_norm": "output.LayerNorm",
}


class _GraphBuilder:
    """Collects the nodes and constants of a graph. Each method returns the name of its output tensor."""

    def __init__(self, weights: dict[str, NDArray[Any]], epsilon: float) -> None:
        self.weights = weights
        self.epsilon = epsilon
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.activation_scale = self.add_constant(np.array(1 / 127, np.float32))
        self.zero_point = self.add_constant(np.array(128, np.uint8))

    def add_constant(self, array: NDArray[Any]) -> str:
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def add_weight(self, name: str) -> str:
        return self.add_constant(self.weights[name])

    def add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"n{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def add_embedding_lookup(self, table: str, indices: str) -> str:
        float16_table = self.add_constant(self.weights[f"embeddings.{table}_embeddings.weight"].astype(np.float16))
        return self.add_node("Cast", self.add_node("Gather", float16_table, indices), to=TensorProto.FLOAT)

    def add_quantization(self, x: str) -> tuple[str, str]:
        """Quantize `x` to uint8. Return the names of the result and of each token's maximum absolute value."""
        # Scale per token, not per batch, so that a text's result does not depend on the rest of its batch.
        max_magnitude = self.add_node("ReduceMax", self.add_node("Abs", x), self.add_constant(np.array([-1], np.int64)))
        return self.add_node(
            "QuantizeLinear", self.add_node("Div", x, max_magnitude), self.activation_scale, self.zero_point
        ), max_magnitude

    def add_quantized_linear(self, name: str, quantized_input: tuple[str, str]) -> str:
        x, max_magnitude = quantized_input
        weight = self.weights[f"{name}.weight"].T
        scale = np.maximum(np.abs(weight).max(axis=0), 1e-12) / _MAX_QUANTIZED_WEIGHT
        quantized_weight = self.add_constant(np.rint(weight / scale).astype(np.int8))
        y = self.add_node(
            "MatMulIntegerToFloat",
            x,
            quantized_weight,
            self.activation_scale,
            self.add_constant(scale),
            self.zero_point,
            domain=_FUSED_OPERATOR_DOMAIN,
        )
        return self.add_node("Add", self.add_node("Mul", y, max_magnitude), self.add_weight(f"{name}.bias"))

    def add_float_linear(self, name: str, x: str) -> str:
        product = self.add_node("MatMul", x, self.add_constant(self.weights[f"{name}.weight"].T))
        return self.add_node("Add", product, self.add_weight(f"{name}.bias"))

    def add_residual_layer_norm(self, name: str, x: str, residual: str) -> str:
        gain, bias = self.add_weight(f"{name}.LayerNorm.weight"), self.add_weight(f"{name}.LayerNorm.bias")
        # The fused SkipLayerNormalization is not vectorized, and takes eight times as long as these two nodes.
        return self.add_node("LayerNormalization", self.add_node("Add", x, residual), gain, bias, epsilon=self.epsilon)

    def add_encoder_layer(self, name: str, x: str, head_count: int) -> str:
        quantized_input = self.add_quantization(x)
        projections = [
            self.add_quantized_linear(f"{name}.attention.self.{projection}", quantized_input)
            for projection in ("query", "key", "value")
        ]
        attention = self.add_quantization(
            self.add_node("Attention", *projections, q_num_heads=head_count, kv_num_heads=head_count)
        )
        attention_output = self.add_quantized_linear(f"{name}.attention.output.dense", attention)
        x = self.add_residual_layer_norm(f"{name}.attention.output", attention_output, x)
        intermediate = self.add_node(
            "FastGelu",
            self.add_quantized_linear(f"{name}.intermediate.dense", self.add_quantization(x)),
            domain=_FUSED_OPERATOR_DOMAIN,
        )
        return self.add_residual_layer_norm(
            f"{name}.output", self.add_quantized_linear(f"{name}.output.dense", self.add_quantization(intermediate)), x
        )


def convert_model(source_directory: Path, output_directory: Path, head: str) -> None:
    """Convert the model in `source_directory`, writing into the empty `output_directory`.

    The output is the graph, its weights, the tokenizer and the configuration. The graph takes unpadded `ids`, `types`
    and `positions` of shape (batch, tokens). It returns each token's hidden state if `head` is "none", each token's
    logits if it is "tokens", and each pair's logit if it is "pair".
    """
    config = json.loads((source_directory / "config.json").read_bytes())
    weights = {_to_bert_name(name): array for name, array in load_file(source_directory / "model.safetensors").items()}
    graph = _GraphBuilder(weights, config.get("layer_norm_eps", 1e-12))
    embeddings = graph.add_embedding_lookup("word", "ids")
    if config["model_type"] == "distilbert":
        layer_count, head_count = config["n_layers"], config["n_heads"]
    else:
        layer_count, head_count = config["num_hidden_layers"], config["num_attention_heads"]
        embeddings = graph.add_node("Add", embeddings, graph.add_embedding_lookup("token_type", "types"))
    x = graph.add_residual_layer_norm("embeddings", embeddings, graph.add_embedding_lookup("position", "positions"))
    for layer in range(layer_count):
        x = graph.add_encoder_layer(f"encoder.layer.{layer}", x, head_count)
    if head == "pair":
        first_token = graph.add_node("Gather", x, graph.add_constant(np.zeros(1, np.int64)), axis=1)
        x = graph.add_node("Tanh", graph.add_float_linear("pooler.dense", first_token))
    if head != "none":
        x = graph.add_float_linear("classifier", x)
    _save_graph(graph, x, output_directory)
    for name in ("config.json", "tokenizer.json"):
        shutil.copyfile(source_directory / name, output_directory / name)


def _to_bert_name(name: str) -> str:
    name = re.sub(r"^(distil)?bert\.", "", name)
    for distilbert_name, bert_name in _DISTILBERT_TO_BERT_NAMES.items():
        name = name.replace(distilbert_name, bert_name)
    return name


def _save_graph(graph: _GraphBuilder, output: str, output_directory: Path) -> None:
    """Write `model.onnx`, with the large tensors in `weights.bin`, aligned for memory mapping."""
    with (output_directory / "weights.bin").open("wb") as file:
        for tensor in graph.constants:
            if len(tensor.raw_data) >= _ALIGNMENT_BYTES:
                file.write(bytes(-file.tell() % _ALIGNMENT_BYTES))
                onnx.external_data_helper.set_external_data(tensor, "weights.bin", file.tell(), len(tensor.raw_data))
                file.write(tensor.raw_data)
                tensor.ClearField("raw_data")
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT32, ["batch", "tokens"])
        for name in ("ids", "types", "positions")
    ]
    outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "bert", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", 23), helper.make_opsetid(_FUSED_OPERATOR_DOMAIN, 1)],
        ir_version=10,
    )
    (output_directory / "model.onnx").write_bytes(model.SerializeToString())
