import mmcv
import numpy as np
import pytest
import torch
from mmcv.ops import roi_align
from mmdet.apis import DetInferencer, inference_detector, init_detector
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.structures import InstanceData
from tiny import as_paper, build, random_boxes, sample
from torch import nn

from mmdet_idnet.models import LDPP, RIN, candidates
from mmdet_idnet.models.detector import Phase
from mmdet_idnet.models.families import base
from mmdet_idnet.models.families.roi import roi_candidates
from mmdet_idnet.models.features import Features, Shape
from mmdet_idnet.models.post_processes import build_post_process
from mmdet_idnet.models.rins import neighbours
from mmdet_idnet.models.rins.crops import crop


@pytest.fixture
def image(scenes):
    return mmcv.imread(scenes / 'images' / 'train_00001.png')


def detect(config, checkpoint, image, **test_cfg):
    cfg = Config.fromfile(config)
    cfg.model.test_cfg.rcnn.update({k: v for k, v in test_cfg.items() if k != 'nms'})
    cfg.model.test_cfg.rcnn.nms = test_cfg.get('nms', cfg.model.test_cfg.rcnn.nms)
    cfg.test_dataloader.dataset.pipeline[1] = dict(type='Resize', scale=(150, 141))
    return inference_detector(init_detector(cfg, checkpoint, device='cpu'), image).pred_instances


def assert_same(a, b, **tolerance):
    assert len(a) > 0
    for key in ('bboxes', 'scores', 'labels'):
        torch.testing.assert_close(a[key], b[key], **(tolerance or dict(atol=0, rtol=0)))


def test_the_rin_has_the_layers_of_table_5():
    rin = RIN(Features((), Shape(64, 4)), num_classes=20)
    convs = [tuple(m.weight.shape) for m in rin.convs if isinstance(m, nn.Conv2d)]
    widths = [(64, 64), (64, 64), (128, 64), *[(128, 128)] * 4]
    assert convs == [(*pair, 3, 3) for pair in widths]
    block = [nn.Conv2d, nn.BatchNorm2d, nn.ReLU]
    assert [type(m) for m in rin.convs] == [*block * 4, nn.MaxPool2d, *block * 3]
    fcs = [(m.in_features, m.out_features) for m in (rin.fc1, rin.fc2, rin.fc3)]
    assert fcs == [(15**2 * 128, 1000), (1000 + 4 + 20, 1000), (1000, 256)]


def test_a_crop_is_roi_align_with_one_sample_a_bin():
    feature_map, boxes = torch.randn(3, 20, 30), 8 + random_boxes(6)
    rois = torch.nn.functional.pad(boxes, (1, 0))
    expected = roi_align(feature_map[None], rois, 5, 1 / 8, 1, 'avg', True).flatten(2).mT
    torch.testing.assert_close(
        crop(feature_map[None], boxes, None, 8, 5), expected, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize('traced', [False, True])
def test_a_crop_has_the_samples_and_the_gradient_of_grid_sample(monkeypatch, traced):
    maps, images = torch.randn(2, 3, 20, 30, requires_grad=True), torch.randint(2, (40,))
    boxes = random_boxes(40, 300) - 40  # some reach over each edge, and some lie outside
    shares = torch.cartesian_prod(*[torch.linspace(0.02, 0.98, 5)] * 2).flip(1)
    points = torch.lerp(boxes[:, None, :2], boxes[:, None, 2:], shares) / torch.tensor([120, 80])
    expected = torch.nn.functional.grid_sample(
        maps[images], points[:, None] - 1, align_corners=False
    )
    monkeypatch.setattr(torch.jit, 'is_tracing', lambda: traced)
    weights, results = torch.randn(40, 25, 3), []
    for samples in (crop(maps, boxes, images, 8, 5, 1.2), expected[:, :, 0].mT):
        results.append([samples, *torch.autograd.grad((samples * weights).sum(), maps)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=0)


def test_gaussian_soft_nms_passes_on_no_box_without_a_score():
    boxes = torch.tensor([[5.0, 64, 30, 64], [8, 64, 40, 64], [0, 0, 9, 9], [20, 0, 29, 9]])
    scores, labels = torch.tensor([0.7, 0.6, 0.5, 0.4]), torch.zeros(4).long()
    soft_nms = build_post_process(dict(type='soft_nms', method='gaussian'))
    kept, new = soft_nms(InstanceData(bboxes=boxes, scores=scores, labels=labels), 3)
    assert kept.tolist() == [0, 2, 3] and new.tolist() == pytest.approx([0.7, 0.5, 0.4])


def test_the_cap_on_candidates_loses_nothing_that_the_stock_detector_finds(cfg):
    """Five near copies of one object fill the cap. Two other objects score 0.06 and 0.04."""
    cfg.model.test_cfg.rcnn.update(max_candidates=3, score_thr=0.01)
    shifts = torch.tensor([0.0, 1, 2, 3, 4, 100, 200])[:, None]
    candidates = InstanceData(
        bboxes=torch.tensor([0.0, 0, 50, 50]) + shifts,
        scores=torch.tensor([0.9, 0.8, 0.7, 0.6, 0.5, 0.06, 0.04]),
        labels=torch.zeros(7).long(),
        rows=torch.arange(7),
    )
    assert build(cfg).head.settings.shortlist(candidates).rows.tolist() == [0, 1, 2, 5]


def test_a_neck_whose_op_only_cuda_has_can_be_built_around(cfg):
    cfg.model.backbone.out_indices = (0, 1)
    cfg.model.neck = dict(type='FPN_CARAFE', in_channels=[24, 48], out_channels=32, num_outs=2)
    cfg.model.roi_head.bbox_roi_extractor.featmap_strides = [4, 8]
    shapes = build(cfg).shapes
    assert shapes.neck == ((32, 4), (32, 8))
    assert shapes.stem == (24, 4) and shapes.backbone == ((24, 4), (48, 8))


def test_lddp_reads_a_seesaw_classifier_as_its_scores(cfg):
    """Seesaw has C + 2 logits. With all of them 0, each class scores 1/6 and background 1/2."""
    head = as_paper(cfg).model.roi_head
    head.loss_score, losses = dict(type='LDDPLoss'), []
    shared = {key: value for key, value in build(cfg).state_dict().items() if 'fc_cls' not in key}
    for loss_cls, bias in (
        (dict(type='SeesawLoss', num_classes=3), [0.0] * 5),
        (dict(type='CrossEntropyLoss'), [0, 0, 0, np.log(3)]),
    ):
        head.bbox_head.loss_cls = loss_cls
        model = build(cfg)
        model.load_state_dict(shared, strict=False)
        model.roi_head.bbox_head.fc_cls.weight.data.zero_()
        model.roi_head.bbox_head.fc_cls.bias.data = torch.tensor(bias).float()
        model.set_phase(Phase.SCORE_LOSS)
        torch.manual_seed(1)
        found = model.loss(torch.randn(1, 3, 128, 128), [sample(random_boxes(3, 80))])
        losses.append(found['loss_lddp'].item())
    assert losses[0] == pytest.approx(losses[1], rel=1e-4) and losses[0] != 0


def test_neighbours_in_strips_equal_neighbours_all_at_once(monkeypatch):
    arguments = (
        torch.randn(300, 5),
        random_boxes(300, 200),
        torch.rand(300),
        torch.randint(2, (300,)),
    )
    whole = neighbours.summarize(*arguments)
    monkeypatch.setattr(neighbours, '_BLOCK', 64)
    torch.testing.assert_close(neighbours.summarize(*arguments), whole, atol=1e-3, rtol=0)


@pytest.mark.parametrize('kind', ['nms', 'soft_nms'])
def test_with_nms_selected_the_boxes_are_the_stock_detectors(trained, stock, image, kind):
    settings = dict(nms=dict(type=kind, iou_threshold=0.4), score_thr=0.1, max_per_img=20)
    assert_same(detect(*trained, image, **settings), detect(*stock, image, **settings))


def test_a_stock_checkpoint_falls_back_to_nms_with_a_warning(trained, stock, image, monkeypatch):
    logged = []
    monkeypatch.setattr(base, 'notice', logged.append)
    assert_same(detect(trained[0], stock[1], image), detect(*stock, image))
    assert len(logged) == 1 and 'RIN is untrained' in logged[0]
    detect(*trained, image)
    assert len(logged) == 1


def test_the_checkpoint_of_another_rin_is_refused(cfg, trained):
    with pytest.raises(ValueError, match="RIN is not the config's RIN"):
        init_detector(as_paper(cfg), trained[1], device='cpu')


def test_the_second_look_can_precede_nms_and_max_per_img_caps(trained, image):
    nms = dict(type='nms', iou_threshold=0.5)
    first, second = (
        detect(*trained, image, nms=nms),
        detect(*trained, image, nms=nms, with_rin=True),
    )
    assert first.scores[0] != second.scores[0]
    found = detect(*trained, image, max_per_img=3)
    assert len(found) == 3 and (found.scores.diff() <= 0).all() and 0 <= found.scores[2] <= 1


def test_results_are_in_the_original_images_coordinates(trained, image):
    large = mmcv.imresize(image, (512, 256), interpolation='nearest')
    cfg = Config.fromfile(trained[0])
    cfg.test_dataloader.dataset.pipeline[1] = dict(
        type='Resize', scale=(128, 128), interpolation='nearest'
    )
    small, scaled = inference_detector(init_detector(cfg, trained[1], device='cpu'), [image, large])
    expected = small.pred_instances.bboxes * torch.tensor([4, 2, 4, 2])
    torch.testing.assert_close(scaled.pred_instances.bboxes, expected)


def test_an_edit_of_test_cfg_on_a_built_model_takes_effect(trained, stock, image):
    model = init_detector(*trained, device='cpu')
    inference_detector(model, image)
    model.test_cfg.rcnn.nms = dict(type='nms', iou_threshold=0.5)
    expected = inference_detector(init_detector(*stock, device='cpu'), image)
    assert_same(inference_detector(model, image).pred_instances, expected.pred_instances)


@pytest.mark.parametrize(
    'change, message',
    [
        ({'score_threshold': 0.1}, "no setting 'score_threshold'"),
        ({'nms.iou_threshold': 0.5}, "'IDPP' has no setting 'iou_threshold'.*_delete_"),
        ({'nms.type': 'soft_nms'}, "'soft_nms' has no setting .*'gamma'"),
        ({'nms.type': 'DPP'}, 'is unknown'),
        ({'nms.gamma': 0}, 'gamma must be'),
        ({'with_rin': False}, 'IDPP needs the RIN'),
        ({'max_candidates': 10**6}, 'max_candidates must be'),
    ],
)
def test_a_wrong_test_setting_is_an_error_at_build_time(cfg, change, message):
    cfg.merge_from_dict({f'model.test_cfg.rcnn.{key}': value for key, value in change.items()})
    with pytest.raises(ValueError, match=message):
        build(cfg)


def test_the_inferencer_needs_only_the_checkpoint_and_batches_agree(trained, scenes):
    paths = sorted(map(str, (scenes / 'images').glob('train_*')))[:3]
    inferencer = DetInferencer(weights=trained[1], device='cpu', show_progress=False)
    together = inferencer(paths, batch_size=3, return_datasamples=True)['predictions']
    for one, batched in zip(
        inference_detector(init_detector(*trained, device='cpu'), paths), together
    ):
        assert_same(one.pred_instances[:5], batched.pred_instances[:5], atol=1e-3, rtol=0)


@pytest.mark.parametrize('shape', [(64, 64), (64, 64, 4), (1, 1, 3), (3, 900, 3), (3000, 4000, 3)])
def test_grey_rgba_tiny_and_huge_images_work(trained, shape, tmp_path):
    mmcv.imwrite(np.random.randint(0, 255, shape, np.uint8), str(tmp_path / 'a.png'))
    found = detect(*trained, str(tmp_path / 'a.png'), score_thr=0.0)
    assert len(found) and found.scores.isfinite().all()
    assert (found.bboxes >= 0).all() and (
        found.bboxes <= torch.tensor(shape[1::-1] * 2) + 0.01
    ).all()


@pytest.mark.parametrize('paper', [False, True])
@pytest.mark.parametrize('key, value', [('rcnn.score_thr', 1.0), ('rpn.min_bbox_size', 1000)])
def test_no_candidates_or_no_proposals_give_an_empty_result(cfg, paper, key, value):
    cfg = as_paper(cfg) if paper else cfg
    cfg.merge_from_dict({f'model.test_cfg.{key}': value})
    model = build(cfg)
    model.set_phase(Phase.RIN)
    losses = model.loss(torch.randn(1, 3, 128, 128), [sample(torch.zeros(0, 4))])
    sum(losses.values()).backward()
    assert (losses.pop('loss_dense', 0) > 0) != paper and sum(losses.values()) == 0
    results = model.eval().predict(
        torch.randn(2, 3, 128, 128), [sample(torch.zeros(0, 4)) for _ in 'ab']
    )
    assert [tuple(result.pred_instances.bboxes.shape) for result in results] == [(0, 4)] * 2


TRUTHS = {
    'none': lambda: sample(torch.zeros(0, 4)),
    'identical and empty': lambda: sample(torch.tensor([[9.0, 9, 50, 50]] * 2 + [[5, 5, 5, 5]])),
    'all ignored': lambda: sample(torch.zeros(0, 4), ignored=torch.tensor([[0.0, 0, 128, 128]])),
    '200 objects': lambda: sample(random_boxes(200, 88), torch.randint(3, (200,))),
}


@pytest.mark.parametrize('method', ['plus', 'paper', 'lddp'])
@pytest.mark.parametrize('mixed', [False, True])
def test_every_phase_has_finite_gradients_on_odd_images(cfg, method, mixed):
    if method != 'plus':
        as_paper(cfg)
    if method == 'lddp':
        cfg.model.roi_head.loss_score = dict(type='LDDPLoss')
    model = build(cfg)
    model.init_weights()
    if mixed:  # mmcv's CPU ops take no bfloat16, where its CUDA ops take half precision
        keep_in_float(model.rpn_head, 'forward')
        keep_in_float(model.roi_head.bbox_roi_extractor, 'forward')
    for phase in (Phase.SCORE_LOSS, Phase.RIN):
        model.set_phase(phase)
        for make in list(TRUTHS.values())[3 * mixed :]:
            model.zero_grad(set_to_none=True)
            with torch.autocast('cpu', torch.bfloat16, enabled=mixed):
                losses = model.loss(torch.randn(1, 3, 128, 128), [make()])
            model.parse_losses(losses)[0].backward()
            reached = {name for name, p in model.named_parameters() if p.grad is not None}
            assert {name.startswith('roi_head.rin.') for name in reached} == {phase is Phase.RIN}
            assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


def keep_in_float(module, method):
    inner = getattr(module, method)

    def outer(maps, *rest):
        with torch.autocast('cpu', enabled=False):
            return inner([level.float() for level in maps], *rest)

    setattr(module, method, outer)


def test_score_thr_0_with_80_classes_gives_the_rin_a_bounded_number(cfg):
    cfg.merge_from_dict(
        {'model.roi_head.bbox_head.num_classes': 80, 'model.test_cfg.rcnn.score_thr': 0}
    )
    model, seen = build(cfg), []
    model.set_phase(Phase.RIN)
    model.roi_head.rin.register_forward_hook(lambda _, __, out: seen.append(len(out[0])))
    (result,) = model.eval().predict(torch.randn(1, 3, 128, 128), [sample(torch.zeros(0, 4))])
    assert seen == [250] and len(result.pred_instances) == 100


def test_the_stem_backbone_returns_the_stock_outputs_after_its_stem():
    settings = dict(depth=18, base_channels=8, stem_channels=8, out_indices=(1, 3))
    ours, stock = (MODELS.build(dict(settings, type=name)) for name in ('ResNetWithStem', 'ResNet'))
    stock.load_state_dict(ours.state_dict())
    x = torch.randn(1, 3, 64, 64)
    stem, *maps = ours(x)
    assert stem.shape == (1, 8, 16, 16)
    torch.testing.assert_close(tuple(maps), stock(x))


def test_ldpp_drops_look_alike_labels_and_all_but_a_rois_top_classes():
    box = torch.tensor([[0.0, 0, 10, 10]])
    scores = torch.tensor([[0.15, 0.4, 0.1, 0.3, 0.05]])
    outputs = InstanceData(priors=box, bboxes=box[:, None].expand(1, 4, 4), scores=scores)
    candidates, table = roi_candidates(outputs, 0), torch.eye(4)
    table[1, 3] = table[3, 1] = 0.95
    assert LDPP(top_classes=3)(candidates, 100)[0].tolist() == [1, 3, 0]
    assert LDPP(table.tolist(), top_classes=3)(candidates, 100)[0].tolist() == [1, 0]


@pytest.mark.parametrize('clip', [True, False])
def test_corrected_boxes_leave_the_image_only_if_the_box_head_allows_it(cfg, clip):
    cfg.model.roi_head.bbox_head.bbox_coder.clip_border = clip
    model = build(cfg)
    model.set_phase(Phase.RIN)
    model.roi_head.rin.readout.bias.data[1:5] = torch.tensor([-9.0, -9, 9, 9])
    (result,) = model.eval().predict(torch.randn(1, 3, 128, 128), [sample(torch.zeros(0, 4))])
    assert bool(result.pred_instances.bboxes.min() >= 0) is clip


@pytest.mark.parametrize('sizes', [(3, 0, 5), (0,)])
def test_a_batchs_candidates_survive_being_packed_for_one_transfer(sizes):
    images = [
        InstanceData(
            bboxes=torch.randn(n, 4),
            scores=torch.rand(n).half(),
            rows=torch.randint(2**31, (n,)),
            embeddings=torch.randn(n, 7),
        )
        for n in sizes
    ]
    for new, old in zip(candidates._unpacked(candidates._packed(images), images), images):
        torch.testing.assert_close(dict(new.items()), dict(old.items()), atol=0, rtol=0)
    assert [len(image) for image in candidates.moved(images, 'meta')] == list(sizes)
