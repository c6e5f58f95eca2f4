"""The line that a user pastes into a config to get a selection."""

from mmengine.config import Config

from ..config_text import imports_with, source
from ..evaluation.methods import Setting
from ..models.conversion import changes_for_selection


def line_for(cfg: Config, setting: Setting) -> str:
    """For a config that inherits `cfg`. A stock one also gets our classes, where it needs them."""
    _, selection, proposals = setting
    line = f'model = {source(changes_for_selection(cfg.model, selection, proposals))}'
    imports = imports_with(cfg, 'mmdet_idnet')
    if selection.is_stock or imports == imports_with(cfg):
        return line
    return f'custom_imports = {source(imports)}; {line}'
