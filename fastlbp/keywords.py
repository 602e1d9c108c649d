"""Messages name Python's keywords. The command line and reports show them as options."""

import re

_FLAGS = {
    "assess=False": "--no-assess",
    "assess=True": "--assess",
    "cache=False": "--no-cache",
    "skip_bad=True": "--skip-bad",
}
_FLAGS |= {"fuse=True": "--fuse", "pictures=True": "--pictures", "similarity=True": "--similarity"}
_FLAGS |= {"check=False": "--no-check"}
_OPTIONS = {"parameters": "set", "client": "scheduler"}
_KEYWORDS = (
    "cohort|degrade|export|export_format|features|folds|fmr|fpir|gallery|landmarks|layout|manifest|memory|method|metric"
    "|normalize|out|p|pair_list|pairs|parameters|pattern|pca|preset|roi|scores|sides|size|sweep|threshold|train|window"
    "|direction|genuine|impostor|names"
)
_KEYWORD = re.compile(rf"""(?<![\w/.(=<-])({_KEYWORDS})=(?:"([^"]*)"|([-\d.e+]*\d)|(?='))?""")


def in_options(message: str) -> str:
    """`roi="palm"` becomes `--roi palm`."""

    def option(found: re.Match[str]) -> str:
        name, value = _OPTIONS.get(found[1], found[1]).replace("_", "-"), found[2] or found[3]
        quoted = found.string[found.end() :].startswith("'")
        return f"--{name}" + (f" {value}" if value else " " * quoted)

    for keyword, flag in _FLAGS.items():
        message = message.replace(keyword, flag)
    return _KEYWORD.sub(option, message)
