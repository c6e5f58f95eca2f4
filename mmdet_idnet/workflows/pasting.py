"""The line that a user pastes into a config to get a selection."""

from mmengine.config import Config

from ..config_text import imports_with, source
from ..models.conversion import changes_for_selection
from ..models.selection import Selection


def line_for(cfg: Config, selection: Selection) -> str:
    """For a config that inherits `cfg`. A stock one also gets our classes, where it needs them."""
    line = f'model = {source(changes_for_selection(cfg.model, selection))}'
    imports = imports_with(cfg, 'mmdet_idnet')
    if selection.is_stock or imports == imports_with(cfg):
        return line
    return f'custom_imports = {source(imports)}; {line}'
