"""The preview command."""

import json
from argparse import Namespace

from stream_wkm import checkpoint
from stream_wkm.cli.logs import printable
from stream_wkm.service.config import Config, ConfigError
from stream_wkm.service.settings import MODEL


def preview(config: Config, arguments: Namespace) -> None:
    if not config["checkpoint"]:
        raise ConfigError("preview needs a model; name its checkpoint folder or file")
    if not (changes := config.given(MODEL)):
        raise ConfigError("preview needs a change; pass --shares, -k or a config file")
    moves = checkpoint.load(config["checkpoint"]).model.preview(changes)
    flows, total = (moves.flows, moves.total) if moves else ([], 0.0)
    if arguments.json:
        records = [{"from": source, "to": target, "weight": weight} for source, target, weight in flows]
        print(json.dumps({"total": total, "flows": records}, indent=2))
        return
    rows = [(printable(source), printable(target), f"{weight:.2%}") for source, target, weight in flows]
    if rows:
        rows.insert(0, ("from", "to", "weight"))
        first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
        for source, target, weight in rows:
            print(f"{source:<{first}}  {target:<{second}}  {weight:>7}")
    print(f"{total:.2%} of the weight would move")
