"""What a plan's files hold beyond its commits, as one more commit. The person's own edits stay out of it."""

from collections.abc import Callable

from agentguard.base.display import some
from agentguard.base.merge import merge3
from agentguard.core.files import Change, Entry, is_dir, parents
from agentguard.core.git.layout import role_of
from agentguard.core.git.objects import LINK, SUBMODULE, file_leaf
from agentguard.core.git.rewrite.catching_up import as_file
from agentguard.core.git.rewrite.git_plan import GitPlan
from agentguard.core.git.rewrite.moves import before_plan
from agentguard.core.git.rewrite.sandboxed import SandboxedGit
from agentguard.errors import Conflict, Failed


class Uncommitted:
    def __init__(
        self, plan: GitPlan, git: SandboxedGit, head: str | None, is_scratch: Callable[[str], bool]
    ) -> None:
        self._plan, self._git, self._head, self._tip = plan, git, head, plan.tip()
        self.left_out: list[str] = []
        self.dependent: set[str] = set()  # the paths whose changes cannot be made without the person's
        self._files: dict[str, Entry | None] = {}  # by git's names
        changes = self._committable()
        self._add(changes)
        # What was committed and then put back as it was is no change to the plan's files.
        undone = plan.store.changed(head, self._tip) - changes.keys()
        paths = {name: plan.repository.path_of(name) for name in undone}
        leaves = {
            name: plan.store.leaf(head, name) for name, it in paths.items() if it and not is_scratch(it)
        }
        self._undone = {name: leaf for name, leaf in leaves.items() if self._was_put_back(name)}

    def _committable(self) -> dict[str, Change]:
        plan, changes, untracked = self._plan, {}, []
        folders = {folder for path in plan.view.staged for folder in parents(path)}
        for path, change in sorted(plan.view.staged.items()):
            name = plan.name_of(path)
            if role_of(change) or name is None:
                continue
            if all(side is None or is_dir(side) for side in (change.old, change.new)):
                self.left_out += [path] if change.new and path not in folders else []
            elif self._is_in_submodule(name):
                self.left_out.append(path)
            elif plan.store.leaf(self._tip, name) or plan.store.leaf(self._head, name):
                changes[name] = change
            elif change.new is None:
                self.left_out.append(path)
            else:
                changes[name] = change
            if name in changes and not plan.store.leaf(self._tip, name):
                untracked.append(name)
        self.left_out += [changes.pop(name).path for name in sorted(self._git.ignored(untracked))]
        return changes

    def _is_in_submodule(self, name: str) -> bool:
        leaves = (self._plan.store.leaf(self._tip, folder) for folder in parents(name))
        return any(leaf and leaf.mode == SUBMODULE for leaf in leaves)

    def _was_put_back(self, name: str) -> bool:
        """Not a file that only left the index, nor one that a sparse checkout does not write."""
        plan = self._plan
        path, leaves = plan.repository.path_of(name) or "", (self._head, self._tip)
        is_link = any(
            leaf and leaf.mode == SUBMODULE for leaf in (plan.store.leaf(it, name) for it in leaves)
        )
        if is_link or path in plan.view.staged or plan.area.is_skipped(name):
            return False
        return plan.store.leaf(self._tip, name) is not None or not self._git.ignored([name])

    def _add(self, changes: dict[str, Change]) -> None:
        plan, before = self._plan, before_plan(self._plan.view)
        committed = {name: plan.store.leaf(self._head, name) for name in changes}
        algorithm = plan.repository.algorithm
        unlike = {
            name for name, it in changes.items() if file_leaf(before, it.path, algorithm) != committed[name]
        }
        blobs = ((name, leaf) for name in unlike if (leaf := committed[name]) and leaf.mode != LINK)
        contents = self._git.checked_out(blobs)
        for name, change in changes.items():
            leaf = committed[name]
            old, new = (None if is_dir(side) else side for side in (change.old, change.new))
            clean = (
                old
                if name not in unlike
                else leaf and as_file(plan, change.path, leaf, contents.get((name, leaf)))
            )
            on_disk = plan.view.workspace.entry(change.path)
            if on_disk == clean != old:
                hint = "`agentguard refresh` merges your commit into the plan."
                raise Conflict("changed_on_disk", f"{some([change.path])} changed; nothing was written", hint)
            if old == clean or new is None:
                self._files[name] = new
            elif merged := self._without_edits(old, new, clean):
                self._files[name] = merged
            elif file_leaf(plan.view, change.path, algorithm) != plan.store.leaf(self._tip, name):
                self.dependent.add(change.path)

    def _without_edits(self, old: Entry | None, new: Entry, clean: Entry | None) -> Entry | None:
        """The plan's change from `old` to `new`, made to the committed file."""
        if not (old and clean and old.type == new.type == clean.type == "file"):
            return None
        blobs = self._plan.view.blobs
        data = merge3(blobs.read(old.hash), blobs.read(new.hash), blobs.read(clean.hash))
        mode = clean.mode if new.mode == old.mode else new.mode
        return None if data is None else Entry("file", mode, blobs.put(data), len(data))

    def commit(self, branch: str, message: str) -> str | None:
        """Returns the new tip, which is the old one if nothing was left uncommitted."""
        plan, git, tip = self._plan, self._git, self._tip
        tree = git.tree_with(tip, self._files) if self._files else plan.objects.tree_of(tip)
        tree = plan.store.tree_with(tree, self._undone)
        if not plan.objects.differences(plan.objects.tree_of(tip), tree):
            return tip
        who = [identity.rpartition(">")[0] for identity in git.identities()]
        made = plan.objects.commit(git.commit(branch, tip, tree, message, self._files))
        headers, _, text = made.text.partition("\n\n")
        names = [line.rpartition(">")[0].partition(" ")[2] for line in headers.split("\n")[:2]]
        has_message = "".join(message.split()) in "".join(text.split())
        if (made.tree, made.parents, names, has_message) != (tree, [tip] if tip else [], who, True):
            changed = sorted(plan.objects.differences(tree, made.tree)) or ["its author or message"]
            fault = f"a hook changed {some(changed)} in the last commit, which nobody has reviewed"
            raise Failed("git_failed", fault, "have the agent commit, and review that. Nothing was changed.")
        return made.oid
