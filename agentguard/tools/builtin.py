"""The built-in tools, in the order in which a model is shown them."""

from agentguard.tools.command import run_command
from agentguard.tools.editing import edit_file, write_file
from agentguard.tools.jobs import check_job
from agentguard.tools.moving import delete_file, move_file
from agentguard.tools.plan import discard_changes, show_plan, submit_plan
from agentguard.tools.reading import read_file
from agentguard.tools.search import list_files, search_files

_FILE_TOOLS = (list_files, read_file, search_files, write_file, edit_file, move_file, delete_file)
BUILT_IN = (*_FILE_TOOLS, run_command, check_job, show_plan, discard_changes, submit_plan)
