"""What gets installed."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pawl

ROOT = Path(__file__).parent.parent


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    subprocess.run([sys.executable, "-m", "uv", "build", "--quiet", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
    [wheel] = tmp_path.glob("*.whl")
    sources = (path for path in (ROOT / "src").rglob("*") if path.is_file() and "__pycache__" not in path.parts)

    assert {str(path.relative_to(ROOT / "src")) for path in sources} <= set(zipfile.ZipFile(wheel).namelist())


def test_the_core_imports_no_extra():
    code = "import sys, pawl.api.server, pawl.features.admin.demo, pawl.tools.toolbox; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()

    assert not {"gguf", "huggingface_hub", "numpy", "psycopg", "xllamacpp"} & set(modules)


def test_every_public_name_can_be_imported():
    assert [getattr(pawl, name).__name__ for name in pawl.__all__] == pawl.__all__
