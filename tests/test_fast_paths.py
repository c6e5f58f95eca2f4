"""The ways in which IDNet+ saves time give what the plain ways give."""

import contextlib

import pytest
import torch
from mmdet.apis import init_detector
from mmengine.config import Config
from mmengine.structures import InstanceData
from small_zoo import first_images
from tiny import random_boxes, sample
from torch.utils._python_dispatch import TorchDispatchMode

from mmdet_idnet import config_path
from mmdet_idnet.models import SecondLookLoss, SecondLookRIN, candidates, pooling
from mmdet_idnet.models.detector import Phase
from mmdet_idnet.models.families import base
from mmdet_idnet.models.features import Features, Shape
from mmdet_idnet.models.losses import targets
from mmdet_idnet.models.parity import agreement
from mmdet_idnet.models.selection import HeadSettings


@pytest.fixture
def model(trained):
    return init_detector(*trained, device='cpu', palette='random')


@torch.no_grad()
def detect(model):
    return InstanceData.cat([x.pred_instances for x in model.test_step(first_images(model.cfg))])


def test_fast_cpu_changes_only_rounding_and_leaves_the_users_nms_alone(model, monkeypatch):
    layouts, pooled, pool = [], [], pooling._pool
    model.backbone.register_forward_hook(lambda _, x, __: layouts.append(x[0].is_contiguous()))
    monkeypatch.setattr(pooling, '_pool', lambda *arguments: pooled.append(pool(*arguments)))
    with model.head.edited(nms=model.head.test_cfg.stock_nms):
        detect(model)
    with model.head.edited(fast_cpu=False):
        plain = detect(model)
    assert layouts == [True, True] and not pooled and len(plain)
    assert agreement(detect(model), plain) > 0.95
    assert not layouts[-1] and pooled


@pytest.mark.parametrize(
    'layer',
    [
        lambda x: x.view(len(x), -1).view(x.shape),
        lambda x: x.as_strided(x.shape, x.contiguous().stride()),
    ],
    ids=['fails', 'misreads'],
)
def test_a_backbone_that_needs_the_usual_layout_keeps_it(model, layer):
    model.backbone.conv1.register_forward_hook(lambda _, __, output: layer(output))
    with model.head.edited(fast_cpu=False):
        plain = detect(model)
    assert len(plain) and agreement(detect(model), plain) > 0.95


def shipped_rin():
    settings = Config.fromfile(config_path('_base_/idnet-plus.py')).idnet_plus_head.rin
    del settings['type']
    return SecondLookRIN(Features([Shape(4, 8)], Shape(3, 4)), 2, **settings).eval()


def inputs(rin, sizes, device='cpu'):
    """Some of the boxes reach over each edge of the image."""
    settings, images = HeadSettings(dict(nms=dict(iou_threshold=0.5)), 'test_cfg'), []
    for size in sizes:
        boxes, labels = random_boxes(size, 90) - 25, torch.randint(2, (size,))
        found = InstanceData(bboxes=boxes, scores=torch.rand(size), labels=labels)
        images.append(rin.gather(candidates.from_unsuppressed(found), settings).to(device))
    maps = (torch.randn(len(sizes), *shape).to(device) for shape in ((4, 8, 9), (3, 16, 18)))
    return Features([next(maps)], next(maps)), images


@pytest.mark.parametrize('sizes', [(30, 0, 20), (600, 500)])  # the larger is summed in strips
@torch.no_grad()
def test_each_image_of_a_batch_is_seen_as_it_is_alone(sizes):
    rin = shipped_rin()
    features, images = inputs(rin, sizes)
    for index, together in enumerate(map(rin.spread, rin(features, images, []))):
        (alone,) = map(rin.spread, rin(features.of_image(index), [images[index]], []))
        torch.testing.assert_close(dict(together.items()), dict(alone.items()), atol=1e-3, rtol=0)


def test_an_image_with_no_candidates_needs_no_maps():
    rin = shipped_rin()
    rin.maps_of = None
    (seen,) = rin(*inputs(rin, [0]), [])
    assert seen.embeddings.shape == (0, 16) and seen.bboxes.shape == (0, 4)


def truths(counts):
    return [
        targets.Targets(
            random_boxes(count, 70), torch.randint(2, (count,)), random_boxes(count % 2)
        )
        for count in counts
    ]


def test_a_batchs_losses_and_gradient_are_the_means_of_its_images():
    rin, loss = shipped_rin(), SecondLookLoss(iou_power=2)
    (features, images), truth = inputs(rin, (128, 0, 60, 100)), truths((41, 3, 0, 60))
    together = loss(rin.for_loss(features, images, []), truth, 100)
    alone = [
        loss(rin.for_loss(features.of_image(index), [image], []), [truth[index]], 100)
        for index, image in enumerate(images)
    ]
    means = {key: sum(image[key] for image in alone) / len(alone) for key in together}
    assert min(means.values()) > 0.01
    torch.testing.assert_close(together, means, atol=1e-4, rtol=1e-4)
    ours, expected = (
        torch.autograd.grad(sum(side.values()), list(rin.parameters()))
        for side in (together, means)
    )
    torch.testing.assert_close(ours, expected, atol=2e-3, rtol=0.01)


def test_a_training_step_on_a_device_waits_once_and_has_no_loop_over_images(monkeypatch):
    """The meta device has no values, so reading one fails, as does mixing it with the CPU."""
    operators, fetched = [], []

    class Listing(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            result = operator(*args, **kwargs or {})
            operators.extend([operator] * (torch.is_tensor(result) and result.is_meta))
            return result

    def fetch(images, _):
        table = candidates._packed(images)
        fetched.append(len(table))
        return candidates._unpacked(torch.ones(table.shape), images)

    def count(sizes):
        (features, images), truth = inputs(rin, sizes, 'meta'), truths([5] * len(sizes))
        operators.clear()
        with Listing():
            assert sum(loss(rin.for_loss(features, images, []), truth, 100).values()).is_meta
        return len(operators)

    rin, loss = shipped_rin().to('meta'), SecondLookLoss()
    monkeypatch.setattr(torch, 'autocast', lambda *_, **__: contextlib.nullcontext())
    monkeypatch.setattr('mmdet_idnet.models.losses.selection.moved', fetch)
    assert count([600, 500]) == count([600, 500, 0, 300, 20, 40]) > 500
    assert fetched == [2, 6]


def test_whether_the_rin_is_trained_is_read_again_after_any_change(model):
    rin, state = model.head.rin, {k: v.clone() for k, v in model.state_dict().items()}
    assert rin.is_trained
    rin.trained.fill_(False)
    assert not rin.is_trained
    model.load_state_dict(state)
    assert rin.is_trained


@pytest.fixture
def transfers(monkeypatch):
    """A stand-in for a GPU: it packs as a transfer does, and lists each one."""
    asked = []

    def moved(images, device):
        asked.append((len(images), 'host' if isinstance(device, str) else 'device'))
        return candidates._unpacked(candidates._packed(images), images)

    def start():
        for module in (base, targets):
            monkeypatch.setattr(module, 'moved', moved)
        return asked

    return start


def test_a_batch_of_any_size_asks_for_the_host_twice(model, transfers):
    expected, asked = detect(model), transfers()
    torch.testing.assert_close(dict(detect(model).items()), dict(expected.items()), atol=0, rtol=0)
    # The third finds them there already.
    assert asked == [(6, place) for place in ('host', 'device', 'host', 'host', 'device')]


def test_a_training_step_moves_its_targets_and_candidates_whole_and_has_the_same_gradient(
    model, transfers
):
    model.set_phase(Phase.RIN)
    images = model.data_preprocessor(first_images(model.cfg))['inputs'][:3]
    samples = [sample(random_boxes(count), ignored=random_boxes(1)) for count in (9, 0, 5)]
    for image in samples:
        image.set_metainfo(dict(batch_input_shape=(128, 128)))

    def gradient():
        torch.manual_seed(0)
        loss = sum(model.loss(images, samples).values())
        return torch.autograd.grad(loss, list(model.head.rin.parameters()))

    expected, asked = gradient(), transfers()
    torch.testing.assert_close(gradient(), expected)
    assert asked == [(3, place) for place in ('host', 'host', 'device')]
