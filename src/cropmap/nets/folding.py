"""Folds each batch norm into the convolution before it, in any network."""

from collections import Counter
from typing import Any

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_weights


def fold_batch_norms(network: nn.Module, example: torch.Tensor) -> None:
    """The network can no longer be trained afterwards. The graph of one example shows which layers belong together."""
    network.eval()
    convolution_of_node: dict[object, nn.Conv2d] = {}
    input_node_of_norm: dict[nn.Module, object] = {}

    def note_output(convolution: Any, inputs: object, output: torch.Tensor) -> None:
        convolution_of_node[output.grad_fn] = convolution

    def note_input(norm: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        input_node_of_norm[norm] = inputs[0].grad_fn

    hooks = []
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            hooks.append(layer.register_forward_hook(note_output))
        elif isinstance(layer, nn.BatchNorm2d):
            hooks.append(layer.register_forward_pre_hook(note_input))
    uses = _count_uses(network(example).grad_fn)
    for hook in hooks:
        hook.remove()

    names = {layer: name for name, layer in network.named_modules()}
    for norm, node in input_node_of_norm.items():
        # A convolution whose output also goes to a shortcut must keep it unchanged.
        if node in convolution_of_node and uses[node] == 1:
            _fold(norm, into=convolution_of_node[node])
            # timm's norm layers hold the activation that follows them.
            network.set_submodule(names[norm], getattr(norm, "act", nn.Identity()))


def _fold(norm: Any, into: nn.Conv2d) -> None:
    into.weight, into.bias = fuse_conv_bn_weights(
        conv_w=into.weight,
        conv_b=into.bias,
        bn_rm=norm.running_mean,
        bn_rv=norm.running_var,
        bn_eps=norm.eps,
        bn_w=norm.weight,
        bn_b=norm.bias,
    )


def _count_uses(output_node: torch.autograd.graph.Node) -> Counter[object]:
    """How many operations take each node of the graph as an input."""
    uses: Counter[object] = Counter()
    waiting = [output_node]
    while waiting:
        for node, _ in waiting.pop().next_functions:
            uses[node] += 1
            if node and uses[node] == 1:
                waiting.append(node)
    return uses
