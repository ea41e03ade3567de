"""What only git can do: merge, filter, and run hooks. It runs in the sandbox, and only objects come back."""

import os
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from agentguard.base.display import visible
from agentguard.core.files import Change, Draft, Entry, Staged
from agentguard.core.git.formats import lfs
from agentguard.core.git.formats.index import BadData
from agentguard.core.git.layout import OID, is_planned, place, role_of
from agentguard.core.git.objects import Leaf
from agentguard.core.git.rewrite.git_plan import GitPlan
from agentguard.core.git.secrets.landing import undisguised
from agentguard.core.policy.programs import installed
from agentguard.errors import Failed

_FOLDER = "agentguard-io"  # in the git folder: a script's input and output, each a file
_MOST_SAID = 2000
# A `git` in the project's own folders comes first on the PATH. Only a remote backend has another than ours.
_START = f"""program=$1; [ -x "$program" ] || program=git
git() {{ command "$program" -c core.hooksPath=/dev/null "$@"; }}
io=$(git rev-parse --absolute-git-dir)/{_FOLDER}
cd "./$(git rev-parse --show-cdup)"
"""
# Before 2.38, git merges only in an index and a work tree. Throwaway ones give the same output.
_MERGE = """if git merge-tree -h 2>&1 | grep -q write-tree; then
    merge() { git -c merge.directoryRenames=false merge-tree --write-tree --allow-unrelated-histories \\
        --no-messages -z "$@" || [ $? = 1 ]; }
else
    merge() (
        export GIT_DIR="${io%/*}" GIT_INDEX_FILE="$io/index" GIT_WORK_TREE="$io/tree" GIT_LFS_SKIP_SMUDGE=1
        mkdir "$io/tree"; cd "$io/tree"
        git read-tree "$1"
        git -c merge.directoryRenames=false -c core.sparseCheckout=false \\
            merge-recursive $(git merge-base --all "$@") -- "$@" >&2 || [ $? = 1 ]
        git ls-files -uz >"$io/unmerged"
        cut -zf2- "$io/unmerged" | git update-index --force-remove -z --stdin
        git write-tree --missing-ok; printf '\\0'; cat "$io/unmerged"
        cd ..; rm -rf tree index
    )
fi
while read -r number mine plan; do merge "$mine" "$plan" >"$io/$number" </dev/null; done <"$io/pairs"
"""
_STAGE = re.compile(rf"([0-7]{{6}}) ({OID}) ([123])\t(.*)", re.DOTALL)


class Ending(NamedTuple):
    fault: str | None  # what the program said, if it failed
    effects: Mapping[str, Entry | None]


# Runs a program, on the workspace with these changes and from that folder.
Sandbox = Callable[[Mapping[str, Change], str, Sequence[str]], Ending]


class Merged(NamedTuple):
    tree: str
    unmerged: dict[str, dict[int, Leaf]]  # by name and stage: 1 is the base, 2 the person's, 3 the plan's


class SandboxedGit:
    def __init__(self, plan: GitPlan, sandbox: Sandbox, unseen: Collection[str] = ()) -> None:
        self._plan, self._sandbox, self._unseen = plan, sandbox, unseen
        self._blobs = plan.view.blobs

    def without(self, paths: Iterable[str]) -> "SandboxedGit":
        """One that finds the workspace's own version of these, and not the plan's."""
        return SandboxedGit(self._plan, self._sandbox, set(paths))

    def merge(self, pairs: Sequence[tuple[str, str]]) -> list[Merged]:
        """Of commits: the person's, and the plan's."""
        lines = "".join(f"{number} {mine} {plan}\n" for number, (mine, plan) in enumerate(pairs))
        written = self._run("merge", _MERGE, {"pairs": lines.encode()})
        merges = []
        for number in range(len(pairs)):
            tree, *rows = self._text(written, str(number)).split("\0")
            merges.append(Merged(self._id(tree), {}))
            for found in filter(None, map(_STAGE.fullmatch, rows)):
                merges[-1].unmerged.setdefault(found[4], {})[int(found[3])] = Leaf(int(found[1], 8), found[2])
        return merges

    def checked_out(self, files: Iterable[tuple[str, Leaf]]) -> dict[tuple[str, Leaf], Entry]:
        """Each blob as git would write it to a file of that name."""
        wanted = list(dict.fromkeys(files))
        lines = [
            f'git cat-file --filters --path={shlex.quote(name)} {leaf.oid} >"$io/{number}"\n'
            for number, (name, leaf) in enumerate(wanted)
        ]
        script = {"script": os.fsencode("".join(lines))}
        written = self._run("write out a file", '. "$io/script"', script) if wanted else {}
        return {file: written[str(number)] for number, file in enumerate(wanted)}

    def tree_with(self, commit: str | None, files: Mapping[str, Entry | None]) -> str:
        """The commit's tree, had these files been added as they are given. They are named as in git."""
        script = f"""export GIT_INDEX_FILE="$io/index"
            git read-tree {commit or "--empty"}
            git update-index --force-remove -z --stdin <"$io/going"
            git update-index --add --replace -z --stdin <"$io/coming"
            git write-tree --missing-ok >"$io/tree"
        """
        names = {
            "going": _listed(name for name, entry in files.items() if entry is None),
            "coming": _listed(name for name, entry in files.items() if entry),
        }
        tree = self._id(self._text(self._run("add files", script, names, files), "tree"))
        if (
            not files.keys()
            >= self._plan.objects.differences(self._plan.objects.tree_of(commit), tree).keys()
        ):
            raise BadData("git added other files than it was given")
        return tree

    def ignored(self, names: Sequence[str]) -> set[str]:
        # Not --no-index: git reads a .gitignore above the workspace from the index.
        script = """git update-index --force-remove -z --stdin <"$io/names"
            git check-ignore -z --stdin <"$io/names" >"$io/ignored" || [ $? = 1 ]
        """
        written = self._run("tell what is ignored", script, {"names": _listed(names)}) if names else {}
        return set(self._text(written, "ignored").split("\0")).intersection(names)

    def identities(self) -> tuple[str, str]:
        """The author and the committer of a commit that is made now."""
        script = '{ git var GIT_AUTHOR_IDENT; git var GIT_COMMITTER_IDENT; } >"$io/who"'
        author, _, committer = self._text(self._run("tell who commits", script, {}), "who").partition("\n")
        return author, committer.partition("\n")[0]

    def commit(
        self, branch: str, parent: str | None, tree: str, message: str, files: Mapping[str, Entry | None]
    ) -> str:
        """With the person's hooks, which find `files` in the work tree. They may have changed anything."""
        script = f"""git symbolic-ref HEAD {shlex.quote(branch)}
            git reset -q {parent or ""}
            git reset -q {tree} -- :/
            command "$program" commit -q --cleanup=whitespace -F "$io/message"
            git rev-parse HEAD >"$io/commit"
        """
        written = self._run("commit", script, {"message": message.encode(errors="replace")}, files)
        return self._id(self._text(written, "commit"))

    def _run(
        self, task: str, script: str, given: Mapping[str, bytes], files: Mapping[str, Entry | None] = {}
    ) -> dict[str, Entry]:
        """Returns what the script wrote to `$io`, by name."""
        plan, repository = self._plan, self._plan.repository
        draft, folder = self._draft(), f"{repository.folder}/{_FOLDER}"
        draft.put(folder, Entry("dir", 0o700))
        for name, content in given.items():
            draft.write(f"{folder}/{name}", content)
        for name, entry in files.items():
            path = repository.path_of(name)
            if path and entry and draft.entry(path) != entry:
                draft.put(path, entry)
        program = installed("git", plan.view.workspace.path) or "git"
        argv = ("sh", "-ec", _START + script, "sh", program)
        fault, effects = self._sandbox(draft.staged | draft.edits, repository.tree or "", argv)
        if fault is not None:
            said = "".join(f"\n| {line}" for line in visible(fault[-_MOST_SAID:]).strip().split("\n"))
            hint = "have that put right, and try again. Nothing was changed."
            raise Failed("git_failed", f"in the sandbox, git could not {task}:{said}", hint)
        written = {path: entry for path, entry in effects.items() if entry and entry.type == "file"}
        self._take_objects(written)
        return {os.path.basename(path): it for path, it in written.items() if os.path.dirname(path) == folder}

    def _draft(self) -> Draft:
        """The plan's files and objects. Its refs may rest on what the person has since changed."""
        view = self._plan.view
        is_whole = is_planned(view.workspace, self._plan.repository.folder)
        staged = {path: it for path, it in view.staged.items() if is_whole or role_of(it) in (None, "object")}
        staged = {path: it for path, it in staged.items() if path not in self._unseen}
        return Draft(view.workspace, Staged(staged | self._plan.store.draft.edits))

    def _take_objects(self, written: Mapping[str, Entry]) -> None:
        store = self._plan.store
        for path in undisguised(self._plan.view, written):
            entry = written[path]
            found = place(path, False)
            if not found or (found.folder, found.role) != (self._plan.repository.common, "object"):
                continue
            if lfs.is_stored(found.name) and not store.draft.stat(path):
                store.draft.put(path, entry._replace(mode=0o644))
                lfs.verify(store.draft, path)
            elif re.fullmatch(OID, oid := "".join(found.name.split("/")[1:])) and not store.objects.has(oid):
                store.take(oid, entry)

    def _text(self, written: Mapping[str, Entry], name: str) -> str:
        return os.fsdecode(self._blobs.read(written[name].hash)) if name in written else ""

    def _id(self, text: str) -> str:
        if not re.fullmatch(OID, text.strip()):
            raise BadData("git did not name the object that it was to make")
        return text.strip()


def _listed(names: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)
