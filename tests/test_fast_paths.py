"""The ways in which IDNet+ saves time give what the plain ways give."""

import contextlib

import pytest
import torch
from mmdet.apis import init_detector
from mmengine.config import Config
from mmengine.structures import InstanceData
from small_zoo import first_images
from tiny import random_boxes, sample

from mmdet_idnet import config_path
from mmdet_idnet.models import SecondLookRIN, candidates, pooling
from mmdet_idnet.models.detector import Phase
from mmdet_idnet.models.families import base
from mmdet_idnet.models.features import Features, Shape
from mmdet_idnet.models.losses import targets
from mmdet_idnet.models.losses.dense import dense_loss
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
    for index, together in enumerate(rin(features, images, [])):
        (alone,) = rin(features.of_image(index), [images[index]], [])
        torch.testing.assert_close(dict(together.items()), dict(alone.items()), atol=1e-3, rtol=0)


def test_an_image_with_no_candidates_needs_no_maps():
    rin = shipped_rin()
    rin.maps_of = None
    (seen,) = rin(*inputs(rin, [0]), [])
    assert seen.embeddings.shape == (0, 16) and seen.bboxes.shape == (0, 4)


def test_the_second_look_and_its_dense_loss_never_wait_for_the_device(monkeypatch):
    """The meta device has no values, so reading one fails, as does mixing it with the CPU."""
    monkeypatch.setattr(torch, 'autocast', lambda *_, **__: contextlib.nullcontext())
    rin = shipped_rin()
    outputs = rin.to('meta').for_loss(*inputs(rin, [600, 500], 'meta'), [])
    truth = targets.Targets(random_boxes(3), torch.tensor([0, 1, 1]), random_boxes(0))
    assert outputs[1].embeddings.is_meta and dense_loss(outputs[1].dense[0], truth).is_meta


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


def test_a_training_step_asks_for_the_host_thrice_and_has_the_same_gradient(model, transfers):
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
    assert asked == [(3, place) for place in ('host', 'host', 'device', 'host')]
