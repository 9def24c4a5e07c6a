from surecall._utils.settings import Settings
from surecall.telemetry.settings import load
from surecall.tools.ops import Toolkit
from surecall.tools.sources.variables import expand


def test_variables_from_a_file_with_crlf_mean_the_same(monkeypatch, tmp_path):
    given = {"HOME": tmp_path, "DATABASE_URL": "", "MODEL": "local", "TELEMETRY_CONTENT": "true", "METRICS_PORT": ""}
    given |= {"OPS_SHOP_URL": "sqlite:///shop.db", "OPS_SHOP_CENTS": "true", "OPS_SHOP_TIMEZONE": "PRC"}
    given |= {"OPS_COMMAND_FOLDER": tmp_path, "OPS_COMMAND_PROGRAMS": "ls", "OPS_COMMAND_TIMEOUT": ""}
    read = []
    for end in "", "\r":
        for name, value in given.items():
            monkeypatch.setenv(f"SURECALL_{name}", f"{value}{end}")
        read.append([Settings().store_url, Settings().model, load(), Toolkit(), expand("${SURECALL_HOME}/x")])
    assert read[0] == read[1]
