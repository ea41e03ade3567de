"""The file tools, in the order in which a model is shown them."""

from agentguard.tools.editing import edit_file, write_file
from agentguard.tools.moving import delete_file, move_file
from agentguard.tools.reading import read_file
from agentguard.tools.search import list_files, search_files
from agentguard.tools.tool import Tool

FILE_TOOLS: tuple[Tool, ...] = (
    list_files,
    read_file,
    search_files,
    write_file,
    edit_file,
    move_file,
    delete_file,
)
