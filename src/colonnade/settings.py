"""Settings: flags first, then `COLONNADE_*` variables, then `.env`, then `[tool.colonnade]`."""

import tomllib
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, SecretStr, ValidationError
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    PyprojectTomlConfigSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from colonnade.errors import UsageError, did_you_mean


def _trimmed(token: SecretStr) -> SecretStr:
    """A token pasted from a file often ends in a line break, which no header could carry."""
    if not (text := token.get_secret_value().strip()):
        raise ValueError("a token cannot be blank")
    return SecretStr(text)


Token = Annotated[SecretStr, AfterValidator(_trimmed)]


class Settings(BaseSettings):
    """What the command line and the server need to know. A keyword of `None` counts as not given."""

    model_config = SettingsConfigDict(
        env_prefix="COLONNADE_",
        env_file=".env",
        env_ignore_empty=True,
        pyproject_toml_table_header=("tool", "colonnade"),
        dotenv_filtering="match_prefix",
        frozen=True,
    )

    # Locations can hold passwords, so they stay out of the repr.
    store: str = Field(default="colonnade.db", min_length=1, repr=False)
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
    push_sources: dict[str, Annotated[list[str], Field(min_length=1)]] = {}
    log_sample_rate: float = Field(default=1.0, ge=0, le=1)
    log_max_mb: int = Field(default=256, ge=1)
    log_retention: timedelta = Field(default=timedelta(days=7), gt=timedelta(0))

    def __init__(self, **flags: Any) -> None:
        try:
            super().__init__(**{name: value for name, value in flags.items() if value is not None})
        except ValidationError as error:
            raise UsageError("\n".join(self._problems(error))) from None
        except tomllib.TOMLDecodeError as error:
            raise UsageError(f"pyproject.toml is not valid TOML: {error}") from None
        except SettingsError:
            raise UsageError(
                'COLONNADE_PUSH_SOURCES is not JSON; write it as {"source": ["table"]}'
            ) from None
        except UnicodeDecodeError:
            raise UsageError(".env or pyproject.toml is not UTF-8 text; save it as UTF-8") from None

    @classmethod
    def _problems(cls, error: ValidationError) -> list[str]:
        problems = []
        for problem in error.errors():
            name = str(problem["loc"][0]).removeprefix("colonnade_")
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
        return init_settings, env_settings, dotenv_settings, PyprojectTomlConfigSettingsSource(settings_cls)
