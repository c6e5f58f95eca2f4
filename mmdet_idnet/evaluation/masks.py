"""Mask AP of a model with a given selection."""

import torch
from mmdet.structures.mask import encode_mask_results
from mmengine.dataset import pseudo_collate

from ..datasets.pipelines import nested_dicts
from ..errors import InputError
from ..models import IDNet
from .mask_ap import mask_ap
from .methods import Setting
from .splits import Split


def scores_masks(evaluator_cfg: object) -> bool:
    return any('segm' in (part.get('metric') or ()) for part in nested_dicts(evaluator_cfg))


@torch.no_grad()
def mask_ap_with(model: IDNet, split: Split, setting: Setting) -> float:
    """Masks are made from the picks, so each selection takes a pass of the whole model."""
    found, selection, stock_nms = [], setting.selection, model.head.settings.stock.nms
    edited = model.head.edited(nms=selection.nms, with_rin=selection.with_rin, stock_nms=stock_nms)
    with edited, model.with_proposals(setting.proposals):
        for position in range(len(split.indices)):
            (sample,) = model.test_step(pseudo_collate([split.sample(position)]))
            results = sample.pred_instances.cpu()
            if 'masks' not in results:
                raise InputError("The evaluator's metric has 'segm', but the model makes no masks")
            masks = encode_mask_results(results.masks.numpy())
            found.append((masks, results.scores.numpy(), results.labels.numpy()))
    return mask_ap(split, found)
