"""OpenAI's own Python and Node clients against the server. It takes `npm install`."""

import json
import subprocess
from pathlib import Path
from typing import Any

from openai import AuthenticationError, OpenAI
from pydantic import BaseModel

from common import Home, verdict
from serving import Server


class Person(BaseModel):
    name: str
    age: int


CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS: Any = [
    {"type": "function", "function": {"name": "get_weather", "description": "Get a city's weather", "parameters": CITY}}
]


def user(text: str) -> Any:
    return [{"role": "user", "content": text}]


def python(client: OpenAI) -> dict[str, bool]:
    chat = client.chat.completions
    chunks = list(chat.create(model="any", messages=user("What is the capital of France?"), stream=True))
    asked = user("What's the weather in Oslo?")
    message: Any = chat.create(model="any", messages=asked, tools=TOOLS).choices[0].message
    asked += [message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "Snow, -7 degrees"}]
    told = chat.create(model="any", messages=asked, tools=TOOLS).choices[0].message.content or ""
    parsed = (
        chat.parse(model="any", messages=user("Ada is 36 years old."), response_format=Person).choices[0].message.parsed
    )
    vectors = client.embeddings.create(model="any", input=["a cat", "a kitten"]).data
    try:
        is_refused = not client.with_options(api_key="wrong").models.list()
    except AuthenticationError:
        is_refused = True
    return {
        "streaming": len(chunks) > 3 and "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks),
        "tools": json.loads(message.tool_calls[0].function.arguments) == {"city": "Oslo"} and "-7" in told,
        "schema": parsed == Person(name="Ada", age=36),
        "embeddings": sum(a * b for a, b in zip(vectors[0].embedding, vectors[1].embedding, strict=True)) > 0.6,
        "models": is_refused and "hestia" in [model.id for model in client.models.list()],
    }


def main() -> None:
    with Server(Home()) as server:
        results = {"Python": python(OpenAI(base_url=f"{server.url}/v1", api_key=server.token, max_retries=0))}
        command = ["node", str(Path(__file__).with_suffix(".mjs")), f"{server.url}/v1", server.token, json.dumps(TOOLS)]
        results["Node"] = json.loads(subprocess.check_output(command))
    print(json.dumps(results, indent=1))
    verdict(all(all(checks.values()) for checks in results.values()))


if __name__ == "__main__":
    main()
