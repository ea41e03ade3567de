"""The files of the person's skills, as resources: under `launch` no other tool reaches them."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import mcp_types as types
from mcp.shared.exceptions import MCPError

INSTRUCTIONS = " To open a skill's file outside the project, read this server's resource file://PATH."


class SkillFiles:
    """`file` holds their texts by path. Nothing else is ever opened."""

    def __init__(self, file: Path) -> None:
        self._texts: dict[str, str] = json.loads(file.read_text())

    def handlers(self) -> dict[str, Any]:
        return {"on_list_resources": self._list, "on_read_resource": self._read}

    async def _list(self, request: object, params: object) -> types.ListResourcesResult:
        skills = [Path(path) for path in self._texts if path.endswith("/SKILL.md")]
        return types.ListResourcesResult(
            resources=[types.Resource(uri=path.as_uri(), name=path.parent.name) for path in skills]
        )

    async def _read(
        self, request: object, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        text = self._texts.get(unquote(params.uri.removeprefix("file://")))
        if text is None:
            message = "that is no text file of the person's skills. For the project's files, use read_file."
            raise MCPError(types.INVALID_PARAMS, message)
        return types.ReadResourceResult(contents=[types.TextResourceContents(uri=params.uri, text=text)])
