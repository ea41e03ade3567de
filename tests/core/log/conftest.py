from tests.reports.conftest import audit, call, folder, log

__all__ = ["audit", "call", "folder", "log"]
