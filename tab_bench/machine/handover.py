"""Giving a new process its end of a pipe, and keeping Ctrl-C from it, so that this reaches the runner alone."""

import os
import sys
from multiprocessing import connection
from typing import Any

if sys.platform == "win32":
    import subprocess

    def handing_over(*handles: int) -> dict[str, Any]:
        """Return options for `Popen`."""
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": list(handles)})
        return {"startupinfo": startup, "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}

    def take_over(handle: int) -> Any:
        os.set_handle_inheritable(handle, False)
        return connection.PipeConnection(handle)

else:

    def handing_over(*handles: int) -> dict[str, Any]:
        """Return options for `Popen`."""
        return {"pass_fds": handles, "start_new_session": True}

    def take_over(handle: int) -> Any:
        os.set_inheritable(handle, False)
        return connection.Connection(handle)
