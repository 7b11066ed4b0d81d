"""The agent libraries on Responses. The first turn is a whole reply, and the second a stream."""

import asyncio
import json
import shutil
from pathlib import Path

from bench.agents.workspace import QUESTIONS, Workspace, npm_install


def ai_sdk(url: str, folder: Path) -> str:
    npm_install(folder, "ai", "@ai-sdk/openai", "zod")
    script = shutil.copy(Path(__file__).with_name("ai_sdk.mjs"), folder)
    workspace = Workspace(folder)
    return workspace.check(json.loads(workspace.run("node", script, url, *QUESTIONS)))


def pydantic_ai(url: str, folder: Path) -> str:
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    workspace = Workspace(folder)
    provider = OpenAIProvider(base_url=url, api_key="none")
    agent = Agent(OpenAIResponsesModel("default", provider=provider))

    @agent.tool_plain
    def read_file(name: Path) -> str:  # its schema has `format: "path"`
        """Reads a file of the project."""
        return (workspace.project / name).read_text()

    async def two_turns() -> list[str]:
        first = await agent.run(QUESTIONS[0])
        async with agent.run_stream(QUESTIONS[1], message_history=first.all_messages()) as second:
            return [first.output, await second.get_output()]

    return workspace.check(asyncio.run(two_turns()))
