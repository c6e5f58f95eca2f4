"""The selectors beside mmcv's NMS and Soft-NMS: tensors in, tensors out, 100 picks."""

import tracemalloc
from collections.abc import Sequence

import torch
from mmcv.ops import batched_nms
from mmengine.config import Config
from mmengine.structures import InstanceData

from ..dpp import idpp
from ..models.candidates import updated
from ..models.conversion import settings_of
from ..models.post_processes import build_post_process
from ..zoo import config_path
from .timing import race, row


def clustered(count: int, num_classes: int, seed: int = 0) -> InstanceData:
    """Candidates in clusters of about 20, at the density of a crowded pen."""
    rng = torch.Generator().manual_seed(seed)
    objects = max(count // 20, 1)
    owner = torch.randint(objects, (count,), generator=rng)
    centres = torch.rand(objects, 2, generator=rng) * 70 * objects**0.5
    sides = 40 + 50 * torch.rand(objects, 2, generator=rng)
    boxes = torch.cat([centres, centres + sides], 1)[owner]
    boxes += 0.2 * sides[owner].repeat(1, 2) * (2 * torch.rand(count, 4, generator=rng) - 1)
    return InstanceData(
        bboxes=boxes + 20,
        scores=0.01 + 0.99 * torch.rand(count, generator=rng) ** 2,
        labels=torch.randint(num_classes, (objects,), generator=rng)[owner],
        priors=boxes,
        rows=torch.arange(count),
    )


def _embedded(candidates: InstanceData, size: int) -> InstanceData:
    """Stand-ins for a RIN's output: smooth in the box, so that near copies look alike."""
    rng = torch.Generator().manual_seed(0)
    waves = candidates.bboxes.cpu() @ torch.randn(4, size, generator=rng) / 30
    phases = 2 * torch.pi * torch.rand(size, generator=rng)
    return updated(candidates, embeddings=(waves + phases).cos().to(candidates.bboxes.device))


def _product(image: InstanceData) -> object:
    return idpp(image.bboxes, image.scores, image.labels, image.embeddings)


def _nms(image: InstanceData, kind: str = 'nms') -> object:
    return batched_nms(image.bboxes, image.scores, image.labels, dict(type=kind, iou_threshold=0.5))


def per_image_rows(images: Sequence[InstanceData], source: str, rounds: int) -> list[list[str]]:
    paper = settings_of(Config.fromfile(config_path('idnet_vgg16_voc07.py')).model).nms
    idnet, ldpp = build_post_process(paper), build_post_process(dict(type='LDPP'))
    rivals = {
        'product kernel, 32-d': lambda pair: _product(pair[0]),
        "paper's IDPP, 256-d": lambda pair: idnet(pair[1], 100),
        'LDPP': lambda pair: ldpp(pair[0], 100),
        'NMS': lambda pair: _nms(pair[0]),
        'Soft-NMS': lambda pair: _nms(pair[0], 'soft_nms'),
    }
    times = race(
        rivals, [(_embedded(image, 32), _embedded(image, 256)) for image in images], rounds
    )
    case = f'{sum(map(len, images)) // len(images)} {source} candidates'
    return [row(f'{case}, {name}', times, name, 'Soft-NMS') for name in list(rivals)[:3]]


def scaling_rows(rounds: int) -> list[list[str]]:
    rows = []
    for classes in (1, 80):
        image = _embedded(clustered(10_000, classes), 32)
        times = race(dict(ours=_product, NMS=_nms), [image], rounds)
        rows.append(row(f'10,000 clustered candidates, {classes} class(es)', times, 'ours', 'NMS'))
    small, large = (_embedded(clustered(count, 1), 32) for count in (10_000, 100_000))
    for name, flat in (('', False), (', equal scores', True)):  # equal scores defeat the shortlist
        if flat:
            small, large = (
                updated(image, scores=torch.ones(len(image))) for image in (small, large)
            )
        times = race(
            {'ours': lambda p: _product(p[1]), '10,000': lambda p: _product(p[0])},
            [(small, large)],
            rounds,
        )
        tracemalloc.start()
        _product(large)
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        rows.append(
            row(f'100,000 candidates{name}: {megabytes:.0f} MB extra', times, 'ours', '10,000')
        )
    return rows
