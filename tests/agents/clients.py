"""Runs Claude Code and Codex without a terminal, with the settings of docs/agents.md."""

import json
import os
import subprocess
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import late_tool
from serving import PATIENCE_SECONDS

MODEL = "glm"
CLAUDE, CODEX = "claude_agent_sdk/_bundled/claude", "codex_cli_bin/bin/codex"


@dataclass
class Call:
    tool: str
    key: str
    value: str


@dataclass
class Outcome:
    succeeded: bool
    answer: str
    log: str


class Agent(ABC):
    """One conversation. Each message starts the program again, so all but the first resume."""

    shell: Call
    view_image: Call
    search: Call | None  # loads the late tool, which is otherwise there from the start
    late_tool: str

    def __init__(self, home: Path, project: Path, url: str, context: int) -> None:
        self.home, self.project, self.url, self.context = home, project, url, context
        self.has_begun = False

    def say(self, message: str) -> Outcome:
        result = subprocess.run(
            self.command(),
            input=message,
            cwd=self.project,
            env=self.environment(),
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        self.has_begun = True
        return Outcome(result.returncode == 0, result.stdout.strip(), result.stderr[-2000:])

    def environment(self) -> dict[str, str]:
        """Nothing of the user's is inherited, so no key or proxy is."""
        temporary = self.home / "tmp"
        temporary.mkdir(parents=True, exist_ok=True)
        own = {"HOME": str(self.home), "PATH": os.defpath, "TMPDIR": str(temporary)}
        return own | self.configure()

    @abstractmethod
    def command(self) -> list[str]:
        """It reads a message from standard input, and prints only the last answer."""

    @abstractmethod
    def configure(self) -> dict[str, str]:
        """Writes the agent's files, and returns its environment variables."""


def installed(program: str) -> str:
    return str(Path(os.environ["TACIT_AGENTS"]) / program)


class ClaudeCode(Agent):
    shell = Call("Bash", "command", "cat notes.txt")
    view_image = Call("Read", "file_path", "chart.png")
    late_tool = f"mcp__{late_tool.SERVER}__{late_tool.TOOL}"
    search = Call("ToolSearch", "query", f"select:{late_tool}")

    def command(self) -> list[str]:
        server = {"command": sys.executable, "args": [late_tool.__file__]}
        return [
            installed(CLAUDE),
            "--print",
            f"--mcp-config={json.dumps({'mcpServers': {late_tool.SERVER: server}})}",
            f"--allowedTools=Bash,Read,{self.late_tool}",
            *(["--continue"] if self.has_begun else []),
        ]

    def configure(self) -> dict[str, str]:
        return {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_AUTH_TOKEN": "unused",
            "ANTHROPIC_MODEL": MODEL,
            "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(self.context),
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }


class Codex(Agent):
    shell = Call("exec_command", "cmd", "cat notes.txt")
    view_image = Call("view_image", "path", "chart.png")
    search: Call | None = None
    late_tool = late_tool.TOOL

    def compact(self) -> None:
        """As /compact does. `codex exec` has no such command, so this asks Codex's app server."""
        with subprocess.Popen(
            ["timeout", str(PATIENCE_SECONDS), installed(CODEX), "app-server"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=self.project,
            env=self.environment(),
            text=True,
        ) as process:
            assert process.stdin
            assert process.stdout
            requests, messages = process.stdin, map(json.loads, process.stdout)

            def call(method: str, **params: object) -> Any:
                request = {"id": method, "method": method, "params": params}
                print(json.dumps(request), file=requests, flush=True)
                reply = next(message for message in messages if message.get("id") == method)
                assert "result" in reply, reply
                return reply["result"]

            call("initialize", clientInfo={"name": "check-agents", "version": "1"})
            (thread,) = call("thread/list", sourceKinds=["exec"])["data"]
            call("thread/resume", threadId=thread["id"])
            call("thread/compact/start", threadId=thread["id"])
            end = next(message for message in messages if message.get("method") == "turn/completed")
            assert end["params"]["turn"]["status"] == "completed", end

    def command(self) -> list[str]:
        resume = ["resume", "--last"] if self.has_begun else []
        return [installed(CODEX), "exec", *resume, "--skip-git-repo-check", "-"]

    def configure(self) -> dict[str, str]:
        folder = self.home / ".codex"
        folder.mkdir(exist_ok=True)
        (folder / "config.toml").write_text(f"""\
model = "{MODEL}"
model_provider = "tacit"
model_context_window = {self.context}
{self.write_catalog(folder)}
[model_providers.tacit]
name = "OpenAI"
base_url = "{self.url}/v1"
wire_api = "responses"

[analytics]
enabled = false

[mcp_servers.{late_tool.SERVER}]
command = "{sys.executable}"
args = ["{late_tool.__file__}"]
required = true
""")
        return {}

    def write_catalog(self, folder: Path) -> str:
        """Returns the setting that names it."""
        return ""


class CodexWithCatalog(Codex):
    """Codex searches for tools only if its catalog says that the model can."""

    search = Call("tool_search", "query", "tide at a port")

    def write_catalog(self, folder: Path) -> str:
        model = {
            "slug": MODEL,
            "display_name": MODEL,
            "base_instructions": "You are a coding agent.",
            "supports_search_tool": True,
            "supported_reasoning_levels": [],
            "shell_type": "unified_exec",
            "visibility": "list",
            "supported_in_api": True,
            "priority": 0,
            "support_verbosity": False,
            "truncation_policy": {"mode": "tokens", "limit": 10000},
            "experimental_supported_tools": [],
        }
        (folder / "models.json").write_text(json.dumps({"models": [model]}))
        return 'model_catalog_json = "models.json"'
