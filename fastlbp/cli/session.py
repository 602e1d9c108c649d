"""What every command does around its call of the library."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from fastlbp.errors import InputError
from fastlbp.matching.checkpoint import keeping_tiles
from fastlbp.report.document import NO_PICTURES, ReportFolder, inches_of, recorded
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
        figure_size: Sequence[float] | None = None,
        parts: dict[str, float] | None = None,
        **rest: Any,
    ) -> None:
        if cache and no_cache:
            raise InputError("give --cache or --no-cache, not both")
        if threads is not None:
            set_num_threads(threads)
        self._context, self.as_json = click.get_current_context(), as_json
        self._context.with_resource(keeping_tiles())  # until the report is written too
        self._looks = {"title": title, "figure_size": inches_of(figure_size)}
        self.dataset: dict[str, Any] = {}
        self.keywords: Any = rest | {"progress": True, "on_read": self._describe}
        self.keywords["cache"] = False if no_cache else cache or True
        if not no_cache:
            self.keywords["checkpoint"] = CacheFolder(cache).path
        if parts is not None:
            self.keywords["fuse"] = parts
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

    def _for_report(self, pictures: bool) -> dict[str, Any]:
        keywords = self._looks | {"pictures": pictures or None}
        return {name: value for name, value in keywords.items() if value is not None}

    def check_report(self, out: Path | None, pictures: bool, sources: Sequence[Path]) -> None:
        """Refuse, before the long work, a report that could not be written."""
        if out is not None:
            ReportFolder(out, sources)
        elif given := self._for_report(pictures):
            raise InputError(f"--{min(given).replace('_', '-')} belongs to --out")
        if pictures and any(map(holds_features, sources)):
            raise InputError(NO_PICTURES)

    def report(self, outcome: Any, out: Path | None, pictures: bool) -> None:
        """Print the outcome of a run, and save it if asked to."""
        self.show(outcome.summary(), outcome)
        if out is not None:
            outcome.record.update(recorded(str(self._context.command.name), self._context.params))
            page = outcome.save(out, **self._for_report(pictures))
            click.echo(f"Wrote {click.format_filename(page)}", err=True)
