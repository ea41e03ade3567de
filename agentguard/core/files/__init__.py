"""Confined file access: the only code that opens a path in the user's project."""

from agentguard.core.files.blobs import CHUNK, SPARE, Blobs
from agentguard.core.files.disk import Disk
from agentguard.core.files.draft import UMASK, Draft
from agentguard.core.files.entries import (
    FOLDER_BITS,
    Area,
    Change,
    Entry,
    Node,
    Type,
    is_dir,
    join,
    parent,
    parents,
)
from agentguard.core.files.hiding import hidden_error
from agentguard.core.files.ignore import Ignored, IgnoreFile, down_to, ignore_files, ignored_names, rules_in
from agentguard.core.files.links import Trail, trace
from agentguard.core.files.root import ABSENT, Root, node_of
from agentguard.core.files.view import MAX_DEPTH, Staged, View, path_fault
from agentguard.core.files.workspace import OutsideGit, Workspace
