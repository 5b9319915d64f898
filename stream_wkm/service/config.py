"""Settings from flags, then the environment, then a config file, then defaults."""

import difflib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from stream_wkm.service.settings import ALL
from stream_wkm.service.settings.parsers import ENV_PREFIX, Setting, Typed

MAX_FILE_SIZE = 1 << 20
_DEPTH = 2  # of lists in a value, as in `init`
_ALIASES = {"k": "n_clusters"}

#: A setting's name, its value as typed, and where that was.
Entry = tuple[str, Typed, str]


class ConfigError(Exception):
    """The command cannot run as it was given. The message says what to change."""


class Config:
    """The settings of one command. `config[name]` is a value; `given` leaves the defaults out."""

    def __init__(
        self, flags: Mapping[str, str], environment: Mapping[str, str], path: str | None = None
    ) -> None:
        self.warnings: list[str] = []
        self._flags, self._environment = flags, environment
        self.path = path = path or environment.get(ENV_PREFIX + "CONFIG")
        entries = [*(_read_file(path) if path else ()), *self._read_environment(environment)]
        entries += [(name, typed, _spelling(name)) for name, typed in flags.items()]
        self._entries = entries
        self._values: dict[str, Any] = {}
        self._origins: dict[str, str] = {}
        for name, (typed, origin) in {name: (typed, origin) for name, typed, origin in entries}.items():
            try:
                self._values[name] = ALL[name].parse(typed)
            except ValueError as error:
                shown = "faulty" if ALL[name].sensitive else f"{typed!r:.200}"
                raise ConfigError(f"{origin} is {shown}, expected {error}") from None
            self._origins[name] = origin

    def __getitem__(self, name: str) -> Any:
        return self._values.get(name, ALL[name].default)

    def given(self, settings: Iterable[Setting]) -> dict[str, Any]:
        return {s.name: self._values[s.name] for s in settings if s.name in self._values}

    def origin(self, name: str) -> str:
        """Name a setting as the user wrote it, or as they would."""
        return self._origins.get(name) or (_spelling(name) if name in ALL else name)

    def is_flag(self, name: str) -> bool:
        """Whether the command line itself gives this setting."""
        return name in self._flags

    def every(self, name: str) -> list[Any]:
        """Each value given for a setting, from the weakest to the one that wins."""
        values = []
        for entry, typed, _ in self._entries:
            if entry == name:
                with suppress(ValueError):
                    values.append(ALL[name].parse(typed))
        return values

    def reread(self) -> Config:
        """The same command, with the config file as it is now."""
        if self.path and os.path.exists(self.path) and not os.path.isfile(self.path):
            raise ConfigError(f"config file {self.path} is no regular file, so it cannot be read again")
        return Config(self._flags, self._environment, self.path)

    def _read_environment(self, environment: Mapping[str, str]) -> Iterator[Entry]:
        for variable, typed in sorted(environment.items()):
            # Kubernetes sets STREAM_WKM_METRICS_PORT=tcp://... and the like for each Service.
            if not variable.startswith(ENV_PREFIX) or not typed or typed.startswith("tcp://"):
                continue
            name = _canonical(variable.removeprefix(ENV_PREFIX))
            if name in ALL:
                yield name, typed, variable
            elif near := difflib.get_close_matches(name, ALL, 1, 0.8):
                self.warnings.append(f"{variable} is not a setting; did you mean {ALL[near[0]].variable}?")


def _spelling(name: str) -> str:
    setting = ALL[name]
    return setting.variable if setting.secret else "-k" if name == "n_clusters" else setting.flag


def _canonical(key: str) -> str:
    name = key.strip().lower().replace("-", "_")
    return _ALIASES.get(name, name)


def _read_file(path: str) -> Iterator[Entry]:
    import yaml

    def as_typed(node: yaml.Node, depth: int, origin: str) -> Typed:
        if isinstance(node, yaml.ScalarNode):
            return node.value
        if isinstance(node, yaml.SequenceNode) and depth:
            return [as_typed(entry, depth - 1, origin) for entry in node.value]
        if isinstance(node, yaml.MappingNode) and depth == _DEPTH:
            pairs = [(str(as_typed(key, 0, origin)), as_typed(entry, 0, origin)) for key, entry in node.value]
            for key, count in Counter(key for key, _ in pairs).items():
                if count > 1:
                    raise ConfigError(f"{origin} names {key!r:.80} twice; keep one")
            return dict(pairs)
        raise ConfigError(f"{origin} is nested too deeply; give it a value, a list or `name: value` pairs")

    # Values stay text and are parsed like flags, so YAML cannot turn the label "no" into false.
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_SIZE + 1)
        if len(data) > MAX_FILE_SIZE:
            raise ConfigError(f"config file {path} is larger than 1 MiB; is it the right file?")
        root = yaml.compose(data, yaml.BaseLoader)
    except OSError as error:
        raise ConfigError(f"cannot read config file {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{path}, line {line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, RecursionError) as error:
        problem = str(error).partition("\n")[0]
        raise ConfigError(f"{path} is not valid YAML in UTF-8: {problem}") from None
    if root is None or not root.value:
        return
    if not isinstance(root, yaml.MappingNode):
        raise ConfigError(f"{path} must hold lines such as `n_clusters: 8`, with a space after the colon")
    seen = set()
    for key, node in root.value:
        where = f"{path}, line {key.start_mark.line + 1}"
        name = _canonical(str(as_typed(key, 0, f"{where}: the key")))
        if name not in ALL:
            nearest = difflib.get_close_matches(name, ALL, 1, 0)[0]
            raise ConfigError(f"{where}: unknown key {key.value!r:.80}; did you mean {nearest!r}?")
        if ALL[name].secret:
            raise ConfigError(f"{where}: {name} is a secret; set {ALL[name].variable} instead")
        if name in seen:
            raise ConfigError(f"{where}: {name} is set twice; keep one")
        seen.add(name)
        if (typed := as_typed(node, _DEPTH, f"{where}: {name}")) != "":
            yield name, typed, f"{where}: {name}"
