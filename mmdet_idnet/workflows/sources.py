"""Finds what a user names: a file, a model of MMDetection's zoo, an `mmdet::` config or a URL."""

import hashlib
import re
from pathlib import Path
from urllib.parse import urlparse

import torch
from mmengine import fileio
from mmengine.config import Config
from mmengine.infer import BaseInferencer

from ..checkpoints import is_whole
from ..console import say
from ..errors import InputError, blaming
from ..files import replacing


def zoo_folder() -> Path:
    return Path(BaseInferencer._get_repo_or_mim_dir('mmdet'))


def _zoo_entry(name: str) -> dict | None:
    """From the metafiles that DetInferencer reads, by a model's name or else its config's."""
    if not re.fullmatch(r'[\w.+-]+', name) or Path(name).suffix in ('.py', '.pth', '.pt'):
        return None
    entries = list(BaseInferencer._get_models_from_metafile(str(zoo_folder())))
    for names in (
        lambda entry: [entry['Name'], *_listed(entry.get('Alias', []))],
        lambda entry: [Path(entry['Config']).stem],
    ):
        for entry in entries:
            if name.lower() in map(str.lower, names(entry)):
                return entry
    return None


def _listed(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def _with_zoo_teacher(cfg: Config) -> Config:
    """The zoo's distilled models name their teacher's config from MMDetection's own folder."""
    teacher = (cfg.get('model') or {}).get('teacher_config')
    if isinstance(teacher, str) and not Path(teacher).exists():
        if (zoo_folder() / teacher).is_file():
            cfg.model.teacher_config = str(zoo_folder() / teacher)
    return cfg


def open_config(name: str | Path) -> Config:
    """As the user wrote it."""
    name = str(name)
    with blaming(name):
        path = Config._get_cfg_path(name, '')[0] if '::' in name else name
        if Path(path).is_file():
            return _with_zoo_teacher(Config.fromfile(path))
    entry = _zoo_entry(name)
    if entry is None:
        raise InputError(f"{name}: no such config file, and no such model in MMDetection's zoo")
    return open_config(zoo_folder() / entry['Config'])


def checkpoint_source(name: str | None, config: str) -> str:
    """A path or a URL. With no name, the weights that the zoo lists for the config."""
    if name is not None and ('://' in name or Path(name).exists()):
        return name
    zoo_name = Path(config).stem if '::' in config else config
    entry = _zoo_entry(zoo_name if name is None else name)
    if entry is not None and entry.get('Weights'):
        return _listed(entry['Weights'])[0]
    if name is None:
        raise InputError(f"{config} has no weights in MMDetection's zoo, so name its checkpoint")
    raise InputError(f"{name}: no such file, and no such model in MMDetection's zoo")


def local_checkpoint(source: str) -> str:
    """A URL is downloaded to torch's cache, and nothing in it is unpickled here."""
    if '://' not in source:
        return source
    name = Path(urlparse(source).path).name or 'checkpoint.pth'
    folder = hashlib.sha256(source.encode()).hexdigest()[:16]  # many URLs end in the same name
    path = Path(torch.hub.get_dir()) / 'checkpoints' / folder / name
    # The zoo's names end in a hash of the content. Any other URL may hold new weights by now.
    if not (re.search(r'-[0-9a-f]{8}\.pth$', name) and is_whole(path)):
        say(f'Downloading {source}')
        with blaming(f'{source} cannot be downloaded'):
            content = fileio.get(source)
        with replacing(path) as partial:
            partial.write_bytes(content)
    return str(path)
