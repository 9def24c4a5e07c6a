import pytest

from surecall.demo.shop import fill
from tests.memory import temporal as temporal
from tests.standins.dingtalk import FaultyRobot
from tests.standins.smtp import MailServer
from tests.standins.weather import OpenMeteo
from tests.toolkit.helpers import TODAY


@pytest.fixture(params=["sqlite", "postgresql"])
def empty_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / '商店 #1.db'}"
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def shop_url(empty_url):
    fill(empty_url, TODAY)
    return empty_url


@pytest.fixture
def robot():
    robot = FaultyRobot()
    with robot.listening() as webhook:
        robot.settings = {"webhook": webhook, "secret": robot.secret}
        yield robot


@pytest.fixture
async def smtp(tmp_path):
    server = MailServer()
    async with server.listening(tmp_path) as server.settings:
        yield server


@pytest.fixture
def meteo():
    service = OpenMeteo()
    with service.listening() as service.settings:
        yield service
