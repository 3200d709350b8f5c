import os
import threading

import pytest


@pytest.fixture(params=["file", "pipe"])
def write_input(request, tmp_path):
    """A function that writes bytes to a file or pipe and returns its path, named as the module's `INPUT_NAME`."""

    def write_content(content):
        path = tmp_path / request.module.INPUT_NAME
        if request.param == "file":
            path.write_bytes(content)
        else:
            os.mkfifo(path)
            threading.Thread(target=path.write_bytes, args=[content], daemon=True).start()
        return path

    return write_content
