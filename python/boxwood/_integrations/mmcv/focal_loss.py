"""mmcv's focal losses, in plain torch. mmdet calls them only for CUDA tensors.

With z the logit for the target's class and minus the logit for every other, the sigmoid one is
`-factor * sigmoid(-z) ** gamma * log(sigmoid(z))`. mmdet's background is a target that is no class.
"""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from boxwood._integrations.boxes import widened


def _signs_and_factors(input: Tensor, target: Tensor, weight: Tensor, alpha: float) -> tuple[Tensor, Tensor]:
    is_target = target[:, None] == torch.arange(input.shape[1], device=input.device)
    ones = widened(input.new_ones(()))
    factors = torch.where(is_target, alpha * ones, (1 - alpha) * ones)
    if weight.numel():
        # A row has the weight of its target. For the background, mmcv reads past the end of `weight`.
        factors *= torch.where(is_target, weight, 0).sum(1, keepdim=True) + ~is_target.any(1, keepdim=True)
    return torch.where(is_target, ones, -ones), factors


def sigmoid_focal_loss_forward(
    input: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    signs, factors = _signs_and_factors(input, target, weight, alpha)
    z = signs * input
    output.copy_(-factors * torch.sigmoid(-z) ** gamma * logsigmoid(z))


def sigmoid_focal_loss_backward(
    input: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    """The derivative of each element's loss. mmcv multiplies it by the gradient of the output."""
    signs, factors = _signs_and_factors(input, target, weight, alpha)
    z = signs * input
    miss = torch.sigmoid(-z)
    grad_input.copy_(signs * factors * miss**gamma * (gamma * torch.sigmoid(z) * logsigmoid(z) - miss))


def _of_targets(softmax: Tensor, target: Tensor, weight: Tensor, alpha: float) -> tuple[Tensor, Tensor]:
    """Each row's probability of its target, and its factor. That is 0 for a negative target."""
    chosen = target.clamp(min=0)
    probabilities = widened(softmax.gather(1, chosen[:, None])[:, 0]).clamp(min=torch.finfo(torch.float32).tiny)
    factors = alpha * (target >= 0).to(probabilities.dtype)
    return probabilities, factors * weight[chosen] if weight.numel() else factors


def softmax_focal_loss_forward(
    softmax: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    hit, factors = _of_targets(softmax, target, weight, alpha)
    output.copy_(-factors * (1 - hit) ** gamma * hit.log())


def softmax_focal_loss_backward(
    softmax: Tensor, target: Tensor, weight: Tensor, buff: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    """The derivative of each row's loss by its logits."""
    hit, factors = _of_targets(softmax, target, weight, alpha)
    # The quotient tends to -1 as the probability tends to 1.
    by_log = factors * (1 - hit) ** gamma * (gamma * hit * torch.where(hit < 1, hit.log() / (1 - hit), -1) - 1)
    is_target = target[:, None] == torch.arange(softmax.shape[1], device=softmax.device)
    grad_input.copy_(by_log[:, None] * (is_target.to(hit.dtype) - softmax))
