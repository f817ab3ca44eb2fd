"""Settings: flags first, then `COLONNADE_*` variables, then `.env`, then `[tool.colonnade]`."""

import os
import re
import tomllib
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from dotenv import dotenv_values
from dotenv.parser import parse_stream
from pydantic import AfterValidator, Field, SecretStr, ValidationError
from pydantic_settings import (
    BaseSettings,
    DotEnvSettingsSource,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from colonnade.errors import UsageError, did_you_mean, nearest

DEFAULT_STORE = "colonnade.db"

# A secret that failed to arrive must not open the server, nor a missing location choose another store.
_NEVER_EMPTY = ("token", "write_token", "store")
# Kubernetes sets these in every pod beside a service whose name starts with "colonnade".
_SERVICE_LINK = re.compile(r"(\w+_)?(service_host|service_port(_\w+)?|port_\d+_(tcp|udp)(_\w+)?)")


def _trimmed(token: SecretStr) -> SecretStr:
    """A token pasted from a file often ends in a line break, which no header could carry."""
    if not (text := token.get_secret_value().strip()):
        raise ValueError("a token cannot be blank")
    return SecretStr(text)


Token = Annotated[SecretStr, AfterValidator(_trimmed)]


class Settings(BaseSettings):
    """What the command line and the server need to know. A keyword of `None` counts as not given.

    `.env`, `pyproject.toml` and a relative store are those of the project that `definitions` belongs to.
    """

    model_config = SettingsConfigDict(
        env_prefix="COLONNADE_",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        dotenv_filtering="only_existing",
        frozen=True,
    )

    # Locations can hold passwords, so they stay out of the repr.
    store: str = Field(default=DEFAULT_STORE, min_length=1, repr=False)
    online: str | None = Field(default=None, repr=False)
    definitions: Path = Path("features.py")

    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    workers: int = Field(default=1, ge=1)
    token: Token | None = None
    write_token: Token | None = None
    max_body_mb: int = Field(default=32, ge=1)
    max_keys: int = Field(default=10_000, ge=1)
    max_records: int = Field(default=100_000, ge=1)
    max_values: int = Field(default=100_000, ge=1)
    max_answer_mb: int = Field(default=64, ge=1)
    models: dict[str, Path] = {}
    shadows: dict[str, Path] = {}
    reload: bool = False
    push_sources: dict[str, Annotated[list[str], Field(min_length=1)]] = {}
    log_sample_rate: float = Field(default=1.0, ge=0, le=1)
    log_max_mb: int = Field(default=256, ge=1)
    log_retention: timedelta = Field(default=timedelta(days=7), gt=timedelta(0))
    prediction_retention: timedelta = Field(default=timedelta(days=90), gt=timedelta(0))

    def __init__(self, **flags: Any) -> None:
        try:
            super().__init__(**{name: value for name, value in flags.items() if value is not None})
        except ValidationError as error:
            raise UsageError("\n".join(self._problems(error))) from None
        except tomllib.TOMLDecodeError as error:
            raise UsageError(f"pyproject.toml is not valid TOML: {error}") from None
        except SettingsError as error:
            name = next((each for each in ("models", "shadows") if f'"{each}"' in str(error)), "push_sources")
            example = '{"source": ["table"]}' if name == "push_sources" else '{"name": "file.model"}'
            raise UsageError(f"COLONNADE_{name.upper()} is not JSON; write it as {example}") from None
        except UnicodeDecodeError:
            raise UsageError(".env or pyproject.toml is not UTF-8 text; save it as UTF-8") from None

    @classmethod
    def _problems(cls, error: ValidationError) -> list[str]:
        problems = []
        for problem in error.errors():
            name = str(problem["loc"][0])
            fix = f"set COLONNADE_{name.upper()}, or {name} under [tool.colonnade]"
            if problem["type"] == "extra_forbidden":
                problems.append(f'unknown setting "{name}"{did_you_mean(name, cls.model_fields)}')
            elif problem["type"] == "missing":
                problems.append(f"setting {name} is missing; {fix}")
            else:
                value = "its value" if name.endswith(("token", "store", "online")) else repr(problem["input"])
                problems.append(f"setting {name}: {value} is refused ({problem['msg']}); {fix}")
        return problems

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        _check_variables(os.environ, cls.model_fields, place="the environment")
        given = env_settings() | init_settings()
        folder = _project_of(Path(given["definitions"])) if "definitions" in given else Path()
        _check_dotenv(folder / ".env", cls.model_fields)
        saved = _read_pyproject(folder / "pyproject.toml", cls.model_fields)
        saved |= DotEnvSettingsSource(settings_cls, env_file=folder / ".env")()
        store = saved.get("store", DEFAULT_STORE)
        if (
            folder != Path()
            and isinstance(store, str)
            and store
            and not re.match(r"\w[\w+]+://|:memory:", store)
        ):
            saved["store"] = str(folder / Path(store).expanduser())
        for name in ("models", "shadows"):
            if isinstance(files := saved.get(name), dict):
                saved[name] = {
                    key: file if "://" in str(file) else folder / str(file) for key, file in files.items()
                }
        return init_settings, env_settings, InitSettingsSource(settings_cls, saved)


def _project_of(definitions: Path) -> Path:
    """The nearest folder, from the file's own upwards, that is the current one or has settings or a store.

    With none, the file is shared if the current folder has those, and otherwise starts a project of its own.
    """
    own, here = definitions.parent.resolve(), Path.cwd().resolve()
    for folder in (own, *own.parents, here):
        if folder == here and own.is_relative_to(here):
            return Path()
        # Running from beside a shared file must not make a common ancestor, such as home, the project.
        if _is_project(folder) and (folder in (own, here) or (folder / "pyproject.toml").is_file()):
            return Path() if folder == here else folder
    return own


def _is_project(folder: Path) -> bool:
    marks = {folder / ".env": rb"(?i)colonnade_", folder / "pyproject.toml": rb"tool\.colonnade"}
    return (folder / DEFAULT_STORE).exists() or any(
        file.is_file() and re.search(mark, file.read_bytes()) for file, mark in marks.items()
    )


def _read_pyproject(path: Path, settings: Mapping[str, object]) -> dict[str, Any]:
    tools = tomllib.loads(path.read_text("utf-8")).get("tool", {}) if path.is_file() else {}
    for tool in tools.keys() - {"colonnade"}:
        if nearest(tool, ["colonnade"]) and settings.keys() & tools[tool]:
            raise UsageError(f"{path}: [tool.{tool}] is not read; did you mean [tool.colonnade]?")
    return dict(tools.get("colonnade", {}))


def _check_dotenv(path: Path, settings: Mapping[str, object]) -> None:
    """Refuse what its reader would pass over in silence."""
    if not path.is_file():
        return
    with path.open(encoding="utf-8-sig") as lines:
        for line in parse_stream(lines):
            unread = line.error or (line.key and line.value is None)
            if unread and "colonnade_" in line.original.string.lower():
                raise UsageError(f"{path}, line {line.original.line}: write a setting as NAME=value")
    _check_variables(dotenv_values(path, encoding="utf-8-sig"), settings, place=str(path))


def _check_variables(
    variables: Mapping[str, str | None], settings: Mapping[str, object], *, place: str
) -> None:
    """No message has a value, since any of them may be a secret."""
    for variable, value in variables.items():
        prefix, _, name = variable.lower().partition("_")
        if prefix != "colonnade":
            if name in settings and nearest(prefix, ["colonnade"]):
                raise UsageError(f"{place}: {variable} is not read; did you mean COLONNADE_{name.upper()}?")
        elif name in _NEVER_EMPTY and not value:
            raise UsageError(f"{place}: {variable} is empty; give it a value, or remove it")
        elif name not in settings and not (
            _SERVICE_LINK.fullmatch(name) or (value or "").startswith("tcp://")
        ):
            fix = (
                f"; did you mean COLONNADE_{near.upper()}?"
                if (near := nearest(name, settings))
                else "; remove it"
            )
            raise UsageError(f"{place}: {variable} is not a setting{fix}")
