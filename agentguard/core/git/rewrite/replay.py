"""Replay a plan's commits on the refs as the person now has them. Their own commits are never rewritten.

Each commit's whole tree is merged with the new tip, from the old one. So a merge keeps its resolution, and a
clash in one commit leaves no trace in the next.

After a switch, the commits go on top of the person's new branch. Those on a branch that the agent made follow
the person's only while that branch is checked out in the plan. After the agent's merge or pull, they go on
top of a merge of the two. A plan's reset, amend or deletion of a branch lapses once the person has moved it.
"""

from agentguard.core.git.formats.index import BadData
from agentguard.core.git.layout import stands_for
from agentguard.core.git.objects import Commit
from agentguard.core.git.rewrite.git_plan import GitPlan
from agentguard.core.git.rewrite.merges import Sides, settled_merges
from agentguard.core.git.rewrite.moves import STASH, Move, holder_of, is_record, value_of
from agentguard.core.git.rewrite.sandboxed import SandboxedGit

_NOBODY = "author - <> 0 +0000\ncommitter - <> 0 +0000\n\n"  # for commits that only tell git what to merge


class Replay:
    """Afterwards each of the plan's moves starts where the workspace has its ref."""

    def __init__(self, plan: GitPlan, git: SandboxedGit) -> None:
        self._plan, self._git, self._moves = plan, git, plan.moves
        self.clashes: dict[str, Sides] = {}  # at the tips, which have the plan's side
        self.former_names: dict[str, str] = {}  # of those of them that the plan renamed
        self.lapsed: list[str] = []  # the refs whose moves have no meaning any more
        self.onto = plan.on_disk.resolve("HEAD")
        self.start = plan.start(otherwise=self.onto)
        self.tip = plan.tip()  # as it was

    def run(self) -> None:
        plan = self._plan
        is_forked = self._place_head()
        for name in list(self._moves):
            now = value_of(plan.on_disk, name)
            if now != self._moves[name].old:
                if plan.is_in_sequence() and name.startswith("refs/heads/"):
                    raise BadData("the plan holds a stopped rebase or cherry-pick, which has to end first")
                self._moves[name] = Move(now, self._value_on(name, now))
        holder, tip = holder_of(plan.value("HEAD")), plan.tip()
        if is_forked and tip and self.onto and plan.base_of(tip, plan.commits([tip])) == self.start:
            tip = self._carried(self.start, self.onto, tip)
            self._moves[holder] = self._moves[holder]._replace(new=tip)

    def _place_head(self) -> bool:
        """Returns whether the plan left the person's branch for a new one, and that has to follow theirs."""
        moves, head, on_disk = self._moves, self._moves.get("HEAD"), self._plan.on_disk.value("HEAD")
        if head is None:
            return False
        was, wanted, now = holder_of(head.old), holder_of(head.new), holder_of(on_disk)
        if was == wanted == now:
            return False
        if was == wanted and self.onto and not self._is_moved(now):  # the commits go where the person went
            moves[now] = moves.pop(was)
            if now != "HEAD":
                moves["HEAD"] = Move(on_disk, on_disk)
            return False
        is_new = wanted == "HEAD" or moves[wanted].old is None
        moves["HEAD"] = Move(on_disk, head.new)
        is_forked = is_new and self.onto != self.start and (now == was or not self._is_moved(was))
        if is_forked and self._plan.is_in_sequence():
            raise BadData("the plan holds a stopped rebase, which has to end first")
        return is_forked

    def _is_moved(self, name: str) -> bool:
        return name != "HEAD" and name in self._moves and self._moves[name].old != self._moves[name].new

    def _value_on(self, name: str, now: str | None) -> str | None:
        """For a ref that the person has moved too."""
        plan, (old, new) = self._plan, self._moves[name]
        if new in (old, now):
            return now
        if is_record(name):
            return new
        if name == STASH:
            had, wanted = (old or "").split(), (new or "").split()
            kept = [oid for oid in (now or "").split() if oid in wanted or oid not in had]
            return " ".join(dict.fromkeys([*kept, *(oid for oid in wanted if oid not in had)])) or None
        if now is None:
            return new
        if new and not (stands_for(new) or stands_for(now)):
            if name.startswith("refs/remotes/"):
                return new if plan.store.is_ancestor(now, new) else now
            if name == "HEAD" or name.startswith(("refs/heads/", "refs/notes/")):
                start = old or plan.base_of(new, plan.commits([new]))
                if old and plan.store.is_ancestor(new, old):
                    self.lapsed.append(name)
                return self._carried(start, now, new)
        self.lapsed.append(name)
        return now

    def _carried(self, start: str | None, onto: str, tip: str) -> str:
        """What the commits from `start` to `tip` end in on `onto`. The plan's later commits come along."""
        plan = self._plan
        own, in_tip = plan.commits([*plan.tips(), *plan.ids_in_records("MERGE_HEAD")]), plan.commits([tip])
        line = list(plan.line_of(tip, own))
        mine = self._as_if_from(onto, start)
        ground = self._joined(plan.base_of(tip, own), start, onto, mine, is_tip=not line)
        if not line:
            return ground
        chosen: dict[str, Commit] = {}
        on_line, tips = set(line), set(plan.tips())
        for oid, commit in own.items():
            is_merged_in = oid in in_tip and start in commit.parents
            if oid in on_line or is_merged_in or not chosen.keys().isdisjoint(commit.parents):
                chosen[oid] = commit
        pairs = [(mine, self._as_if_from(oid, start) if oid in tips else oid) for oid in chosen]
        merges = dict(zip(chosen, settled_merges(plan, self._git, pairs), strict=True))
        for oid in tips & merges.keys():
            self.clashes |= merges[oid].clashes
        self._find_former_names(start, onto)

        def parents_for(commit: Commit) -> list[str]:
            parents = [onto if parent == start else parent for parent in commit.parents]
            return [ground, *parents[1:]] if commit.oid == line[-1] else parents

        plan.rewrite(
            chosen, tree_for=lambda it: merges[it.oid].tree, parents_for=parents_for, drops_emptied=True
        )
        return plan.successors.get(tip) or tip

    def _find_former_names(self, start: str | None, onto: str) -> None:
        store = self._plan.store
        changed = store.changed(start, onto) if self.clashes else ()
        names = {store.leaf(onto, name): name for name in changed}
        for name, sides in self.clashes.items():
            if sides.mine and sides.mine in names and store.leaf(onto, name) is None:
                self.former_names[name] = names[sides.mine]

    def _as_if_from(self, commit: str, start: str | None) -> str:
        """With its tree, and `start` among its ancestors: git then counts all since as its changes."""
        parents = dict.fromkeys(filter(None, (start, commit)))
        return self._plan.store.commit(self._plan.objects.commit(commit).tree, list(parents), _NOBODY)

    def _joined(self, base: str | None, start: str | None, onto: str, mine: str, *, is_tip: bool) -> str:
        """A commit that has `onto`, and `base` too if the plan pulled or merged that."""
        plan, store = self._plan, self._plan.store
        if base is None or any(store.is_ancestor(base, it) for it in filter(None, (start, onto))):
            return onto
        if store.is_ancestor(onto, base):
            return base
        (merge,) = settled_merges(plan, self._git, [(mine, base)])
        if is_tip:
            self.clashes |= merge.clashes
        author, committer = self._git.identities()
        text = f"author {author}\ncommitter {committer}\n\nMerge commit '{base}'\n"
        return store.commit(merge.tree, [onto, base], text)
