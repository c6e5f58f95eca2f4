"""The config that retrofitting writes: the user's, with IDNet+ and a schedule of phase 2 alone."""

import copy
import math

from mmengine.config import Config, ConfigDict

from ..config_text import imports_with
from ..models.conversion import drop_pretrained, settings_of, with_rin
from ..models.selection import CANDIDATES_PER_OBJECT, MAX_RIN_CANDIDATES
from ..zoo import config_path

# The gain grows with the steps, but a large set needs fewer passes than a small one: this gives
# seven passes over 750 images, and about half of one over COCO.
_IMAGES_PER_ROOT = 200
_MIN_STEPS = 1500


def default_steps(num_images: int, images_a_step: int = 1) -> int:
    return math.ceil(max(_IMAGES_PER_ROOT * math.sqrt(num_images) / images_a_step, _MIN_STEPS))


def _replacing(settings: ConfigDict) -> dict:
    return {key: value for key, value in settings.items() if key != '_delete_'}


def retrofit_config(stock: Config, checkpoint: str, steps: int, most_objects: int = 0) -> Config:
    """The user's data, optimizer and schedulers stay, for a phase 1 that they may add later.

    Args:
        most_objects: in any one training image.
    """
    recipe = Config.fromfile(config_path('_base_/retrofit.py'))
    cfg = Config(copy.deepcopy(stock.to_dict()))
    settings = recipe.retrofit_test_cfg
    wanted = min(CANDIDATES_PER_OBJECT * most_objects, MAX_RIN_CANDIDATES)
    settings.max_candidates = settings_of(cfg.model).get(
        'max_candidates', max(settings.max_candidates, wanted)
    )
    cfg.model = with_rin(cfg.model, recipe.idnet_plus_head, settings)
    drop_pretrained(cfg.model)

    run = recipe.retrofit_run
    hooks = {name: _replacing(hook) for name, hook in run.pop('default_hooks').items()}
    hooks['two_phase']['stock_train_cfg'] = cfg.get('train_cfg') or {}
    cfg.default_hooks = {**(cfg.get('default_hooks') or {}), **hooks}
    run.custom_imports = imports_with(cfg, *run.custom_imports.imports)
    for key, value in run.items():
        cfg[key] = _replacing(value) if isinstance(value, dict) else value
    cfg.train_cfg.update(max_iters=steps, val_begin=steps)
    # A config that was only ever tested has none, and the Runner wants one from the start.
    cfg.optim_wrapper = cfg.get('optim_wrapper') or dict(optimizer=dict(type='SGD', lr=0.0))
    cfg.pop('launcher', None)
    # By default the stock tools would write their copy of idnet.py to work_dirs/idnet/.
    cfg.work_dir, cfg.load_from = 'work_dirs/idnet_runs', checkpoint
    return cfg
