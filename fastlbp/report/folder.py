"""A report's folder, in which only files that are as the tool left them are replaced or removed."""

import json
import re
import tempfile
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from fastlbp.datasets.listing import some
from fastlbp.errors import InputError
from fastlbp.resources import require_disk
from fastlbp.store.atomic import atomic_file

LEDGER = ".fastlbp-report.json"

# Every name that a report can use, so that a clash is known before there are results.
_NAMES = re.compile(
    r"report\.html|record\.json"
    r"|(db\d+-)?(roc|det|scores|errors|cmc|open-set|accuracy)(-halves)?(-all|-cross-session|-best-template|-pair-list)?"
    r"(-left|-right)?(-train-\d+|-\d+-folds|-cross-session|-given-gallery)?(\.pdf|\.png|-points\.csv)"
    r"|(db\d+-)?(claims|verification|fnmr|identification|rank1|folds|eer|hardest)\.(csv|tex)"
    r"|(db\d+-)?(failed|fnir|thresholds|differences|sweep|degradation)\.(csv|tex)|degradation\.(pdf|png)",
    re.IGNORECASE,
)


class ReportFolder:
    def __init__(self, path: Path) -> None:
        """Refuses a folder that cannot take a report."""
        self.path = path
        try:
            nearest = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise InputError(f"cannot write a report to {path}: {error.strerror}") from None
        self._own_files()

    def _ledger(self) -> dict[str, list[str]]:
        """The digests that each of our files may have."""
        try:
            return {name: list(digests) for name, digests in json.loads((self.path / LEDGER).read_bytes()).items()}
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError, AttributeError):
            raise InputError(f"{self.path / LEDGER} is damaged: choose another folder for the report") from None

    def _own_files(self) -> dict[str, list[str]]:
        ledger, own, foreign = self._ledger(), {}, []
        for file in sorted(self.path.iterdir()) if self.path.exists() else ():
            if not _NAMES.fullmatch(file.name):
                continue
            listed = file.name in ledger and file.is_file() and not file.is_symlink()
            if listed and (digest := xxh3_128_hexdigest(file.read_bytes())) in ledger[file.name]:
                own[file.name] = [digest]
            else:
                foreign.append(file.name)
        if foreign:
            raise InputError(
                f"{self.path} holds files with a report's names that fastlbp did not write, or that were edited "
                f"since: {some(foreign)}. Move them, or choose another folder"
            )
        return own

    def write(self, files: dict[str, bytes]) -> None:
        """Replace the last report with these files."""
        assert all(map(_NAMES.fullmatch, files)), list(files)
        self.path.mkdir(parents=True, exist_ok=True)
        require_disk(self.path, sum(map(len, files.values())), "the report")
        old, new = self._own_files(), {name: [xxh3_128_hexdigest(data)] for name, data in files.items()}
        # With both versions listed, a run that is killed halfway leaves nothing that looks foreign.
        self._put(LEDGER, json.dumps({name: old.get(name, []) + new.get(name, []) for name in old | new}).encode())
        for name, data in files.items():
            self._put(name, data)
        for name in old.keys() - new.keys():
            (self.path / name).unlink(missing_ok=True)
        self._put(LEDGER, json.dumps(new).encode())

    def _put(self, name: str, data: bytes) -> None:
        with atomic_file(self.path / name) as file:
            file.write(data)
