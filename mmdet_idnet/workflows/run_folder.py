"""A retrofit's folder: whether a run may start in it, and where an earlier one stopped."""

import hashlib
import json
from pathlib import Path

from ..checkpoints import is_whole, periodic_checkpoints, read_checkpoint
from ..errors import InputError
from ..files import write_text


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class RunFolder:
    """Nothing in it names the folder itself, so it can be moved in mid-run."""

    def __init__(self, path: Path) -> None:
        self.path, self.training = path, path / 'training'
        self.config, self.model = path / 'idnet.py', path / 'idnet.pth'
        self.log, self._record = path / 'retrofit.log', path / 'idnet.json'

    def last_checkpoint(self) -> Path | None:
        return next(filter(is_whole, periodic_checkpoints(self.training)), None)

    def finished_steps(self) -> int | None:
        """Of idnet.pth, if it is whole."""
        return read_checkpoint(self.model)['meta'].get('iter') if is_whole(self.model) else None

    def _earlier(self) -> dict:
        try:
            return dict(json.loads(self._record.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return {}

    def _obstacle(self, identity: dict[str, str], steps: int, text: str) -> str | None:
        earlier, last = self._earlier(), self.last_checkpoint()
        if self.model.exists() or last is not None:
            changed = [key for key, value in identity.items() if earlier.get(key) != value]
            if changed:
                return f'a run with other {" and ".join(changed)}' if earlier else 'another run'
            done = max(self.finished_steps() or 0, int(last.stem.split('_')[1]) if last else 0)
            if done > steps:
                return f'a run that has made {done:,} steps already, more than {steps:,}'
        present = self.config.read_bytes() if self.config.exists() else b''
        if sha256(present) != earlier.get('config') and not text.encode().startswith(present):
            return 'an idnet.py that was edited, or written by something else'
        return None

    def claim(self, identity: dict[str, str], steps: int, text: str, overwrite: bool) -> None:
        """Write idnet.py. `identity` has a hash of everything that the result depends on."""
        obstacle = self._obstacle(identity, steps, text)
        if obstacle and not overwrite:
            raise InputError(
                f'{self.path} holds {obstacle}, which would be overwritten. Choose another '
                '--work-dir, or pass --overwrite to start again here.'
            )
        if overwrite:
            for path in (self.model, *periodic_checkpoints(self.training)):
                path.unlink(missing_ok=True)
        write_text(self.config, text, overwrite=True)
        record = dict(identity, config=sha256(text.encode()))
        write_text(self._record, json.dumps(record, indent=1), overwrite=True)
