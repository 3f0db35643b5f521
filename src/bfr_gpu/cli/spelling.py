"""The library's messages name parameters; a user of the command line needs options."""

import re
from dataclasses import fields

from bfr_gpu.cli.options import Closeness, Clustering, LongJob, Reading, Running

_FLAGS = {
    field.name: "--" + field.name.replace("_", "-")
    for group in (Closeness, Clustering, LongJob, Reading, Running)
    for field in fields(group)
} | {"n_clusters": "-k", "random_state": "--seed"}
_PHRASES = {
    r"n_samples=(\d+) should be >= n_clusters=(\d+)": r"Only \1 rows are usable, too few for -k \2",
    r'the back end "auto"': "--backend auto",
    r",? or None(?=, not )": "",
    r" or an array of centres": "",
    r"\S*/bfr-gpu-\w+/stdin\b": "standard input",  # its copy on disk
}
_TOKEN = re.compile(
    r"""(?P<quoted>(?<!\w)'[^']*')              # a user's column or cell, which stays as it is
    | (?<![\w/.-])(?P<name>[a-z_]+)
      (?: (?P<twice>=(?:"[^"]*"|\w*)\ /\ (?=--))  # the option follows
        | =(?P<value>"[^"]*"|\w+)
        | (?P<subject>(?=\ must\ be|\ cannot\ be|\ was\ |:\ ))
        | (?![\w/=-]|\.\w) )""",
    re.VERBOSE,
)


def as_options(message: str) -> str:
    for phrase, wording in _PHRASES.items():
        message = re.sub(phrase, wording, message)
    return _TOKEN.sub(_respell, message)


def _respell(match: re.Match[str]) -> str:
    name = match["name"]
    if match["twice"]:
        return ""
    if name not in _FLAGS:
        return match[0]
    if match["value"]:
        return f"{_FLAGS[name]} " + match["value"].strip('"')
    # A name such as "columns" is also a word, unless it is what the sentence is about.
    is_parameter = "_" in name or (match["subject"] is not None and match.start() == 0)
    return _FLAGS[name] if is_parameter else name
