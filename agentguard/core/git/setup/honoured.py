"""What becomes of each git setting that changes what a commit is, or whether it may be made.

A command's git reads the repository's settings itself. Of the others it gets only what the table names, and
nothing that is carried as it is names a host, a credential, or a program besides Git LFS.
"""

import os
import re
from typing import Literal, NamedTuple

from agentguard.base.storage import is_within
from agentguard.core.files import trace
from agentguard.core.git.formats import disk
from agentguard.core.git.setup.settings import Setting, Settings, as_path, user_folder

Treatment = Literal[
    "carry",  # written into the command's own ~/.gitconfig
    "copy",  # it names a list of patterns, of which the command gets a copy
    "program",  # a command, which runs with its scripts opened, or else makes git fail
    "hooks",  # the same, for those in the folder that it names
    "option",  # it says when or how a program runs, and goes with that
    "template",  # its hooks run; the rest is withheld, and said when a repository is created
    "withhold",  # and said
    "sign",  # turned off in every scope, and said with the command that signs
]


class Row(NamedTuple):
    treatment: Treatment
    keys: str  # expressions, with spaces between them; each spells out its sections
    values: str = ".*"


_STRATEGY = "ort|recursive|resolve|octopus|ours|subtree"  # any other is a program's name
_MERGE_FLAG = "--(no-)?(ff|ff-only|squash|commit|edit|log|stat|signoff|autostash|verify-signatures)"
_LFS = "(git[- ]lfs (clean|smudge|filter-process)( --skip)?( --)?( %f)?)?"

# The first row that fits decides. A setting that none fits leaves commits as they are, and stays outside.
_TABLE = (
    Row("carry", r"(user|author|committer)\.(name|email) user\.useconfigonly"),
    Row("carry", r"init\.default(branch|refformat|objectformat)"),
    Row("carry", r"core\.(autocrlf|eol|safecrlf|checkroundtripencoding|whitespace|precomposeunicode)"),
    Row("carry", r"core\.(filemode|symlinks|ignorecase|protecthfs|protectntfs|comment(char|string))"),
    Row("carry", r"commit\.(cleanup|status|verbose) i18n\.(commit|logoutput)encoding revert\.reference"),
    Row("carry", r"trailer\.separators trailer\.(.*\.)?(key|where|ifexists|ifmissing) core\.abbrev"),
    Row("carry", r"merge\.(autostash|ff|log|branchdesc|suppressdest|conflictstyle|defaulttoupstream)"),
    Row("carry", r"merge\.(renames|renamelimit|directoryrenames|renormalize|default)"),
    Row("carry", r"rerere\.(enabled|autoupdate)"),
    Row("carry", r"diff\.(algorithm|renames|renamelimit|ignoresubmodules) submodule\.recurse"),
    Row("carry", r"rebase\.(autostash|autosquash|updaterefs|forkpoint|rebasemerges|backend)"),
    Row("carry", r"rebase\.missingcommitscheck pull\.(ff|rebase|autostash) branch\..*\.rebase"),
    Row("carry", r"branch\.autosetup(merge|rebase) checkout\.(guess|defaultremote) stash\.index"),
    Row("carry", r"apply\.(whitespace|ignorewhitespace) am\.(keepcr|threeway) add\.ignore-?errors"),
    Row("carry", r"mailinfo\.scissors core\.notesref notes\.(rewrite(mode|ref|\..*)|(.*\.)?mergestrategy)"),
    # These only refuse. Without the key or the program they refuse more, and git says why.
    Row("carry", r"merge\.verifysignatures gpg\.mintrustlevel push\.gpgsign filter\..*\.required"),
    Row("carry", r"pull\.(twohead|octopus)", _STRATEGY),
    Row("carry", r"branch\..*\.mergeoptions", f"({_MERGE_FLAG} *)*"),
    Row("carry", r"filter\.lfs\.(clean|smudge|process)", _LFS),
    Row("carry", r"merge\..*\.driver", "true|false"),  # the shell's own, and the usual way to keep our side
    Row("copy", r"core\.(excludesfile|attributesfile)"),
    Row("program", r"filter\..*\.(clean|smudge|process) merge\..*\.driver trailer\..*\.(cmd|command)"),
    Row("program", r"pull\.(twohead|octopus) branch\..*\.mergeoptions"),
    Row("program", r"hook\..*\.command lfs\.extension\..*\.(clean|smudge)"),
    Row("hooks", r"core\.hookspath"),
    Row("option", r"hook\.(.*\.)?(event|enabled|jobs|parallel) merge\..*\.recursive"),
    Row("option", r"lfs\.extension\..*\.priority"),
    Row("withhold", r"lfs\.storage"),
    Row("template", r"init\.templatedir"),
    Row("sign", r"commit\.gpgsign tag\.(gpgsign|forcesignannotated)"),
)
# These beat every file, the repository's too.
FORCED = {
    "gc.auto": "0",  # a repack would make every object part of the plan
    "maintenance.auto": "false",
    "core.fsmonitor": "false",
    "safe.directory": "*",  # other users' IDs are not mapped into the sandbox
    "commit.gpgsign": "false",  # the key stays outside, and git would refuse to commit without it
    "tag.gpgsign": "false",
    "tag.forcesignannotated": "false",
}
# By its name in the user's git folder: the key under [core] that names another.
PATTERN_FILES = {"ignore": "excludesfile", "attributes": "attributesfile"}


def treatment(setting: Setting) -> Treatment | None:
    for row in _TABLE:
        if _names(row, setting.key) and re.fullmatch(row.values, setting.value, re.DOTALL):
            return row.treatment
    return None


def _names(row: Row, key: str) -> bool:
    is_possible = key.partition(".")[0] in row.keys  # spares compiling it
    return is_possible and re.fullmatch(row.keys.replace(" ", "|"), key) is not None


def concerns_programs(setting: Setting) -> bool:
    """By its key alone, since a value that is carried can take back an earlier one that names a program."""
    rows = (row for row in _TABLE if row.treatment in ("program", "hooks", "option"))
    is_required = setting.key.startswith("filter.") and setting.key.endswith(".required")
    return is_required or any(_names(row, setting.key) for row in rows)


def carried(settings: Settings, workspace: str) -> list[Setting]:
    unseen = [setting for setting in settings.entries if not is_seen(setting, workspace)]
    return [setting for setting in unseen if treatment(setting) == "carry"]


def is_seen(setting: Setting, workspace: str) -> bool:
    """Whether a command's git reads it by itself, under any backend."""
    return setting.scope == "repository" and not setting.by_place and is_inside(setting.file, workspace)


def is_inside(path: str, workspace: str) -> bool:
    """Whether it lies in the workspace or its git folder, which a command sees."""
    nearest = next(disk.checkouts(workspace), None)
    roots = [workspace, disk.common_folder(nearest.folder)] if nearest else [workspace]
    return any(is_within(os.path.realpath(path), root) for root in roots)


def pattern_files(settings: Settings, workspace: str) -> dict[str, str]:
    """The user's ignore and attributes files, by name. The workspace has no say in which they are."""
    own = {setting.key: setting.value for setting in settings.on("") if setting.scope != "repository"}
    files = {}
    for name, key in PATTERN_FILES.items():
        path = as_path(own.get(f"core.{key}", f"{user_folder()}/{name}"))
        if os.path.isabs(path) and _avoids(path, workspace):
            files[name] = path
    return files


def _avoids(path: str, workspace: str) -> bool:
    trail = trace(path)
    if not (trail.real and trail.exists):
        return False
    return not any(is_within(step, workspace) for step in (trail.real, *trail.links))
