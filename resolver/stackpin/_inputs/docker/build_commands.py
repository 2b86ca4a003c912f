"""Find plain `docker build` commands in scripts, Makefiles, workflows and comments."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from stackpin._inputs.docker.container import as_list, as_mapping
from stackpin._inputs.docker.recipe import Recipe, Spend, as_docker_finds, pairs_in
from stackpin._inputs.documents import load_yaml
from stackpin._inputs.scripts.install_calls import ASSIGNMENT
from stackpin._inputs.scripts.makefiles import Makefile
from stackpin._inputs.scripts.syntax import commands_in, parse
from stackpin._inputs.shell import fields, is_known
from stackpin._inputs.text import Source

_BUILD = re.compile(r"(?:sudo (?:-E )?|\w+=\S* )*+(?:docker|podman) (?:buildx |image )?build ")
_OWN_FOLDER = re.compile(r"""cd "?\$\(dirname "?\$\{?(?:0|BASH_SOURCE(?:\[0\])?)\}?"?\)([/.]*)"?""")
_SWITCHES = (
    "--squash",
    "--compress",
    "--debug",
    "--no-cache",
    "--pull",
    "--push",
    "--load",
    "--rm",
    "--force-rm",
    "-q",
    "--quiet",
)
_ASSIGNED = r"(?<![\w${-])(\w++)\+?="
# A target has variables of its own, or is given some.
_OWN_VALUES = r"^[^\s#=:][^=:\n]*+:[^=#\n]++=|^\.ONESHELL|^\t[@+]?\$[({]MAKE[)}][^=\n]*+="
_SHORT = {"-t": "--tag", "-f": "--file"}


class BuildCommands:
    """Those of one file."""

    def __init__(self, source: Source, top: str, spend: Spend) -> None:
        self._source, self._top, self._spend = source, top, spend
        self._folder = os.path.dirname(source.name)

    def in_script(self, text: str) -> Iterator[Recipe]:
        """A script may be run from its own folder or from the top."""
        return self._in_shell(text, (self._folder, self._top), {})

    def in_comments(self) -> Iterator[Recipe]:
        """A Dockerfile's comments often say how its base is built."""
        text = "\n".join(re.findall(r"(?m)^#[ \t$]*+(.*)", self._source.text)).replace("\\\n", " ")
        for line in filter(_BUILD.match, text.split("\n")):
            yield from self.in_script(line)

    def in_makefile(self, open_file: Callable[[str], Source | None]) -> Iterator[Recipe]:
        sources = [self._source]

        def included(name: str) -> Source | None:
            if source := open_file(os.path.join(self._folder, name)):
                self._spend(len(source.text))
                sources.append(source)
            return source

        makefile, lines = Makefile({}, {}, included), []
        makefile.read(self._source)
        for line in makefile.commands(makefile.targets):
            self._spend(len(line.text) + 1)
            lines.append(line.text)
        if makefile.is_certain and not any(each.search(_OWN_VALUES) for each in sources):
            for text in dict.fromkeys(lines):
                yield from self._in_shell(text, (self._folder,), {})

    def in_workflow(self) -> Iterator[Recipe]:
        """Those of GitHub's `run` steps, and of docker/build-push-action."""
        workflow = as_mapping(load_yaml(self._source))
        shared = self._with_env(workflow, {})
        for job in map(as_mapping, as_mapping(workflow.get("jobs")).values()):
            of_job, tops = self._with_env(job, shared), [self._top]
            for step in map(as_mapping, as_list(job.get("steps"))):
                env, uses = self._with_env(step, of_job), str(step.get("uses")).partition("@")[0]
                given = {n: self._filled(v, env) for n, v in as_mapping(step.get("with")).items()}
                script = self._filled(step.get("run"), env)
                if uses == "actions/checkout" and "repository" in given and "path" not in given:
                    tops = []  # the files are another repository's
                elif uses == "docker/build-push-action":
                    yield _recipe(_as_options(given), self._source.name, tops)
                elif not ("defaults" in job or "defaults" in workflow):
                    folder = self._filled(step.get("working-directory"), env)
                    yield from self._in_shell(script, [os.path.join(t, folder) for t in tops], env)
                if "GITHUB_ENV" in script:
                    of_job |= {name: f"${name}" for name in re.findall(_ASSIGNED, script)}

    def _with_env(self, level: Mapping[str, object], above: Mapping[str, str]) -> dict[str, str]:
        self._spend(len(above))
        return {**above} | {
            n: self._filled(v, above) for n, v in as_mapping(level.get("env")).items()
        }

    def _filled(self, value: object, env: Mapping[str, str]) -> str:
        """Any expression but `env.NAME` becomes a variable that is not known."""

        def one(found: re.Match[str]) -> str:
            name = found[1].strip()
            text = env.get(name[4:], "${_}") if name.startswith("env.") else "${_}"
            self._spend(len(text))
            return text

        text = value if isinstance(value, str) else ""
        self._spend(len(text))  # an alias may repeat it
        return re.sub(r"\$\{\{([^{}]*+(?:\{\d\}[^{}]*+)*+)\}\}", one, text)

    def _in_shell(
        self, text: str, folders: Sequence[str], env: Mapping[str, str]
    ) -> Iterator[Recipe]:
        """A variable counts if it is set once, and a `cd` if it is the only one."""
        if "build" not in text:
            return
        commands = [[word.raw for word in each.words] for each in commands_in(parse(text))]
        assigned = Counter(re.findall(_ASSIGNED, re.sub(r"--build-arg[= ]\S+", "", text)))
        asked = [word for raw in commands if "read" in raw[:2] for word in raw]
        asked += re.findall(r"\b(?:for|select) ++(\w++) ++in\b", text)
        assigned.update(asked * 2)
        moves = sum(words[:1] in (["cd"], ["pushd"], ["popd"]) for words in commands)
        is_lost = moves > 1 or re.search(r"\(\s*+cd ", text)
        variables = {name: value for name, value in env.items() if not assigned[name]}
        variables |= {name: f"${name}" for name in asked}
        unknown = {name: f"${name}" for name in re.findall(r"\$\{?(\w++)", text)}
        for raw in filter(None, commands):
            words = [each for word in raw for each in self._fields(word, variables)]
            if raw[0] in ("cd", "pushd"):
                own = _OWN_FOLDER.fullmatch(" ".join(raw))
                if is_lost or not (own or len(words) == 2):
                    folders = ()
                elif own:
                    folders = [os.path.join(self._folder, f".{own[1]}")]
                else:
                    folders = [os.path.join(folder, words[-1]) for folder in folders]
            elif raw[0] in (".", "source", "eval"):
                self._spend(len(unknown))
                variables |= unknown
            elif raw[0] == "sed" and any("Dockerfile" in word for word in words):
                folders = ()  # what is built is not the file as it stands
            elif all(ASSIGNMENT.match(word) or word in ("export", "readonly") for word in raw):
                for word in filter(ASSIGNMENT.match, raw):
                    name, _, value = " ".join(self._fields(word, variables)).partition("=")
                    variables[name] = value if assigned[name] == 1 else f"${name}"
            elif "build" in words and _BUILD.match(" ".join(words)):
                options = _options(words[words.index("build") + 1 :])
                yield _recipe(options, self._source.name, folders)

    def _fields(self, word: str, variables: Mapping[str, str]) -> list[str]:
        found = fields(word, variables)
        self._spend(sum(len(each) + 1 for each in found))
        return found


def _as_options(given: Mapping[str, str]) -> dict[str, list[str]]:
    lists = {"--build-arg": "build-args", "--build-context": "build-contexts"}
    options = {flag: _lines(given.get(key, "")) for flag, key in lists.items()}
    options |= {f"--{key}": [given[key]] for key in ("file", "target") if given.get(key)}
    tags = re.findall(r"[^\s,]+", given.get("tags", ""))
    return options | {"--tag": tags, "": [given.get("context", ".")]}


def _lines(text: str) -> list[str]:
    """The action reads them as CSV, so a whole line may be in quotes."""
    lines = filter(None, map(str.strip, text.split("\n")))
    return [line[1:-1] if line[0] == line[-1] == '"' else line for line in lines]


def _options(words: Sequence[str]) -> dict[str, list[str]]:
    """The values of each option. The other words are under ""."""
    options, rest = defaultdict(list), iter(words)
    for word in rest:
        flag, equals, value = word.partition("=")
        if not word.startswith("-"):
            options[""].append(word)
        elif flag not in _SWITCHES:
            options[_SHORT.get(flag, flag)].append(value if equals else next(rest, ""))
    return options


def _recipe(options: Mapping[str, list[str]], file: str, folders: Sequence[str]) -> Recipe:
    """It has no Dockerfile unless the command can mean only one."""
    contexts, stage = options.get("", []), "".join(options.get("--target", [])[-1:])
    vague = Recipe(
        file, "a build command", "", "", tuple(filter(is_known, options.get("--tag", ())))
    )
    if len(contexts) != 1 or not is_known(contexts[0] + stage):
        return vague
    name = options.get("--file", [os.path.join(contexts[0], "Dockerfile")])[-1]
    paths = {folder: as_docker_finds(os.path.join(folder, name)) for folder in folders}
    found = list({os.path.realpath(p): f for f, p in paths.items() if os.path.isfile(p)}.values())
    if len(found) != 1:
        return vague
    return replace(
        vague,
        dockerfile=os.path.normpath(paths[found[0]]),
        context=os.path.normpath(os.path.join(found[0], contexts[0])),
        arguments=pairs_in(options.get("--build-arg", ())),
        target=stage or None,
        contexts=pairs_in(options.get("--build-context", ())),
    )
