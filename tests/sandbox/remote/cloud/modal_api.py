"""Modal's two gRPC services, as far as a sandbox needs them. The messages are those that its SDK ships."""

import asyncio
import base64
import itertools
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from grpclib.server import Server
from modal_proto import api_pb2, task_command_router_pb2

from tests.sandbox.remote.cloud.service import Refusal, in_thread

_STATUSES = {
    "token": Status.UNAUTHENTICATED,
    "quota": Status.RESOURCE_EXHAUSTED,
    "gone": Status.FAILED_PRECONDITION,
}
_SERVICES = (
    api_pb2.DESCRIPTOR.services_by_name["ModalClient"],
    task_command_router_pb2.DESCRIPTOR.services_by_name["TaskCommandRouter"],
)


def _ticket():
    claims = base64.urlsafe_b64encode(json.dumps({"exp": time.time() + 9999}).encode()).decode()
    return f"none.{claims}.none"


class _Api:
    """Each method yields the fields of its replies."""

    def __init__(self, service):
        self._service, self._images = service, {}

    def AppGetOrCreate(self, request):
        yield {"app_id": "ap-1"}

    def EnvironmentGetOrCreate(self, request):
        yield {"environment_id": "en-1", "metadata": {"settings": {"image_builder_version": "2025.06"}}}

    def AuthTokenGet(self, request):
        yield {"token": _ticket()}

    def ImageGetOrCreate(self, request):
        lines = [line for base in request.image.base_images for line in self._images[base.image_id]]
        name = f"im-{len(self._images)}"
        self._images[name] = [*lines, *request.image.dockerfile_commands]
        yield {"image_id": name, "result": {"status": api_pb2.GenericResult.GENERIC_STATUS_SUCCESS}}

    def SandboxCreateV2(self, request):
        wanted = request.definition
        sandbox = self._service.create(
            image=self._images[wanted.image_id][0].removeprefix("FROM "),
            lifetime=wanted.timeout_secs,
            is_blocked=wanted.network_access.network_access_type == api_pb2.NetworkAccess.BLOCKED,
        )
        access = {"url": self._service.url, "jwt": _ticket()}
        yield {"sandbox_id": sandbox.id, "task_id": sandbox.id, "command_router_access": access}

    def SandboxTerminateV2(self, request):
        self._service.remove(request.sandbox_id)
        yield {}

    def TaskExecStart(self, request):
        executions = self._service.executions
        if request.exec_id not in executions:
            executions[request.exec_id] = self._service.sandboxes[request.task_id].start(request.command_args)
        yield {}

    def TaskExecStdinWrite(self, request):
        # The SDK repeats a write whose answer was lost, and counts on the offset to make that harmless.
        self._service.executions[request.exec_id].write(request.data, request.eof, request.offset)
        yield {}

    def TaskExecStdioRead(self, request):
        is_stdout = request.file_descriptor == task_command_router_pb2.TASK_EXEC_STDIO_FILE_DESCRIPTOR_STDOUT
        frames = map(self._service.executions[request.exec_id].frame, itertools.count())
        to_skip = request.offset
        for stream, data in itertools.takewhile(bool, frames):
            if (stream == 1) == is_stdout:
                if data[to_skip:]:
                    yield {"data": data[to_skip:]}
                to_skip = max(0, to_skip - len(data))

    def TaskExecWait(self, request):
        yield {"code": self._service.executions[request.exec_id].wait()}

    def __mapping__(self):
        methods = (
            method for service in _SERVICES for method in service.methods if hasattr(self, method.name)
        )
        return {
            f"/{method.containing_service.full_name}/{method.name}": self._handler(method)
            for method in methods
        }

    def _handler(self, method):
        request_type, reply_type = method.input_type._concrete_class, method.output_type._concrete_class

        async def handle(stream):
            request = await stream.recv_message()
            self._service.received += request.SerializeToString()
            try:
                if method.containing_service is _SERVICES[0]:
                    self._service.check(stream.metadata.get("x-modal-token-secret"))
                replies = getattr(self, method.name)(request)
                while (fields := await asyncio.to_thread(next, replies, None)) is not None:
                    await stream.send_message(reply_type(**fields))
            except Refusal as refusal:
                raise GRPCError(_STATUSES[refusal.kind], str(refusal)) from None

        cardinality = Cardinality.UNARY_STREAM if method.server_streaming else Cardinality.UNARY_UNARY
        return Handler(handle, cardinality, request_type, reply_type)


@contextmanager
def serving(service):
    """Yields the variables that lead the SDK here."""
    loop = asyncio.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(64))
    listener = socket.socket(
        proto=socket.IPPROTO_TCP
    )  # with no protocol named, asyncio leaves Nagle's delay on
    listener.bind(("127.0.0.1", 0))

    async def start():
        server = Server([_Api(service)])
        await server.start(sock=listener)
        return server

    server = loop.run_until_complete(start())
    in_thread(loop.run_forever)
    service.lead_to(listener.getsockname()[1])
    try:
        yield {
            "MODAL_SERVER_URL": service.url,
            "MODAL_TOKEN_ID": "made-up",
            "MODAL_TOKEN_SECRET": service.token,
        }
    finally:
        loop.call_soon_threadsafe(server.close)
