"""Folds each batch norm into the convolution before it, in any network."""

from collections import Counter

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_weights


def fold_batch_norms(network: nn.Module, example: torch.Tensor) -> None:
    """For a network that will no longer be trained. The graph of one example shows which layers belong together."""
    made_by: dict[object, nn.Conv2d] = {}
    fed_by: dict[str, object] = {}
    hooks = []
    for name, layer in network.eval().named_modules():
        if isinstance(layer, nn.Conv2d):
            hooks.append(layer.register_forward_hook(lambda own, _, output: made_by.update({output.grad_fn: own})))
        elif isinstance(layer, nn.BatchNorm2d):
            hooks.append(
                layer.register_forward_pre_hook(lambda _, inputs, n=name: fed_by.update({n: inputs[0].grad_fn}))
            )
    uses = _uses(network(example).grad_fn)
    for hook in hooks:
        hook.remove()
    for name, node in fed_by.items():
        # A convolution whose output also goes to a shortcut must keep it unchanged.
        if (conv := made_by.get(node)) and uses[node] == 1:
            norm = network.get_submodule(name)
            assert isinstance(norm, nn.BatchNorm2d)
            statistics = norm.running_mean, norm.running_var, norm.eps
            conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics, norm.weight, norm.bias)  # type: ignore[arg-type]
            # timm's norm layers hold the activation that follows them.
            network.set_submodule(name, getattr(norm, "act", nn.Identity()))


def _uses(last: torch.autograd.graph.Node) -> Counter[object]:
    uses: Counter[object] = Counter()
    waiting = [last]
    while waiting:
        for node, _ in waiting.pop().next_functions:
            uses[node] += 1
            if node and uses[node] == 1:
                waiting.append(node)
    return uses
