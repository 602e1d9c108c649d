"""What every command does around its call of the library."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from fastlbp.errors import InputError
from fastlbp.matching.checkpoint import keeping_tiles
from fastlbp.report.document import NO_PICTURES, ReportFolder, recorded
from fastlbp.report.text import as_json, dataset_lines, dataset_summary
from fastlbp.resources import working_memory
from fastlbp.store.cache import CacheFolder
from fastlbp.store.features import FeatureSet
from fastlbp.store.reader import holds_features
from fastlbp.threads import set_num_threads


class Session:
    """Takes a command's options. Its `keywords` are those options as the library takes them."""

    def __init__(
        self,
        *,
        as_json: bool,
        skip_bad: bool = False,
        threads: int | None = None,
        cache: Path | None = None,
        no_cache: bool = False,
        memory: str | None = None,
        scheduler: str | None = None,
        title: str | None = None,
        **rest: Any,
    ) -> None:
        if cache and no_cache:
            raise InputError("give --cache or --no-cache, not both")
        if threads is not None:
            set_num_threads(threads)
        self._context, self.as_json = click.get_current_context(), as_json
        self._context.with_resource(keeping_tiles())  # until the report is written too
        self._title = title
        self.dataset: dict[str, Any] = {}
        self.keywords: Any = rest | {"progress": True, "on_read": self._describe}
        self.keywords["cache"] = False if no_cache else cache or True
        if not no_cache:
            self.keywords["checkpoint"] = CacheFolder(cache).path
        if skip_bad:  # without the flag, each function has its own default
            self.keywords["skip_bad"] = True
        if memory is not None:
            self.keywords["memory"] = working_memory(memory)
        if scheduler is not None:
            from fastlbp.matching.walk import connect

            self.keywords["client"] = self._context.with_resource(connect(scheduler))

    def _describe(self, data: FeatureSet) -> None:
        self.dataset = dataset_summary(data)
        click.echo("\n".join(dataset_lines(self.dataset)) + "\n", err=self.as_json)

    def show(self, document: dict[str, Any], text: Any) -> None:
        click.echo(as_json(document) if self.as_json else str(text))

    def check_report(self, out: Path | None, pictures: bool, sources: Sequence[Path]) -> None:
        """Refuse, before the long work, a report that could not be written."""
        if out is not None:
            ReportFolder(out, sources)
        elif pictures or self._title is not None:
            raise InputError(f"--{'pictures' if pictures else 'title'} belongs to --out")
        if pictures and any(map(holds_features, sources)):
            raise InputError(NO_PICTURES)

    def report(self, outcome: Any, out: Path | None, pictures: bool) -> None:
        """Print an `Evaluation`, a `Rating` or a `Reproduction`, and save it if asked to."""
        self.show(outcome.summary(), outcome)
        if out is not None:
            outcome.record.update(recorded(str(self._context.command.name), self._context.params))
            page = outcome.save(out, title=self._title, **({"pictures": True} if pictures else {}))
            click.echo(f"Wrote {click.format_filename(page)}", err=True)
