"""Guard against a damaged .xls file, on which the compiled reader may abort the process."""

import os
import subprocess
import sys

_XLS_TRIAL = """
import sys, fastexcel
if sys.platform == "linux":
    import resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
try:
    book = fastexcel.read_excel(sys.stdin.buffer.read())
    widths = [book.load_sheet(name, header_row=None, n_rows=1, dtypes="string").width for name in book.sheet_names]
except BaseException:
    widths = []  # The real reading will report this.
sys.exit(max(widths, default=0) > 256)  # the format's limit
"""


def check_xls(data: bytes) -> None:
    """Open an old workbook in another process first: one wrong byte can make the reader claim terabytes, and abort."""
    trial = subprocess.run(
        [sys.executable, "-P", "-c", _XLS_TRIAL],
        input=data,
        capture_output=True,
        env=os.environ | {"RUST_BACKTRACE": "0"},
    )
    if trial.returncode:
        raise ValueError("its sizes are impossible")
