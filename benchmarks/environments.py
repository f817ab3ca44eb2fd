"""Each peer runs in its own environment. `python -m benchmarks.environments NAME` prints its Python."""

import subprocess
import sys
from pathlib import Path

SCRATCH = Path(__file__).resolve().parent / ".scratch"
REQUIREMENTS = {
    "checks": "pandera[polars,pandas]==0.37.* patito==0.8.* dataframely==3.1.* diskcache==5.* pyarrow",
    "feast": "feast[duckdb,redis,postgres]==0.69.* psycopg[binary] valkey",
    "duckdb": "duckdb==2.0.* polars pyarrow",
    "evidently": "evidently==0.7.* pandas<3 pyarrow",
}
NO_TELEMETRY = {"DO_NOT_TRACK": "1", "FEAST_USAGE": "False", "GX_ANALYTICS_ENABLED": "false"}
# Without cached bytecode, a cold start would time the compiler.
CACHED_BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}


def python_of(environment: str | None) -> str:
    """The environment's interpreter, installed on first use. `None` is Colonnade's own."""
    if environment is None:
        return sys.executable
    folder = SCRATCH / "envs" / environment
    if not (folder / ".complete").exists():
        subprocess.run(
            ["uv", "venv", "-q", "--clear", "--no-project", "-p", sys.executable, folder], check=True
        )
        subprocess.run(
            ["uv", "pip", "install", "-q", "-p", folder, *REQUIREMENTS[environment].split()], check=True
        )
        (folder / ".complete").touch()
    return str(folder / "bin" / "python")


if __name__ == "__main__":
    print(python_of(sys.argv[1]))
