"""Writes the wheel of one machine, for scripts/release: wheel.py DIRECTORY VERSION MACHINE EXECUTABLE NOTICES TIME"""

from __future__ import annotations

import base64
import hashlib
import json
import sys
import time
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def main(directory: str, version: str, machine: str, executable: str, notices: str, changed: str) -> None:
    platforms = [f"manylinux_2_17_{machine}", f"manylinux2014_{machine}"]
    info, program = f"muster-{version}.dist-info", f"muster-{version}.data/scripts/muster"
    summary = json.loads((ROOT / "package.json").read_text())["description"]
    clients = ROOT / "src/clients"
    texts = {
        "METADATA": f"Metadata-Version: 2.1\nName: muster\nVersion: {version}\nSummary: {summary}\n"
        "Classifier: Private :: Do Not Upload\nClassifier: Typing :: Typed\nRequires-Python: >=3.8\n",
        "WHEEL": "Wheel-Version: 1.0\nGenerator: muster\nRoot-Is-Purelib: false\n"
        + "".join(f"Tag: py3-none-{platform}\n" for platform in platforms),
    }
    files = {
        "muster/__init__.py": (clients / "muster.py").read_bytes(),
        "muster/py.typed": b"",
        **{f"muster_torch/{path.name}": path.read_bytes() for path in sorted(clients.glob("muster_torch/*.py"))},
        "muster_torch/py.typed": b"",
        program: Path(executable).read_bytes(),
        **{f"{info}/{name}": text.encode() for name, text in texts.items()},
        f"{info}/entry_points.txt": (clients / "muster_torch/entry_points.txt").read_bytes(),
        f"{info}/NOTICES": Path(notices).read_bytes(),
    }
    record = [f"{name},sha256={digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()

    with zipfile.ZipFile(Path(directory, f"muster-{version}-py3-none-{'.'.join(platforms)}.whl"), "w") as wheel:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name, time.gmtime(int(changed))[:6])
            entry.external_attr = (0o100755 if name == program else 0o100644) << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)


def digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


main(*sys.argv[1:])
