"""`surecall manifest`."""

import json
from importlib.resources import files
from typing import Annotated, Literal

import typer
import yaml


def manifest(service: Annotated[Literal["slack", "dingtalk"], typer.Argument()]) -> None:
    """Print the Slack app's manifest, or the DingTalk card's template, as the JSON that the service imports."""
    content = yaml.safe_load(files("surecall.console.messengers").joinpath(f"{service}.yaml").read_text("utf-8"))
    if service == "dingtalk":  # its editor makes `widgetInfo` from the rest
        content = {"editorData": json.dumps(content), "widgetInfo": "", "type": "im", "mode": "card"}
    print(json.dumps(content, indent=2))
