"""What a plan's files hold beyond its commits, as one more commit. The person's own edits stay out of it."""

from collections.abc import Callable, Iterator

from agentguard.base.display import some
from agentguard.base.merge import merge3
from agentguard.core.files import Change, Entry, is_dir, parents
from agentguard.core.git.layout import role_of
from agentguard.core.git.objects import LINK, SUBMODULE, TREE, Leaf, file_leaf
from agentguard.core.git.rewrite.catching_up import as_file
from agentguard.core.git.rewrite.git_plan import GitPlan
from agentguard.core.git.rewrite.moves import before_plan
from agentguard.core.git.rewrite.sandboxed import SandboxedGit
from agentguard.core.git.setup.triggers import Triggers
from agentguard.errors import Conflict, Failed


class Uncommitted:
    def __init__(
        self, plan: GitPlan, git: SandboxedGit, head: str | None, is_scratch: Callable[[str], bool]
    ) -> None:
        self._plan, self._git, self._head, self._tip = plan, git, head, plan.tip()
        self._triggers = Triggers(plan.view)
        self.left_out: list[str] = []
        self.dependent: set[str] = set()  # the paths whose changes cannot be made without the person's
        self._files: dict[str, Entry | None] = {}  # by git's names
        changes = self._committable()
        # A program among the files that stay behind could stand in for a filter, and choose what lands.
        self._filtering = git.without(self.left_out)
        self._add(changes)
        # What was committed and then put back as it was is no change to the plan's files.
        undone = plan.store.changed(head, self._tip) - changes.keys()
        paths = {name: plan.repository.path_of(name) for name in undone}
        leaves = {
            name: plan.store.leaf(head, name) for name, it in paths.items() if it and not is_scratch(it)
        }
        self._leaves = {name: leaf for name, leaf in leaves.items() if self._was_put_back(name)}
        self._leaves |= dict.fromkeys(self._untracked_now())
        self.dependent |= {*self._moved_from_untracked(changes), *self._in_the_way()}

    def _committable(self) -> dict[str, Change]:
        plan, changes, untracked = self._plan, {}, []
        folders = {folder for path in plan.view.staged for folder in parents(path)}
        for path, change in sorted(plan.view.staged.items()):
            name = plan.name_of(path)
            if role_of(change) or name is None:
                continue
            if all(side is None or is_dir(side) for side in (change.old, change.new)):
                self.left_out += [path] if change.new and path not in folders else []
            elif self._is_in_inner_repository(name):
                self.left_out.append(path)
            elif plan.store.leaf(self._tip, name) or plan.store.leaf(self._head, name):
                changes[name] = change
            elif change.new is None:
                self.left_out.append(path)
            else:
                changes[name] = change
            if name in changes and not (plan.store.leaf(self._tip, name) or self._was_staged(name)):
                untracked.append(name)
        self.left_out += [changes.pop(name).path for name in sorted(self._git.ignored(untracked))]
        return changes

    def _is_in_inner_repository(self, name: str) -> bool:
        plan = self._plan
        for folder in parents(name):
            leaf, path = self._entry_at_tip(folder), plan.repository.path_of(folder)
            if leaf.mode == SUBMODULE if leaf else path and plan.view.stat(f"{path}/.git"):
                return True
        return False

    def _entry_at_tip(self, name: str) -> Leaf | None:
        """Also of a folder."""
        return self._plan.objects.leaf(self._plan.objects.tree_of(self._tip), name)

    def _was_staged(self, name: str) -> bool:
        """By the agent, as with `git add -f`."""
        return bool(self._plan.index and self._plan.area.leaf(name))

    def _untracked_now(self) -> set[str]:
        """What the agent took out of the index and git ignores, so that `git add -A` would leave it out."""
        plan = self._plan
        names = plan.area.differences(plan.earlier_area) if plan.index else ()
        gone = [name for name in names if not plan.area.leaf(name) and plan.store.leaf(self._tip, name)]
        return self._git.ignored(sorted(gone))

    def _moved_from_untracked(self, changes: dict[str, Change]) -> Iterator[str]:
        """The person's untracked files that would be committed under another name."""
        added = {change.new.hash for change in changes.values() if change.new and change.new.size}
        for change in map(self._plan.view.staged.__getitem__, self.left_out):
            if change.new is None and change.old and change.old.hash in added:
                yield change.path

    def _in_the_way(self) -> Iterator[str]:
        """Committed files that only the person has removed, where the plan has a folder, or the reverse."""
        plan = self._plan
        for name in (name for name, entry in self._files.items() if entry):
            others = [folder for folder in parents(name) if plan.store.leaf(self._tip, folder)]
            if (leaf := self._entry_at_tip(name)) and leaf.mode == TREE:
                others += [f"{name}/{inner}" for inner in plan.objects.differences(None, leaf.oid)]
            yield from (plan.repository.path_of(it) or it for it in others if it not in self._files)

    def _was_put_back(self, name: str) -> bool:
        """Not a file that only left the index, nor one that a command cannot write, such as a hidden one."""
        plan = self._plan
        path, leaves = plan.repository.path_of(name) or "", (self._head, self._tip)
        is_link = any(
            leaf and leaf.mode == SUBMODULE for leaf in (plan.store.leaf(it, name) for it in leaves)
        )
        is_unwritten = (
            plan.area.is_skipped(name) or plan.view.workspace.is_hidden(path) or self._triggers.holds(path)
        )
        if is_link or is_unwritten or path in plan.view.staged:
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
        contents = self._filtering.checked_out(blobs)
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
            if old == clean:
                self._files[name] = new
            elif new is None:
                self.dependent.add(change.path)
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
        tree = self._filtering.tree_with(tip, self._files) if self._files else plan.objects.tree_of(tip)
        tree = plan.store.tree_with(tree, self._leaves)
        if not plan.objects.differences(plan.objects.tree_of(tip), tree):
            return tip
        who = [identity.rpartition(">")[0] for identity in git.identities()]
        made = plan.objects.commit(git.commit(branch, tip, tree, message, self._files))
        headers, _, text = made.text.partition("\n\n")
        lines = [line for line in headers.split("\n") if not line.startswith("encoding ")]
        names = [line.rpartition(">")[0].partition(" ")[2] for line in lines]
        has_message = "".join(message.split()) in "".join(text.split())
        if (made.tree, made.parents, names, has_message) != (tree, [tip] if tip else [], who, True):
            changed = sorted(plan.objects.differences(tree, made.tree)) or ["its author or message"]
            fault = f"a hook changed {some(changed)} in the last commit, which nobody has reviewed"
            raise Failed("git_failed", fault, "have the agent commit, and review that. Nothing was changed.")
        return made.oid
