"""Every family of the zoo, from its stock files to detections."""

import copy
import pickle
import re

import pytest
import torch
from mmdet.apis import DetInferencer, inference_detector
from mmdet.registry import MODELS
from mmdet.structures import TrackDataSample
from mmengine.config import Config
from small_zoo import WITH_MASKS, ZOO, first_images, retrofitted, small_config
from tiny import ROOT, assert_same_detections, build

from mmdet_idnet import InputError
from mmdet_idnet.checkpoints import read_checkpoint
from mmdet_idnet.models.candidates import updated
from mmdet_idnet.models.detector import Phase
from mmdet_idnet.workflows.recipe import retrofit_config


@pytest.fixture(params=ZOO)
def family(request, scenes):
    """A stock model, and the same one after a retrofit of two steps."""
    return retrofitted(request.param, scenes)


@torch.no_grad()
def detect(model, cfg):
    return [sample.pred_instances for sample in model.test_step(first_images(cfg))]


def test_a_retrofit_adds_only_a_rin_which_then_selects(family, scenes):
    old, new = family.stock.state_dict(), read_checkpoint(family.files[1])['state_dict']
    assert all(torch.equal(new[key], value) for key, value in old.items())
    assert all(key.startswith(family.ours.rin_prefix) for key in new.keys() - old.keys())

    found, before = detect(family.ours, family.cfg)[0], detect(family.stock, family.cfg)[0]
    assert set(found.keys()) == set(before.keys()) and len(found) > 0
    assert (found.scores.diff() <= 0).all() and 0 < found.scores[-1] and found.scores[0] <= 1
    assert not torch.equal(found.bboxes[0], before.bboxes[0])
    assert family.ours.head.rin.has_partners == (family.name != 'rtmdet-ins')
    if family.name in WITH_MASKS:
        assert found.masks.shape == (len(found), 128, 128)

    image = str(scenes / 'images/val_00001.png')
    alone = inference_detector(family.ours, image).pred_instances
    torch.testing.assert_close(alone.bboxes[:3], found.bboxes[:3], atol=0.01, rtol=0)
    inferencer = DetInferencer(weights=family.files[1], device='cpu', show_progress=False)
    (result,) = inferencer(image, return_datasamples=True)['predictions']
    assert_same_detections(result.pred_instances, alone)


def test_with_the_stock_nms_the_detections_are_the_stock_ones(family):
    head = family.ours.head
    with head.edited(nms=head.test_cfg.stock_nms):
        ours = detect(family.ours, family.cfg)
    for found, expected in zip(ours, detect(family.stock, family.cfg)):
        assert_same_detections(found, expected)


def test_a_copy_and_a_pickle_detect_the_same(family):
    (expected, _), ours = detect(family.ours, family.cfg), family.ours
    for twin in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert isinstance(twin, type(family.stock)) and twin.head is not ours.head
        assert_same_detections(detect(twin, family.cfg)[0], expected, atol=0)


def test_an_image_with_no_candidates_gives_the_stock_fields_and_no_rows(family):
    with family.ours.head.edited(score_thr=1.0):
        found = detect(family.ours, family.cfg)[0]
    assert found.bboxes.shape == (0, 4) and found.labels.dtype == torch.long
    if family.name in WITH_MASKS:
        assert found.masks.shape == (0, 128, 128)


@pytest.mark.parametrize('family', WITH_MASKS[:3], indirect=True)
def test_masks_are_made_from_the_corrected_boxes(family):
    model, corrected = copy.deepcopy(family.ours), torch.tensor([10.0, 20, 40, 60])  # at 5/8
    for name, parameter in model.named_parameters():
        if 'conv_logits' in name:  # each mask fills its box
            parameter.data.fill_(20 if name.endswith('bias') else 0)

    def look(*arguments):
        seen = family.ours.head.look(*arguments)
        return [updated(image, bboxes=corrected.repeat(len(image), 1)) for image in seen]

    model.head.look = look
    found = detect(model, family.cfg)[0]
    expected = torch.zeros(128, 128, dtype=torch.bool)
    expected[32:96, 16:64] = True
    assert found.bboxes.tolist() == [[16, 32, 64, 96]] * len(found)
    assert len(found) and (found.masks == expected).all()


@pytest.mark.parametrize(
    'name', ['rtmdet-ins', 'condinst/condinst_r50_fpn_ms-poly-90k_coco_instance.py']
)
def test_there_are_no_partners_where_they_would_repeat_a_mask(name, scenes):
    cfg = retrofit_config(small_config(name, scenes), 'stock.pth', steps=2)
    assert not build(cfg).head.rin.has_partners
    cfg.model.bbox_head.rin.partners = True
    with pytest.raises(InputError, match='bbox_head.rin.partners must be False'):
        build(cfg)


@pytest.mark.parametrize('family', ['yolox', 'faster'], indirect=True)
def test_bytetrack_follows_the_detections_of_a_retrofitted_model(family):
    tracker = dict(type='ByteTracker', motion=dict(type='KalmanFilter'), init_track_thr=0.0)
    tracker['obj_score_thrs'] = dict(high=0.0, low=0.0)
    detector = Config.fromfile(family.files[0]).model
    model = MODELS.build(dict(type='ByteTrack', detector=detector, tracker=tracker)).eval()
    model.detector.load_state_dict(read_checkpoint(family.files[1])['state_dict'])

    data = family.ours.data_preprocessor(first_images(family.cfg))
    video = TrackDataSample()
    video.video_data_samples = [data['data_samples'][0].clone() for _ in range(2)]
    for number, frame in enumerate(video.video_data_samples):
        frame.set_metainfo(dict(frame_id=number))
    with torch.no_grad():
        model.predict(data['inputs'][[0, 0]][None], [video])
    first, second = (frame.pred_track_instances for frame in video.video_data_samples)
    expected = detect(family.ours, family.cfg)[0].bboxes[:3]
    torch.testing.assert_close(first.bboxes[:3], expected, atol=0.01, rtol=0)
    assert second.instances_id[:3].tolist() == first.instances_id[:3].tolist() == [0, 1, 2]


@pytest.mark.parametrize('family', ['rtmdet', 'yolox', 'retinanet'], indirect=True)
def test_the_rin_gets_the_stem_and_the_backbones_maps(family):
    shapes = family.ours.shapes
    assert shapes.stem.stride == 4
    assert [shape.channels for shape in shapes.backbone] == family.cfg.model.neck.in_channels


@pytest.mark.parametrize('family', ['yolox'], indirect=True)
def test_boxes_of_infinite_size_do_not_poison_the_rin(family):
    model = copy.deepcopy(family.ours)
    model.bbox_head.multi_level_conv_reg[2].bias.data[2:] = 100  # the log of a box's sides
    assert detect(model, family.cfg)[0].bboxes.isfinite().all()
    model.set_phase(Phase.RIN)
    data = model.data_preprocessor(first_images(family.cfg, 'train'))
    model.parse_losses(model.loss(data['inputs'], data['data_samples']))[0].backward()
    assert all(p.grad is None or p.grad.isfinite().all() for p in model.parameters())


def test_only_the_models_know_where_a_familys_head_lies():
    package, pattern = ROOT / 'mmdet_idnet', re.compile(r'roi_head|test_cfg\W+rcnn|\.rcnn\b')
    paths = [path for path in package.rglob('*.py') if package / 'models' not in path.parents]
    assert len(paths) > 50 and not [path for path in paths if pattern.search(path.read_text())]
