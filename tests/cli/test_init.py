import subprocess
import sys

import pytest

from surecall import SurecallError
from surecall.cli.init import init


@pytest.mark.slow
def test_the_project_passes_its_own_test(tmp_path):
    folder = tmp_path / "new" / "my 项目"
    init(folder)

    assert {path.name for path in folder.iterdir()} == {"agent.py", "tools.py", "test_agent.py", ".env.example"}
    tested = subprocess.run([sys.executable, "-P", "-m", "pytest", "-q"], cwd=folder, capture_output=True, text=True)
    assert "1 passed" in tested.stdout, tested.stdout + tested.stderr


def test_nothing_is_written_where_a_file_would_be_lost(tmp_path):
    (tmp_path / "tools.py").write_text("mine")

    with pytest.raises(SurecallError, match=r"already has tools\.py"):
        init(tmp_path)
    with pytest.raises(SurecallError, match="Cannot write a project"):
        init(tmp_path / "tools.py")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("tools.py", "mine")]
