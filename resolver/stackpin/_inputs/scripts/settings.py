"""An installer's options: those that files and variables add, and those not followed."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from msgspec.structs import replace

from stackpin._core.errors import InputError
from stackpin._core.finding import Location
from stackpin._core.text import redact
from stackpin._inputs.build_files import setting
from stackpin._inputs.documents import load_toml
from stackpin._inputs.scripts.file_commands import text_file
from stackpin._inputs.scripts.image_files import BuildFiles
from stackpin._inputs.scripts.install_calls import Call, takes_value
from stackpin._inputs.scripts.installs import Installs
from stackpin._inputs.scripts.unfollowed import is_gpu_package
from stackpin._inputs.text import Source
from stackpin._matrix.installers import option_patterns

_HOMES = ("/root", "~", "$HOME", "${HOME}")
_PIP_LINE = re.compile(r"^([a-z_-]++) *+[=:](.*+(?:\n[ \t]++\S.*+)*+)", re.MULTILINE)
_CONDA_LINE = re.compile(r"^(\w++):(.*+(?:\n[ -].*+)*+)", re.MULTILINE)
_ONE_VALUE = ("exclude-newer", "exclude-newer-package")


def with_settings(call: Call, variables: Mapping[str, str], installs: Installs) -> Call:
    """The last value of an option wins, so the command's own come last."""
    if not (call.is_uv or re.match(r"pip(?!env)|\$", call.action)):
        return call
    prefix, found = "UV_" if call.is_uv else "PIP_", dict[str, str]()
    if not call.has("--no-config", "--isolated") and not variables.get(f"{prefix}NO_CONFIG"):
        own = [variables.get(f"{prefix}CONFIG_FILE", ""), *call.values("--config-file")]
        for name in filter(None, (*_config_files(call, installs.files), *own)):
            if file := text_file(name, installs.files):
                found |= _of_uv(Source(file.text, name), call) if call.is_uv else _of_pip(file.text)
        found |= {} if call.is_uv else installs.settings
    named = (
        (name.removeprefix(prefix), v)
        for name, v in variables.items()
        if name[:4].startswith(prefix)
    )
    found |= {name.lower().replace("_", "-"): value for name, value in named if value}
    matters, options = option_patterns(installs.matrix).settings, []
    for key, text in found.items():
        if not re.fullmatch(matters, key) or (key == "index" and not call.is_uv):
            continue
        if takes_value(f"--{key}"):
            values = [text.strip()] if key in _ONE_VALUE else text.split()
            options += [(f"--{key}", value, call.location) for value in values]
        elif text.strip().lower() not in ("", "0", "false", "no", "off"):
            options.append((f"--{key}", "", call.location))
    return replace(call, options=[*options, *call.options])


def report_options(call: Call, installs: Installs) -> None:
    """An option may change the packages, unless it is known not to or is followed."""
    patterns = option_patterns(installs.matrix)
    for name, value, location in call.options:
        key = name.removeprefix("--")
        if re.fullmatch(f"{patterns.followed}|{patterns.harmless}|{patterns.older}", key[:100]):
            continue
        names = re.split(r"[\s,]+", value[:2000])
        is_for_gpu = ":all:" in names or any(is_gpu_package(n, installs.matrix) for n in names)
        if is_for_gpu or not re.fullmatch(patterns.of_packages, key[:100]):
            _doubt(f"{name} {value}", installs, location)


def _doubt(option: str, installs: Installs, location: Location) -> None:
    message = f"`{redact(option.strip())}` is not followed, and may change what is installed"
    installs.doubt(message, location)


def configure_conda(call: Call, installs: Installs) -> None:
    key, value, *_ = (*(word for word, _ in call.names), "", "")
    old = installs.settings.get(f"conda {key}", "") * (key == "channels")
    if call.has("--add", "--prepend", "--append", "--set"):
        installs.settings[f"conda {key}"] = (
            f"{old} {value}" if call.has("--append") else f"{value} {old}"
        )


def conda_channels(call: Call, installs: Installs) -> list[str]:
    shared = "" if call.has("--override-channels") else _of_conda(installs).get("channels", "")
    return [*call.values("-c", "--channel"), *shared.split()]


def report_conda(call: Call, installs: Installs) -> None:
    """Report the options and settings under which conda picks other packages."""
    shared = [(key, value, call.location) for key, value in _of_conda(installs).items()]
    for name, value, location in (*call.options, *shared):
        text = f"{name} {value}"[:200]
        if re.match(option_patterns(installs.matrix).conda, text.lstrip("-").replace("_", "-")):
            _doubt(text, installs, location)


def _of_conda(installs: Installs) -> dict[str, str]:
    found: dict[str, str] = {}
    for folder in ("/etc/conda", "/opt/conda", *_HOMES):
        file = text_file(f"{folder}/.condarc", installs.files)
        for key, value in _CONDA_LINE.findall(re.sub("#.*", "", file.text) if file else ""):
            found[key] = " ".join(re.findall(r"[\w/][^\s,'\"\]]*+", value))
    for name, value in installs.settings.items():
        if (key := name.removeprefix("conda ")) != name:
            found[key] = f"{value} {found.get(key, '')}"
    return found


def _config_files(call: Call, files: BuildFiles) -> Iterator[str]:
    """A later one wins."""
    paths = (*files.written, *(place for _, place in files.copies))
    users = {found[0] for path in paths if (found := re.match(r"/home/[^/]+(?=/\.)", path))}
    homes = (*_HOMES, *sorted(users)[:5])
    if call.is_uv:
        yield from ("/etc/uv/uv.toml", *(f"{home}/.config/uv/uv.toml" for home in homes))
        # For any other command, the project's reader takes its settings.
        yield from ("pyproject.toml", "uv.toml")[not call.action.startswith("uv pip") :]
    else:
        yield "/etc/pip.conf"
        yield from (f"{home}/{each}/pip.conf" for home in homes for each in (".pip", ".config/pip"))


def _of_pip(text: str) -> dict[str, str]:
    return {key.replace("_", "-"): value for key, value in _PIP_LINE.findall(text)}


def _of_uv(source: Source, call: Call) -> dict[str, str]:
    table: object = None
    with suppress(InputError):  # uv only warns of a file that it cannot parse
        table = load_toml(source)
    if source.name == "pyproject.toml":
        table = setting(table, "tool", "uv")
    found: dict[str, list[object]] = {}
    for part in (table, setting(table, "pip") if call.action.startswith("uv pip") else None):
        if isinstance(part, dict):
            found |= {key: v if isinstance(v, list) else [v] for key, v in part.items()}
    for index in found.pop("index", ()):
        if not setting(index, "explicit"):
            key = "index-url" if setting(index, "default") else "extra-index-url"
            found[key] = [*found.get(key, ()), setting(index, "url")]
    return {key: " ".join(map(str, values)) for key, values in found.items() if values}
