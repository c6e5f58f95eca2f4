"""What only a GPU can show. The rest of the suite also trains on one, where there is one."""

import copy
import warnings

import pytest
import torch
from mmdet.apis import init_detector
from small_zoo import ZOO, first_images, retrofitted
from tiny import launch

from mmdet_idnet.checkpoints import read_checkpoint
from mmdet_idnet.cli import run
from mmdet_idnet.models.detector import Phase
from mmdet_idnet.models.parity import agreement

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason='needs CUDA')


@pytest.fixture(autouse=True)
def no_tf32():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture
def model(trained):
    return init_detector(*trained, device='cpu')


@torch.no_grad()
def detect(model, batch):
    return [image.pred_instances for image in model.test_step(copy.deepcopy(batch))]


@pytest.mark.parametrize('name', ZOO)
def test_each_family_finds_on_a_gpu_what_it_finds_on_a_cpu(name, scenes):
    family = retrofitted(name, scenes)
    batch = first_images(family.cfg)
    on_gpu = detect(copy.deepcopy(family.ours).cuda(), batch)
    for found, expected in zip(on_gpu, detect(family.ours, batch), strict=True):
        assert all(value.is_cuda for value in found.values())
        assert agreement(found.cpu(), expected, score=0.01) >= 0.8  # rounding decides some ties


def waits(function):
    """How often the host waits for the GPU in it."""
    function()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter('always')
        torch.cuda.set_sync_debug_mode('warn')
        try:
            function()
        finally:
            torch.cuda.set_sync_debug_mode('default')
    return sum('called a synchronizing' in str(warning.message) for warning in caught)


@pytest.mark.parametrize('count, expected', [(1, 4), (2, 5), (6, 5)])
@torch.no_grad()
def test_a_batch_goes_to_the_host_twice_and_comes_back_twice(model, count, expected):
    """With several images, one more copy tells the device whose each candidate is."""
    batch = {key: value[:count] for key, value in first_images(model.cfg).items()}
    features, samples, found = model.cuda().candidates_of(batch)
    metas = [image.metainfo for image in samples]
    assert waits(lambda: model.head.detect(features, found, metas, True)) == expected


def test_a_training_step_has_the_gradient_that_it_has_on_a_cpu(model):
    model.set_phase(Phase.RIN)
    batch = first_images(model.cfg)

    def gradient(model):
        data = model.data_preprocessor(copy.deepcopy(batch))
        loss = sum(model.loss(data['inputs'], data['data_samples']).values())
        parts = torch.autograd.grad(loss, list(model.head.rin.parameters()))
        return torch.cat([part.flatten() for part in parts]).cpu()

    expected = gradient(model)
    assert (gradient(model.cuda()) - expected).norm() < 0.01 * expected.norm()


def rin_of(folder):
    state = read_checkpoint(folder / 'idnet.pth')['state_dict']
    return state['roi_head.rin.readout.weight']


def test_mixed_precision_and_nccl_train_nearly_as_a_plain_run_does(stock, tmp_path):
    def flags(name, steps=20):
        return [*stock, '--iters', str(steps), '--work-dir', str(tmp_path / name)]

    run('retrofit', flags('start', 1))
    run('retrofit', flags('plain'))
    run('retrofit', [*flags('amp'), '--amp'])
    launch('launch.sh', '1', 'retrofit.py', *flags('nccl'), on_gpu=True)
    start, plain, amp, nccl = (
        rin_of(tmp_path / name) for name in ('start', 'plain', 'amp', 'nccl')
    )
    for other in (amp, nccl):
        assert (
            torch.cosine_similarity((other - start).flatten(), (plain - start).flatten(), 0) > 0.7
        )
